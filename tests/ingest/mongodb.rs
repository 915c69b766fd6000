//! What only MongoDB can show.

use futures::SinkExt;

use crate::support::{Relay, Site, Store, Upstream, commit, located};

#[tokio::test]
async fn a_stream_waits_out_a_lost_database_and_says_that_it_is_not_ready() {
    let (site, upstream) = (Site::with_posts_on(Store::Servers), Upstream::new().await);
    let relay = Relay::to(&site.env["MONGODB_URL"]).await;
    site.write("platform.toml", format!("source.sky = {{ type = 'jetstream', url = 'ws://{}' }}", upstream.address));
    let url = format!("{}?serverSelectionTimeoutMS=500&directConnection=true", relay.url);
    let mut ingest = site.start("ingest", &[("MONGODB_URL", &url)]);
    let mut socket = upstream.expect("GET /subscribe").await.websocket().await;
    relay.cut();
    socket.send(commit(1, "a", located("a")).to_string().into()).await.unwrap();
    ingest.becomes(503).await;
    relay.restore();
    site.comes_to_hold(1).await;
    ingest.becomes(200).await;
    assert!(!site.path("data/posts.db").exists());
}
