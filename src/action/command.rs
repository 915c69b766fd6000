//! The `command` action: the body on standard input, the rest in the environment, and the exit status as the verdict.

use std::process::Stdio;

use anyhow::anyhow;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Failure, Message, Verdict, template::Text};
use crate::{model::to_json, runtime::child};

/// `EX_DATAERR`: the input is wrong, so no retry will help.
const BAD_INPUT: i32 = 65;
/// How much of the end of standard error goes into a failure's reason.
const COMPLAINT_BYTES: usize = 500;

pub async fn perform(arguments: &[Text], message: &Message) -> Verdict {
    let arguments = arguments.iter().map(|argument| argument.of(message)).collect::<Result<Vec<_>, _>>()?;
    let mut command = child::command(&arguments)?;
    command.stdin(Stdio::piped()).stdout(std::io::stderr()).stderr(Stdio::piped());
    command
        .env("MESSAGE_ID", &message.id)
        .env("MESSAGE_ROUTING_KEY", &message.routing_key)
        .env("MESSAGE_HEADERS", to_json(&message.headers));
    command.envs(message.trace(&message.span).map(|(name, value)| (name.to_uppercase(), value)));
    let (mut process, group) = child::spawn(&mut command)?;
    let (mut input, mut errors) = process.stdin.take().zip(process.stderr.take()).expect("both are piped");

    // A command need not read its input.
    let feed = async move { drop(input.write_all(&message.body).await) };
    let mut complaint = Vec::new();
    let listen = async {
        while errors.read_buf(&mut complaint).await.is_ok_and(|read| read > 0) {
            complaint.drain(..complaint.len().saturating_sub(COMPLAINT_BYTES));
            complaint.reserve(8192);
        }
    };
    // Ending what it left running also closes the pipes that those would hold open.
    let wait = async move {
        let _group = group;
        process.wait().await
    };
    let status = tokio::join!(wait, feed, listen).0?;
    let reason = || anyhow!("{} ended with {status}: {}", arguments[0], String::from_utf8_lossy(&complaint).trim());
    match status.code() {
        Some(0) => Ok(()),
        Some(BAD_INPUT) => Err(Failure::permanent(reason())),
        _ => Err(reason().into()),
    }
}
