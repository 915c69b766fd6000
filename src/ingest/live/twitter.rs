//! The streaming protocol of Twitter's API v1.1, for the endpoints that still speak it.

use anyhow::Result;
use async_trait::async_trait;
use itertools::Itertools;
use reqwest::{Client, Method, header::AUTHORIZATION};

use super::{
    http::{self, secret},
    link::{Failure, Lines, Protocol},
    oauth::Signer,
};
use crate::{
    ingest::Settings,
    model::{Key, Time},
};

pub struct Twitter {
    client: Client,
    settings: Settings,
}

impl Twitter {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self { client: http::client()?, settings: settings.clone() })
    }
}

#[async_trait]
impl Protocol for Twitter {
    async fn connect(&self) -> Result<Lines, Failure> {
        let Settings { locations, track, consumer_key, consumer_secret, token, token_secret, .. } = &self.settings;
        let filters = [("locations", locations.iter().flatten().join(",")), ("track", track.join(","))];
        let mut form = filters.into_iter().filter(|(_, value)| !value.is_empty()).collect_vec();
        let (method, path) = if form.is_empty() { (Method::GET, "sample") } else { (Method::POST, "filter") };
        form.push(("stall_warnings", "true".into()));

        let url = http::under(&self.settings.url(), &format!("1.1/statuses/{path}.json"));
        let signer = Signer {
            consumer: (secret(consumer_key.as_ref()), secret(consumer_secret.as_ref())),
            token: (secret(token.as_ref()), secret(token_secret.as_ref())),
        };
        let nonce = Key::generate().replace(['-', '_'], "");
        let authorization = signer.header(method.as_str(), &url, &form, &nonce, Time::now().micros() / 1_000_000);
        let request = self.client.request(method.clone(), url).header(AUTHORIZATION, authorization);
        http::send(if method == Method::GET { request.query(&form) } else { request.form(&form) })
            .await
            .map(http::lines)
    }
}
