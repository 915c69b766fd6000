//! A program with a Rust handler, and the platform's whole command line around it:
//!
//! ```sh
//! cargo run --example handler -- --config examples/handler.toml listen
//! cargo run --example handler -- publish user.create '{"name": "Ada", "email": "ada@example.com"}'
//! ```

use std::{process::ExitCode, sync::Arc};

use event_platform::{
    Platform,
    action::{Failure, Message, Verdict},
};

#[derive(serde::Deserialize)]
struct User {
    name: String,
    email: String,
}

/// An error from `?` is retried. A permanent failure is parked at once.
async fn welcome(user: User, message: Arc<Message>) -> Verdict {
    if !user.email.contains('@') {
        return Err(Failure::permanent("that is no address"));
    }
    println!("Welcome, {}! ({})", user.name, message.routing_key);
    Ok(())
}

fn main() -> ExitCode {
    Platform::default().handler("welcome", welcome).main()
}
