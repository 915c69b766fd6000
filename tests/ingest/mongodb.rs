//! What only MongoDB can show.

use event_platform::nearby::{
    Home,
    store::{Store as _, mongodb::MongoDb},
};
use futures::{SinkExt, TryStreamExt};
use itertools::Itertools;

use crate::support::{Relay, Site, Store, Upstream, commit, located, tweet};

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

#[tokio::test]
async fn an_export_goes_on_when_the_cap_drops_the_post_that_it_had_reached() {
    let site = Site::with_posts_on(Store::Servers);
    site.write("platform.toml", "nearby.keep = 300");
    let tweets = |ids: std::ops::Range<u64>| ids.map(|id| tweet(id, 1.0, 2.0));
    site.ingest(tweets(1..301)).await;
    let settings = site.settings(&[]);
    let Home::MongoDb(server) = settings.nearby.home(&settings.storage().unwrap()).unwrap() else {
        panic!("it is embedded")
    };
    let store = MongoDb::open(&server, None).await.unwrap();
    let mut posts = store.dump(Default::default());
    posts.try_next().await.unwrap();
    site.ingest(tweets(301..601)).await;
    let rest: Vec<_> = posts.map_ok(|post| post.key).try_collect().await.unwrap();
    assert!(rest.iter().all_unique() && rest.len() > 300 && &**rest.last().unwrap() == "twitter:600");
}
