//! The `command` kind: a program in any language, under a guard.

use std::process::Stdio;

use anyhow::{Context as _, Result, bail};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::AsyncRead;
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead},
    sync::CancellationToken,
};

use super::{Context, guard::Guard};
use crate::{model::limits::BODY_BYTES, runtime::child};

/// A line of output that asks for a checkpoint to be saved, once the lines before it are dealt with.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Save<'a> {
    #[serde(borrow)]
    checkpoint: &'a RawValue,
}

pub async fn perform(arguments: Vec<String>, stop: CancellationToken, context: Context) -> Result<()> {
    let mut guard = Guard::start(context.lease.deadline.clone()).await?;
    let mut command = child::command(&arguments)?;
    let instance = &context.instance;
    (command.process_group(guard.group.id()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()))
        .env("ACTIVITY_NAME", &instance.name)
        .env("ACTIVITY_ARGS", serde_json::json!({"args": instance.args, "kwargs": instance.kwargs}).to_string())
        .env("ACTIVITY_FENCE", context.fence.to_string())
        .env("ACTIVITY_CHECKPOINT", context.checkpoint::<Box<RawValue>>()?.as_deref().map_or("null", RawValue::get));
    let mut process = command.spawn().with_context(|| format!("cannot start {}", arguments[0]))?;
    let (output, errors) = process.stdout.take().zip(process.stderr.take()).expect("both are piped");

    let wait = async move {
        let mut asked = false;
        loop {
            tokio::select! {
                // Dropping the guard ends what the command left running, and so closes the pipes.
                status = process.wait() => return Ok(status?),
                died = guard.feed() => return Err(died),
                () = stop.cancelled(), if !asked => {
                    asked = true;
                    guard.group.signal(Signal::TERM);
                }
            }
        }
    };
    let complaints = lines(errors).try_fold(Bytes::new(), |_, line| {
        context.log(&line);
        std::future::ready(Ok(line))
    });
    let (status, (), complaint) = tokio::try_join!(wait, read_output(output, &context), complaints)?;
    let complaint = String::from_utf8_lossy(&complaint);
    bail!("{} ended with {status}{}{complaint:.500}", arguments[0], if complaint.is_empty() { "" } else { ": " })
}

fn lines(pipe: impl AsyncRead) -> impl futures::Stream<Item = Result<Bytes>> {
    let lines = FramedRead::with_capacity(
        pipe,
        AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), BODY_BYTES),
        64 * 1024,
    );
    lines
        .map_err(|error| anyhow::anyhow!("cannot read its output, in lines of up to {} MB: {error}", BODY_BYTES >> 20))
        .try_filter(|line| std::future::ready(!line.trim_ascii().is_empty()))
}

async fn read_output(pipe: impl AsyncRead + Unpin, context: &Context) -> Result<()> {
    let mut chunks = std::pin::pin!(lines(pipe).ready_chunks(1000));
    while let Some(chunk) = chunks.next().await {
        let (mut messages, mut checkpoint, mut ended) = (Vec::new(), None, Ok(()));
        for line in chunk {
            match line {
                Ok(line) if line.starts_with(b"{") && serde_json::from_slice::<Save>(&line).is_ok() => {
                    checkpoint = Some(line)
                }
                Ok(line) => messages.push(line),
                Err(error) => ended = Err(error),
            }
        }
        context.emit_all(messages).await?;
        if let Some(line) = checkpoint {
            context.save(&serde_json::from_slice::<Save>(&line)?.checkpoint).await?;
        }
        ended?;
    }
    Ok(())
}
