//! An application's event back end. The `platform` binary is [`cli::main`]; each engine can also be used on its own.
//!
//! A module imports only from those listed after it: [`cli`] and [`config`]; the roles, such as [`http`]; the engines,
//! such as [`feed`]; then [`model`] and [`runtime`].

#![warn(missing_docs)]
#![forbid(unsafe_code)]

pub mod cli;
pub mod config;
pub mod feed;
pub mod http;
pub mod model;
pub mod runtime;
