//! A client of server-sent events.

use serde_json::Value;

use super::Api;

pub struct Events {
    response: reqwest::Response,
    buffer: Vec<u8>,
    /// What a browser would resume with.
    pub last_id: String,
    ignored: Option<&'static str>,
}

impl Api {
    /// Waits until the server has sorted out every acknowledged write, so that a new stream repeats none.
    pub async fn settle(&self) {
        let (mut stream, source) = (self.watch("barrier").await, super::unique("source"));
        self.subscribe("barrier", &source).await;
        stream.expect("subscribe", &source).await;
    }

    /// Opens a timeline's live stream, and waits for its first id.
    pub async fn watch(&self, timeline: &str) -> Events {
        let mut events = self.resume(timeline, "").await;
        while events.last_id.is_empty() {
            assert_eq!(events.block().await, Some(None));
        }
        events
    }

    pub async fn resume(&self, timeline: &str, id: &str) -> Events {
        let request = self.client.get(format!("{}/v1/timelines/{timeline}/live", self.url)).bearer_auth(&self.token);
        let response = request.header("last-event-id", id).send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Events { response, buffer: Vec::new(), last_id: id.into(), ignored: None }
    }
}

impl Events {
    /// Passes over the events with this name.
    pub fn ignoring(self, name: &'static str) -> Self {
        Self { ignored: Some(name), ..self }
    }

    /// The next event's name and data, or `None` at the end.
    pub async fn next(&mut self) -> Option<(String, Value)> {
        let next = async {
            loop {
                if let Some(event) = self.block().await?.filter(|(name, _)| self.ignored != Some(name)) {
                    return Some(event);
                }
            }
        };
        tokio::time::timeout(std::time::Duration::from_secs(120), next).await.expect("no event came")
    }

    /// The next event must be `name`, about this key or source.
    pub async fn expect(&mut self, name: &str, key: &str) -> Value {
        let (found, data) = self.next().await.unwrap();
        assert_eq!(
            (&*found, data["key"].as_str().or(data["source"].as_str()).unwrap_or_default()),
            (name, key),
            "{data}"
        );
        data
    }

    async fn block(&mut self) -> Option<Option<(String, Value)>> {
        let end = loop {
            match memchr::memmem::find(&self.buffer, b"\n\n") {
                Some(end) => break end + 2,
                None => self.buffer.extend(self.response.chunk().await.ok()??),
            }
        };
        let block = String::from_utf8(self.buffer.drain(..end).collect()).unwrap();
        let field = |name: &str| block.lines().find_map(|line| line.strip_prefix(name));
        field("id: ").into_iter().for_each(|id| self.last_id = id.into());
        Some(field("event: ").map(|name| (name.into(), serde_json::from_str(field("data: ").unwrap()).unwrap())))
    }
}
