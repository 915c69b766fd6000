//! `make bench [BENCH=name]`: the product beside its baselines, in one run. `docs/benchmarks.md` has the method.

mod activities;
mod backlog;
mod cassandra;
mod community;
mod fan_out;
mod feeds;
mod listen;
mod live;
mod load;
mod nearby;
mod report;
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/support/mod.rs"]
mod support;
mod tweets;
mod valkey;
mod width;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NAMES: [&str; 7] = ["feeds", "cassandra", "live", "listen", "activities", "nearby", "width"];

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
            "live" => runtime.block_on(live::run()),
            "nearby" => runtime.block_on(nearby::run()),
            "width" => runtime.block_on(width::run()),
            _ => runtime.block_on(activities::run()),
        }
    }
    ExitCode::SUCCESS
}
