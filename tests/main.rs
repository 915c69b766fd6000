//! The integration tests, in one executable. Each test has its own data folder, keyspace and names.
//!
//! Those with `on_servers` in their path use the real servers that the environment names; `make test` starts them.

mod command_line;
mod feed;
mod support;
