//! `make bench [BENCH=name]`: the product beside its baselines, in one run. `docs/benchmarks.md` has the method.

mod cassandra;
mod community;
mod fan_out;
mod feeds;
mod load;
mod report;
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/support/mod.rs"]
mod support;
mod valkey;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names = ["feeds", "cassandra"];
    assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the benchmarks are {names:?}");
    for name in names.into_iter().filter(|name| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name)) {
        println!("\n## {name}\n");
        match name {
            "feeds" => feeds::run().await,
            _ => cassandra::run().await,
        }
    }
}
