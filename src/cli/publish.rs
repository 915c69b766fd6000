//! `platform publish`

use anyhow::{Context, Result, anyhow, ensure};
use futures::{StreamExt, stream};
use serde::{Serialize, de::IgnoredAny};
use tokio::sync::mpsc;

use super::output::{self, Format};
use crate::{
    amqp::{self, Outgoing, Publisher, Routed},
    config::Settings,
    model::{self, Line, Lines, to_json},
};

/// Messages that await their confirmation at once.
const WINDOW: usize = 1000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as user.create
    routing_key: String,
    /// The message [default: one for each line of standard input]
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    message: Option<String>,
    /// A header for every message, such as traceparent=…
    #[arg(long, value_name = "NAME=VALUE")]
    header: Vec<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Account {
    queued: u64,
    unroutable: u64,
    refused: u64,
}

pub async fn run(Arguments { routing_key, message, header, format }: Arguments, settings: &Settings) -> Result<()> {
    amqp::short("the routing key", &routing_key)?;
    let headers = header
        .iter()
        .map(|header| header.split_once('=').context("a header is NAME=VALUE"))
        .collect::<Result<Vec<_>>>()?;
    let publisher = Publisher::new(&settings.broker()?);
    let publish = async |Line { number, text }| {
        let built = text.map_err(Into::into).and_then(|json| {
            model::parse::<IgnoredAny>(&json).map_err(|cause| anyhow!("not a whole JSON value ({cause})"))?;
            ensure!(str::from_utf8(&json).is_ok(), "not UTF-8");
            headers
                .iter()
                .try_fold(Outgoing::new(&routing_key, json)?, |message, (name, value)| message.with_header(name, value))
        });
        match built {
            Ok(message) => publisher
                .send(message)
                .await
                .map(Some)
                .with_context(|| format!("line {number} and those after it are unconfirmed")),
            Err(cause) => {
                eprintln!("line {number}: {cause}");
                Ok(None)
            }
        }
    };

    let (sender, mut lines) = mpsc::channel(WINDOW);
    let reader = tokio::task::spawn_blocking(move || match message {
        Some(message) => Ok(sender.blocking_send(Line { number: 1, text: Ok(message.into()) })?),
        None => Lines::new(std::io::stdin()).try_for_each(|line| anyhow::Ok(sender.blocking_send(line?)?)),
    });
    let mut confirmations = stream::poll_fn(|context| lines.poll_recv(context)).map(publish).buffered(WINDOW);
    let mut account = Account::default();
    while let Some(confirmed) = confirmations.next().await {
        match confirmed? {
            Some(Routed::Queued) => account.queued += 1,
            Some(Routed::Nowhere) => account.unroutable += 1,
            None => account.refused += 1,
        }
    }
    drop(confirmations);
    publisher.close().await;
    reader.await??;

    let Account { queued, unroutable, refused } = account;
    output::line(if format.json {
        to_json(&account)
    } else {
        format!("{queued} queued, {unroutable} unroutable, {refused} refused")
    })?;
    ensure!(
        unroutable == 0,
        "no queue is bound to {routing_key}, so the broker dropped what was sent; start `platform listen` first"
    );
    ensure!(refused == 0, "some lines were refused; all the others are published");
    Ok(())
}
