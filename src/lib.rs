//! An application's event back end. The `platform` binary is [`Platform`]; each module can also be used on its own.
//!
//! A module imports only from the groups after its own: [`cli`] and [`config`]; the roles, [`http`], [`listen`],
//! [`activities`] and [`ingest`]; [`action`]; [`feed`] and [`nearby`];
//! [`control`] and [`amqp`]; then [`model`] and [`runtime`].

#![warn(missing_docs)]
#![forbid(unsafe_code)]

pub mod action;
pub mod activities;
pub mod amqp;
pub mod cli;
pub mod config;
pub mod control;
pub mod feed;
pub mod http;
pub mod ingest;
pub mod listen;
pub mod model;
pub mod nearby;
pub mod runtime;

pub use cli::Platform;
pub use tokio_util::sync::CancellationToken;
