//! A client of the HTTP API.

use reqwest::{Client, header::HeaderMap};
use serde_json::Value;

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub url: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:.500}", self.text);
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        let status = if self.status == 201 { 201 } else { 200 };
        self.is(status)
    }

    #[track_caller]
    pub fn refuses(self, status: u16, code: &str, detail: &str) {
        assert_eq!(self.headers["content-type"], "application/problem+json", "{:.500}", self.text);
        let problem = self.is(status);
        assert!(problem["code"] == code && problem["detail"].as_str().unwrap().contains(detail), "{problem}");
    }
}

impl Api {
    pub fn new(url: &str, token: &str) -> Self {
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { client, url: url.into(), token: token.into() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    pub async fn try_send(&self, method: &str, path: &str, body: impl ToString) -> reqwest::Result<Answer> {
        let request =
            self.client.request(method.parse().unwrap(), format!("{}{path}", self.url)).body(body.to_string());
        let response = if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }.send().await?;
        Ok(Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await?,
        })
    }

    pub async fn send(&self, method: &str, path: &str, body: impl ToString) -> Answer {
        self.try_send(method, path, body).await.unwrap()
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "").await
    }

    pub async fn delete(&self, path: &str) -> Answer {
        self.send("DELETE", path, "").await
    }

    pub async fn post(&self, event: Value) -> Value {
        self.send("POST", "/v1/events", event).await.ok()
    }

    /// The value of the metric with this name and these labels, once it has one.
    pub async fn metric(&self, name: &str) -> Option<f64> {
        let (metrics, name) = (self.get("/metrics").await.text, format!("platform_{name} "));
        metrics.lines().find_map(|line| line.strip_prefix(&name)).map(|value| value.parse().unwrap())
    }

    /// How many items of this sort a feed server has had to load.
    pub async fn misses(&self, of: &str) -> usize {
        self.metric(&format!(r#"feed_cache_misses_total{{of="{of}"}}"#)).await.unwrap_or(0.0) as usize
    }

    pub async fn subscribe(&self, timeline: &str, source: &str) {
        self.send("PUT", &format!("/v1/timelines/{timeline}/subscriptions/{source}"), "").await.ok();
    }

    /// Applies any number of operations.
    pub async fn batch(&self, operations: impl IntoIterator<Item = Value>) {
        for batch in Vec::from_iter(operations).chunks(5000) {
            self.send("POST", "/v1/batch", super::lines(batch.to_vec())).await.ok();
        }
    }

    /// Every event at `path`, in pages of `limit`. Only the last page may be short, and only the first empty.
    pub async fn all(&self, path: &str, limit: usize) -> Vec<Value> {
        let (mut events, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("{path}?limit={limit}&cursor={cursor}")).await.ok();
            let found = page["events"].as_array().unwrap();
            assert!(cursor.is_empty() || !found.is_empty(), "a cursor led to an empty page");
            events.extend(found.iter().cloned());
            let Some(next) = page["next"].as_str() else { return events };
            assert_eq!(found.len(), limit);
            cursor = next.into();
        }
    }

    /// The keys on a timeline, newest first.
    pub async fn timeline(&self, name: &str) -> Vec<String> {
        keys(&self.all(&format!("/v1/timelines/{name}"), 1000).await)
    }
}

pub fn keys(events: &[Value]) -> Vec<String> {
    events.iter().map(|event| event["key"].as_str().unwrap().into()).collect()
}
