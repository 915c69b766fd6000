//! X's filtered stream. Rules live on the server, so ours are tagged and no others are touched.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use itertools::Itertools;
use reqwest::{Client, Method, RequestBuilder};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    http,
    link::{Failure, Lines, Protocol},
};
use crate::ingest::Settings;

const STREAM: &str = "2/tweets/search/stream";
const RULES: &str = "2/tweets/search/stream/rules";
const FIELDS: [(&str, &str); 4] = [
    ("tweet.fields", "created_at,geo,author_id,lang,note_tweet,edit_history_tweet_ids,referenced_tweets"),
    ("expansions", "author_id,geo.place_id"),
    ("place.fields", "geo,full_name"),
    ("user.fields", "username,name"),
];

pub struct X {
    client: Client,
    settings: Settings,
    tag: String,
    /// Calls on rules have tight limits, so they are made once in a run.
    ruled: AtomicBool,
}

impl X {
    pub fn new(name: &str, settings: &Settings) -> Result<Self> {
        Ok(Self {
            client: http::client()?,
            settings: settings.clone(),
            tag: format!("platform:{name}"),
            ruled: false.into(),
        })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client
            .request(method, http::under(&self.settings.url(), path))
            .bearer_auth(http::secret(self.settings.token.as_ref()))
    }

    async fn set_rules(&self) -> Result<(), Failure> {
        let (mut rules, mut next) = (Vec::new(), None::<String>);
        loop {
            let page = call(self.request(Method::GET, RULES).query(&[("pagination_token", next)])).await?;
            rules.extend(page["data"].as_array().into_iter().flatten().cloned());
            next = page["meta"]["next_token"].as_str().map(String::from);
            if next.is_none() {
                break;
            }
        }
        let (ours, others): (Vec<_>, Vec<_>) = rules.into_iter().partition(|rule| rule["tag"] == *self.tag);
        if !others.is_empty() {
            let tags = others.iter().map(|rule| &rule["tag"]).unique().take(20).join(", ");
            tracing::warn!(tags, "the app has other rules, whose posts also come on this stream and spend its budget");
        }
        let wanted = &self.settings.rules;
        let id = |rule: &Value| rule["id"].as_str().map_or_else(|| rule["id"].to_string(), String::from);
        let stale =
            ours.iter().filter(|rule| !wanted.iter().any(|value| rule["value"] == **value)).map(id).collect_vec();
        let missing = wanted.iter().unique().filter(|value| !ours.iter().any(|rule| rule["value"] == ***value));
        let missing = missing.map(|value| json!({"value": value, "tag": self.tag})).collect_vec();
        for (count, change) in
            [(stale.len(), json!({"delete": {"ids": stale}})), (missing.len(), json!({"add": missing}))]
        {
            if count == 0 {
                continue;
            }
            let answer = call(self.request(Method::POST, RULES).json(&change)).await?;
            // The same rule under someone else's tag brings the same posts.
            if let Some(error) =
                answer["errors"].as_array().into_iter().flatten().find(|error| error["title"] != "DuplicateRule")
            {
                return Err(Failure::Final(anyhow!("a rule was refused: {:.500}", error.to_string())));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Protocol for X {
    async fn connect(&self) -> Result<Lines, Failure> {
        if !self.ruled.load(Relaxed) {
            self.set_rules().await?;
            self.ruled.store(true, Relaxed);
        }
        http::send(self.request(Method::GET, STREAM).query(&FIELDS)).await.map(http::lines)
    }
}

async fn call(request: RequestBuilder) -> Result<Value, Failure> {
    http::send(request).await?.json().await.map_err(http::broken)
}

/// Whether a line is charged for. One that cannot be read may have been.
pub fn is_post(line: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Message {
        data: Option<IgnoredAny>,
    }

    !matches!(serde_json::from_slice(line), Ok(Message { data: None }))
}
