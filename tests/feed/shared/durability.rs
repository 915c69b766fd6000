//! What survives the death of a server.

use std::{cell::RefCell, collections::HashSet};

use rustix::process::Signal;
use serde_json::json;

use super::STORE;
use crate::support::{Site, eventually};

#[tokio::test]
async fn kill_9_under_load_loses_no_acknowledged_write() {
    let site = Site::on(STORE).await;
    let acknowledged = RefCell::new(HashSet::new());
    for round in 1..=3 {
        let server = site.serve().await;
        let write = async |writer: usize| {
            for key in (0..).map(|n| format!("{round} {writer} {n}")) {
                let Ok(answer) = server.try_send("POST", "/v1/events", json!({"key": key, "timelines": ["t"]})).await
                else {
                    break;
                };
                answer.is(201);
                acknowledged.borrow_mut().insert(key);
            }
        };
        let kill = async {
            eventually("writes were flowing", async || acknowledged.borrow().len() > 400 * round).await;
            server.process.signal(Signal::KILL);
        };
        tokio::join!(futures::future::join_all((0..32).map(write)), kill);
    }
    let stored = HashSet::from_iter(site.serve().await.timeline("t").await);
    assert_eq!(acknowledged.borrow().difference(&stored).count(), 0);
}
