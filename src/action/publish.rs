//! The `publish` action: a message goes on to a routing key of the application's exchange.

use std::sync::Once;

use super::{Failure, Message, Verdict, template::Text};
use crate::amqp::{Outgoing, Publisher, RELAYED, Routed};

pub async fn perform(routing_key: &Text, publisher: &Publisher, message: &Message) -> Verdict {
    let routing_key = routing_key.of(message)?;
    let outgoing = Outgoing::new(&routing_key, message.body.clone()).and_then(|outgoing| {
        let relayed = message.headers.get(RELAYED).and_then(|exchange| Some((RELAYED, exchange.as_str()?.into())));
        message
            .trace(&message.span)
            .chain(relayed)
            .try_fold(outgoing, |outgoing, (name, value)| outgoing.with_header(name, &value))
    });
    if publisher.send(outgoing.map_err(Failure::permanent)?).await? == Routed::Nowhere {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            tracing::warn!(routing_key, "no queue took a message; platform_amqp_published_total counts the rest")
        });
    }
    Ok(())
}
