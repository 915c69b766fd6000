//! Mastodon's statuses, alone or in the events of its stream.

use anyhow::Result;
use html5gum::{Token, Tokenizer};
use serde::Deserialize;

use super::{Batch, Name, Raw, Text, required, tweet::retweet};
use crate::{
    model::{Key, Time},
    nearby::{Author, Content, Marker, Post, Profile, Serial},
};

#[derive(Deserialize)]
struct Status {
    id: String,
    created_at: Time,
    edited_at: Option<Time>,
    content: Text,
    #[serde(default)]
    spoiler_text: Text,
    url: Option<String>,
    uri: Option<String>,
    language: Option<String>,
    visibility: Option<String>,
    in_reply_to_id: Option<String>,
    account: Account,
    reblog: Option<Box<Status>>,
}

#[derive(Deserialize)]
struct Account {
    acct: String,
    url: Option<String>,
    display_name: Option<Name>,
}

impl Account {
    /// With its server, which the server's own accounts leave out.
    fn address(&self) -> String {
        let host = self.url.as_deref().and_then(|url| Some(url::Url::parse(url).ok()?.host_str()?.to_owned()));
        host.filter(|_| !self.acct.contains('@'))
            .map_or_else(|| self.acct.clone(), |host| format!("{}@{host}", self.acct))
    }
}

impl Status {
    fn text(&self) -> String {
        let text = plain(&self.content.0);
        if self.spoiler_text.0.is_empty() { text } else { format!("{}\n\n{text}", self.spoiler_text.0) }
    }
}

/// An event as the WebSocket API frames it: the payload is JSON, or an id, inside a string.
pub fn event(name: &str, payload: Raw, batch: &mut Batch) -> Result<()> {
    let payload = || required::<String>("payload", payload);
    match name {
        "update" | "status.update" => return status(payload()?.as_bytes(), batch),
        "delete" => batch.markers.push(Marker::deleted(key(&payload()?)?)),
        _ => batch.notices += 1,
    }
    Ok(())
}

pub fn status(json: &[u8], batch: &mut Batch) -> Result<()> {
    let status: Status = serde_json::from_slice(json)?;
    // The `user` stream also brings what was meant for followers, or for the token's owner alone.
    if status.visibility.as_deref().is_some_and(|visibility| !["public", "unlisted"].contains(&visibility)) {
        batch.notices += 1;
        return Ok(());
    }
    let (shown, address) = (status.reblog.as_deref().unwrap_or(&status), status.account.address());
    let data = Content {
        text: status
            .reblog
            .as_ref()
            .map_or_else(|| status.text(), |boosted| retweet(&boosted.account.address(), &boosted.text())),
        url: shown.url.clone().or_else(|| shown.uri.clone()).unwrap_or_default(),
        lang: shown.language.as_ref().map(Into::into),
        reply_to: status.in_reply_to_id.as_deref().map(key).transpose()?,
        version: Serial(status.edited_at.map_or(0, |time| time.micros().max(0))),
        ..Content::default()
    };
    let name = status.account.display_name.map(|name| name.0).filter(|name| !name.is_empty());
    let author = Author {
        key: Key::new(format!("mastodon:user:{address}"))?,
        data: Profile { handle: Some(address.into()), name },
    };
    batch.post(Post { key: key(&status.id)?, time: status.created_at, data, author: Some(author), location: None })
}

fn key(id: &str) -> Result<Key> {
    Ok(Key::new(format!("mastodon:{}", id.trim()))?)
}

fn plain(html: &str) -> String {
    let mut text = String::new();
    for Ok(token) in Tokenizer::new(html) {
        match token {
            Token::String(part) => text.push_str(&String::from_utf8_lossy(&part)),
            Token::StartTag(tag) if *tag.name == b"br" => text.push('\n'),
            Token::EndTag(tag) if *tag.name == b"li" => text.push('\n'),
            Token::EndTag(tag) if *tag.name == b"p" => text.push_str("\n\n"),
            _ => {}
        }
    }
    text.trim_end().into()
}
