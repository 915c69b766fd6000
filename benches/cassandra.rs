//! Feeds on Cassandra, beside fan-out on write to the same Cassandra, and beside the embedded store on the same data.

use crate::{
    community::{Community, import},
    fan_out::{FanOut, rate},
    load::{self, CONNECTIONS},
    report::{at_least, at_most, figure, in_turn, repeat},
    support::{Api, Relay, Site, Store},
};

const COMMUNITY: Community = Community { users: 5_000, readers: 2_000, posts: 50_000 };

pub async fn run() {
    let (embedded, site) = (Site::embedded(), Site::on(Store::Servers).await);
    let everything = || COMMUNITY.subscriptions().chain(COMMUNITY.objects()).chain(COMMUNITY.events());
    import(&embedded, everything());
    figure("import", "/s", vec![import(&site, everything()).0]);
    let baseline = FanOut::load(site.cassandra().await, COMMUNITY).await;

    let uncached = site.serve_with(&[("PLATFORM_FEED_CACHE_MB", "0")]).await;
    // Unmeasured, so that Java has compiled its read paths before either side is timed.
    rate(CONNECTIONS, async || baseline.page().await).await;
    load::pages(&uncached, COMMUNITY.readers).await;
    let least = async || 1e3 / rate(1, async || baseline.row_of_each_source().await).await;
    repeat("the driver alone: one row from each of 200 partitions", "ms", least).await;

    let random = || format!("u{}", fastrand::usize(..COMMUNITY.readers));
    let ours = ("a cold page, 200 subscriptions", async || latency(&uncached, random).await);
    let their_page = async || 1e3 / rate(1, async || baseline.page().await).await;
    let (cold, their_cold) = in_turn("ms", ours, ("fan-out: one page", their_page)).await;
    repeat("a cold page, 5,000 subscriptions", "ms", async || latency(&uncached, || "wide".into()).await).await;

    let (local, server) = (embedded.serve().await, site.serve().await);
    load::warm(&local, COMMUNITY.readers).await;
    load::warm(&server, COMMUNITY.readers).await;
    let local_pages = repeat("warm pages, embedded", "/s", async || load::pages(&local, COMMUNITY.readers).await).await;
    let ours = ("warm pages", async || load::pages(&server, COMMUNITY.readers).await);
    let theirs = ("fan-out: pages", async || rate(CONNECTIONS, async || baseline.page().await).await);
    let (pages, their_pages) = in_turn("/s", ours, theirs).await;

    // Reading everything shows how much the data weighs in the cache.
    server.all("/v1/events", 1000).await;
    server.timeline("wide").await;
    crate::support::pause(1100).await;
    let bytes = server.metric("feed_cache_bytes").await.unwrap();
    let tenth = (figure("all the data, in the cache", "MB", vec![bytes / 1048576.0]) / 10.0).round().to_string();
    let small = site.serve_with(&[("PLATFORM_FEED_CACHE_MB", &tenth)]).await;
    load::warm(&small, COMMUNITY.readers).await;
    repeat("pages with a cache of a tenth of that", "/s", async || load::pages(&small, COMMUNITY.readers).await).await;
    drop((local, small));

    redis::cmd("DEL").arg(site.redis_key("tops")).exec(&mut site.redis()).unwrap();
    let ours = ("a cold page, with tops that were lost and rebuilt", async || latency(&uncached, random).await);
    in_turn("ms", ours, ("fan-out: one page", their_page)).await;
    let relay = Relay::to(&site.env["REDIS_URL"]).await;
    let cut_off = site.serve_with(&[("REDIS_URL", &relay.url)]).await;
    relay.cut();
    let ours = ("a cold page, while Redis is down", async || latency(&cut_off, random).await);
    in_turn("ms", ours, ("fan-out: one page", their_page)).await;
    drop((uncached, cut_off));

    let ours = ("posts", async || load::posts(&server, COMMUNITY.readers, 100).await);
    let theirs = ("fan-out: posts", async || rate(8, async || baseline.post().await).await);
    let (posts, their_posts) = in_turn("/s", ours, theirs).await;
    at_least("posts, times fan-out", posts / their_posts, 10.0);
    at_least("warm pages, times fan-out", pages / their_pages, 10.0);
    at_least("warm pages, of the embedded rate", pages / local_pages, 0.8);
    at_most("a cold page, times fan-out's", cold / their_cold, 3.0);
}

async fn latency(api: &Api, timeline: impl Fn() -> String) -> f64 {
    1e3 / rate(1, async || assert_eq!(api.get(&format!("/v1/timelines/{}", timeline())).await.status, 200)).await
}
