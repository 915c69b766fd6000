//! The sources that cannot resume, against a local server that follows each protocol.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::counts;
use crate::support::{Call, Process, Site, Upstream, eventually, lines, pause, tweet};

async fn site(source: &str) -> (Site, Upstream) {
    let (mut site, upstream) = (Site::embedded(), Upstream::new().await);
    site.write("platform.toml", format!("[source.s]\nurl = 'http://{}'\n{source}", upstream.address));
    site.set("PLATFORM_SOURCE_S_TOKEN", "hunter2");
    (site, upstream)
}

fn start(site: &Site) -> Process {
    Process::spawn(&mut site.command("ingest s --json"))
}

const TWITTER: &str = "type = 'twitter'\nconsumer_key = 'k'\nconsumer_secret = 's'\ntoken_secret = 't'\nlocations = [[-98, 30, -97.5, 31]]\n";
const FILTER: &str = "POST /1.1/statuses/filter.json";

fn x_post(id: u64) -> String {
    format!(
        "{}\r\n",
        json!({"data": {"id": id.to_string(), "text": "hi", "geo": {"coordinates": {"coordinates": [1, 2]}}}})
    )
}

async fn x_stream(upstream: &Upstream) -> Call {
    upstream
        .expect("GET /2/tweets/search/stream/rules")
        .await
        .answer(200, json!({"data": [{"id": "1", "value": "a", "tag": "platform:s"}]}))
        .await;
    upstream.expect("GET /2/tweets/search/stream?").await.stream().await
}

#[tokio::test]
async fn x_changes_only_its_own_rules_and_a_refused_token_ends_it() {
    let (site, upstream) = site("type = 'x'\nrules = ['kept', 'new']\nmax_posts = 10").await;
    let mut ingest = start(&site);
    let rule = |id: Value, value: &str, tag: &str| json!({"id": id, "value": value, "tag": tag});
    let first = json!({"data": [rule(json!("1"), "theirs", "other"), rule(json!("2"), "kept", "platform:s")], "meta": {"next_token": "n"}});
    upstream.expect("GET /2/tweets/search/stream/rules ").await.answer(200, first).await;
    upstream
        .expect("GET /2/tweets/search/stream/rules?pagination_token=n")
        .await
        .answer(200, json!({"data": [rule(json!(3), "old", "platform:s")]}))
        .await;
    for change in [json!({"delete": {"ids": ["3"]}}), json!({"add": [{"value": "new", "tag": "platform:s"}]})] {
        let call = upstream.expect("POST /2/tweets/search/stream/rules").await;
        assert_eq!((call.body.clone(), call.header("authorization")), (change.to_string(), Some("Bearer hunter2")));
        call.answer(200, "{}").await;
    }
    upstream.expect("GET /2/tweets/search/stream?tweet.fields=").await.answer(401, "Unauthorized").await;
    assert!(!ingest.ended().await.success());
    assert!(
        ingest.log().contains("source s: the credential was refused: 401") && !ingest.log().contains("hunter2"),
        "{}",
        ingest.log()
    );

    site.write("platform.toml", "source.s = { type = 'x', rules = ['a'] }");
    site.run("ingest s").await.fails_with("needs `max_posts` or `max_posts_per_day`");
}

#[tokio::test]
async fn a_budget_holds_across_a_crash_and_a_spent_one_is_a_clean_stop() {
    let (site, upstream) =
        site("type = 'x'\nrules = ['a']\nmax_posts_per_day = 10\n[activity.paid]\nsource = 's'").await;
    let ingest = start(&site);
    let mut stream = x_stream(&upstream).await;
    stream
        .send(
            (1..=4).map(x_post).collect::<String>() + "\r\n{\"errors\": [{\"title\": \"operational-disconnect\"}]}\r\n",
        )
        .await;
    site.comes_to_hold(4).await;
    drop(ingest);

    let mut runner = site.start("activities", &[]);
    site.run("activities start paid").await.ok();
    let mut stream = x_stream(&upstream).await;
    stream.send((5..=30).map(x_post).collect::<String>()).await;
    stream.closed().await;
    runner.logged("budget is spent").await;
    eventually("the activity stopped", async || !site.run("activities list").await.ok().contains("paid")).await;
    // The post that was reserved at the crash is not given back.
    assert_eq!(site.posts().await.len(), 9);
    assert_eq!(counts(&site.run("ingest s --json").await.ok()), [0; 5]);
    assert!(upstream.is_left_alone_for(100).await);
}

#[tokio::test]
async fn a_stream_survives_being_split_at_every_byte_cut_mid_record_and_silent() {
    let (site, upstream) = site(&format!("{TWITTER}stall = '3s'")).await;
    let mut ingest = start(&site);
    let call = upstream.expect(FILTER).await;
    assert_eq!(call.body, "locations=-98%2C30%2C-97.5%2C31&stall_warnings=true");
    assert!(call.header("authorization").unwrap().starts_with(r#"OAuth oauth_consumer_key="k""#));
    let (mut stream, big) = (call.stream().await, 1 << 53);
    for byte in
        format!("\r\n{}{{\"id\": 3, \"text\": \"cu", lines([big, big + 1].map(|id| tweet(id, 30.2, -97.7)))).bytes()
    {
        stream.send([byte]).await;
        pause(1).await;
    }
    drop(stream);
    upstream.expect(FILTER).await.stream().await.closed().await;
    let mut stream = upstream.expect(FILTER).await.stream().await;
    stream.send(lines([tweet(3, 30.2, -97.7), json!({"limit": {"track": 5}})])).await;
    site.comes_to_hold(3).await;
    ingest.logged("the service sent a notice").await;
    ingest.signal(Signal::TERM);
    assert!(ingest.ended().await.success());
    assert_eq!(counts(&ingest.log()), [3, 0, 0, 1, 0]);
    assert!(ingest.log().contains(r#""gaps":[{"from":"#));
    assert_eq!(site.posts().await[2]["data"]["text"], "tweet 9007199254740993 🌮");
}

#[tokio::test]
async fn reading_goes_on_while_the_store_is_paused_and_the_spool_outlives_kill_9() {
    let (site, upstream) = site(TWITTER).await;
    let ingest = start(&site);
    let mut stream = upstream.expect(FILTER).await.stream().await;
    let lock = rusqlite::Connection::open(site.path("data/posts.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    // 20 MB, which is more than the sockets hold. A server that finds its reader slow would drop it.
    for round in 0..100 {
        let mut batch = Vec::from_iter((0..20).map(|id| tweet(1 + round * 20 + id, 30.2, -97.7)));
        batch.iter_mut().for_each(|tweet| tweet["padding"] = json!("x".repeat(10_000)));
        tokio::time::timeout(std::time::Duration::from_secs(5), stream.send(lines(batch)))
            .await
            .expect("the reader is slow");
        pause(100).await;
    }
    let spooled = || {
        site.path("data/spool/s").read_dir().unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())
    };
    eventually("all was spooled", async || spooled().any(|text| text.contains("tweet 2000 "))).await;
    drop((ingest, lock));
    let _again = start(&site);
    site.comes_to_hold(2000).await;
    eventually("the spool was empty", async || site.path("data/spool/s").read_dir().unwrap().count() == 0).await;
}

#[tokio::test]
async fn a_full_spool_closes_the_connection_and_reports_the_gap() {
    let (site, upstream) = site(&format!("{TWITTER}spool_mb = 1")).await;
    let mut ingest = start(&site);
    let mut stream = upstream.expect(FILTER).await.stream().await;
    let lock = rusqlite::Connection::open(site.path("data/posts.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut large = tweet(2, 1.0, 1.0);
    large["padding"] = json!("x".repeat(1 << 20));
    stream.send(lines([tweet(1, 1.0, 1.0), large])).await;
    stream.closed().await;
    drop(lock);
    let _stream = upstream.expect(FILTER).await.stream().await;
    ingest.logged("gap: posts from this time were missed").await;
    site.comes_to_hold(2).await;
}

#[tokio::test]
async fn mastodon_is_found_on_its_streaming_host_and_one_process_has_it_at_a_time() {
    let (site, upstream) = site(
        "type = 'mastodon'\ntag = 'rust'\nstore = 'all'\naction.command = ['sh', '-c', 'cat >> sent; echo >> sent']",
    )
    .await;
    let (first, streaming) = (start(&site), Upstream::new().await);
    let connect = async || {
        let instance = json!({"configuration": {"urls": {"streaming": format!("ws://{}", streaming.address)}}});
        upstream.expect("GET /api/v2/instance").await.answer(200, instance).await;
        streaming.expect("GET /api/v1/streaming/hashtag?tag=rust").await.stream().await
    };
    let mut stream = connect().await;
    let mut second = start(&site);
    second.logged("standing by").await;
    let status = |id: &str, text: &str, edited: Option<&str>| json!({"id": id, "created_at": "2024-01-01T00:00:00Z", "edited_at": edited, "content": text, "account": {"acct": "a@b"}});
    let (one, two) = (status("1", "<p>one</p>", None), status("2", "two", None));
    stream.send(format!(":)\nevent: update\ndata: {one}\n\n:thump\nevent: filters_changed\ndata: undefined\n\nevent: update\ndata: {two}\n\n")).await;
    assert!(site.lines("sent", 2).await[0].contains(r#""text":"one""#));
    assert!(upstream.is_left_alone_for(500).await);

    drop(first);
    let edit = status("1", "uno", Some("2024-01-02T00:00:00Z"));
    connect().await.send(format!("event: status.update\ndata: {edit}\n\nevent: delete\ndata: 2\n\n")).await;
    eventually(
        "the edit alone was left",
        async || matches!(&site.posts().await[..], [post] if post["data"]["text"] == "uno"),
    )
    .await;
}
