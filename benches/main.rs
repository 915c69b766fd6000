//! `make bench [BENCH=name]`: the product beside its baselines, in one run. `docs/benchmarks.md` has the method.

mod activities;
mod cassandra;
mod community;
mod fan_out;
mod feeds;
mod listen;
mod load;
mod report;
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/support/mod.rs"]
mod support;
mod valkey;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NAMES: [&str; 4] = ["feeds", "cassandra", "listen", "activities"];

fn main() -> ExitCode {
    if std::env::var_os(activities::AS_RUNNER).is_some() {
        return activities::runner();
    }
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    assert!(wanted.iter().all(|name| NAMES.contains(&name.as_str())), "the benchmarks are {NAMES:?}");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for name in NAMES.into_iter().filter(|name| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name)) {
        println!("\n## {name}\n");
        match name {
            "feeds" => runtime.block_on(feeds::run()),
            "cassandra" => runtime.block_on(cassandra::run()),
            "listen" => runtime.block_on(listen::run()),
            _ => runtime.block_on(activities::run()),
        }
    }
    ExitCode::SUCCESS
}
