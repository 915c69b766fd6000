//! The integration tests, in one executable. Each test has its own data folder, keyspace and names.
//!
//! Those with `on_servers` in their path use the real servers that the environment names; `make test` starts them.
//! Those in `own_servers` start servers of their own, in order to break them. `tests/run` knows what the others need.

mod activities;
mod command_line;
mod feed;
mod fuzz;
mod ingest;
mod listen;
mod operating;
mod pages;
mod schema;
mod secrets;
mod soak;
mod stored;
mod story;
mod support;
