//! Files, archives and pipes.

use std::{io::Write, process::Stdio};

use event_platform::{
    model::{Location, Time},
    nearby::{Marker, Post, Search, Serial},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::counts;
use crate::support::{Site, eventually, lines, pause, tweet};

fn tweets(ids: std::ops::Range<u64>) -> Vec<u8> {
    lines(ids.map(|id| tweet(id, 30.0, -97.0))).into()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn bzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn tar(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &**bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

fn zip(members: &[(&str, String)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, text) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[tokio::test]
async fn a_folder_of_nested_archives_is_read_past_a_corrupt_member() {
    let site = Site::embedded();
    let day = tar(&[
        ("17/04.json.bz2", b"BZh91AY&SY is not bzip2".into()),
        ("17/._05.json.bz2", bzip(&tweets(1..3))),
        ("17/05.json.bz2", [bzip(&tweets(1..3)), bzip(&tweets(3..5))].concat()),
        ("README", b"Not posts".into()),
    ]);
    std::fs::create_dir_all(site.path("in/deeper")).unwrap();
    site.write("in/month.tar.gz", gzip(&tar(&[("day.tar", day)])));
    site.write("in/deeper/named.wrongly", [gzip(&tweets(5..7)), gzip(&tweets(7..9))].concat());
    site.write("in/deeper/a.zst", zstd::encode_all(&*tweets(9..11), 0).unwrap());
    let utf16 =
        format!("\u{FEFF}{}", tweet(11, 1.0, 1.0)).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    site.write("in/windows.txt", utf16);
    site.write("in/empty.json", "");
    let mut damaged = zip(&[("a.json", "{}".into()), ("b.json", "{}".into())]);
    let second = memchr::memmem::rfind(&damaged, b"PK\x03\x04").unwrap();
    damaged[second] = 0;
    site.write("damaged.zip", damaged);
    site.run("ingest damaged.zip").await.fails_with("damaged.zip/b.json: ");
    let output = site.run("ingest in in/empty.json --json").await;
    output.fails_with("in/month.tar.gz/day.tar/17/04.json.bz2: ");
    output.fails_with("in/empty.json holds no posts");
    assert_eq!(counts(&output.stdout), [11, 0, 0, 0, 1]);
}

#[tokio::test]
async fn a_personal_archive_gives_its_owners_posts_and_nothing_private() {
    let site = Site::embedded();
    let own = |id| {
        let mut own = tweet(id, 30.0, -97.0);
        own["user"].take();
        json!([{"tweet": own}])
    };
    let account = json!([{"account": {"accountId": "8", "username": "eight"}}]);
    let archive = zip(&[
        ("data/tweets.js", format!("window.YTD.tweets.part0 = {:#}", own(1))),
        ("data/deleted-tweets.js", format!("window.YTD.deleted_tweets.part0 = {}", own(2))),
        ("data/account.js", format!("window.YTD.account.part0 = {account}")),
        ("Your archive.html", "<html>".into()),
    ]);
    site.write("archive.zip", &archive);
    site.write("strangers.js", format!("window.YTD.tweets.part0 = {}", own(3)));
    assert_eq!(counts(&site.run("ingest archive.zip strangers.js --json").await.ok()), [2, 0, 0, 1, 0]);
    assert_eq!(site.posts().await[1]["objects"], json!({}));
    assert_eq!(counts(&site.pipe("ingest - --json", archive).await.ok()), [0, 1, 0, 1, 0]);
    assert_eq!(site.posts().await[0]["data"]["url"], "https://x.com/eight/status/1");
}

#[tokio::test]
async fn a_file_of_many_pieces_is_stored_in_order_and_its_faults_keep_their_lines() {
    let site = Site::embedded();
    let text = [tweets(1..20_001), b"{\"user\": 3}\n".into(), tweets(20_001..40_001)].concat();
    assert!(text.len() > 5 << 20);
    std::fs::write(site.path("many.jsonl"), text).unwrap();
    let output = site.run("ingest many.jsonl --json").await;
    assert!(output.stderr.contains("many.jsonl:20001: `user`: invalid type"), "{}", output.stderr);
    assert_eq!(counts(&output.stdout), [40_000, 0, 0, 0, 1]);
    let export = site.run("posts export").await.ok();
    let keys = export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["key"].take());
    assert!(keys.eq((1..40_001).map(|id| format!("twitter:{id}"))));
}

#[tokio::test]
async fn what_a_post_does_not_use_may_have_any_shape() {
    let site = Site::embedded();
    let retweet = |id: u32, rest: &str| {
        let original = format!(r#"{{"text": "hi", "user": {{"screen_name": "ann"}}, {rest}}}"#);
        format!(
            r#"{{"id_str": "{id}", "text": "", "created_at": "2020-01-01T00:00:00Z", "retweeted_status": {original}}}"#
        )
    };
    let nested = format!("{}null{}", r#""retweeted_status": {"#.repeat(5_000) + r#""id": "#, "}".repeat(5_000));
    let places = [r#""Austin, TX""#, "[{}]", "-1.5", "true", r#"{"id": 1, "full_name": [], "bounding_box": [1, 2]}"#];
    let v2 = places.iter().zip(3..).map(|(place, id)| {
        format!(
            r#"{{"id": "{id}", "text": "RT @ann: hi", "author_id": "7", "place": {place}, "coordinates": {place}}}"#
        )
    });
    let v1 = [retweet(1, r#""place": """#), retweet(2, &nested)];
    site.write("odd.jsonl", Vec::from_iter(v1.into_iter().chain(v2)).join("\n"));
    site.write("platform.toml", "source.files = {type = 'files', store = 'all'}");
    assert_eq!(counts(&site.run("ingest odd.jsonl --json").await.ok()), [7, 0, 0, 0, 0]);
    assert!(site.posts().await.iter().all(|post| post["data"]["text"] == "RT @ann: hi"));

    let mut placed = tweet(8, 30.0, -97.0);
    placed["place"] = json!("Austin, TX");
    site.pipe("ingest -", lines([placed])).await.fails_with("`place` is not an object");
}

#[tokio::test]
async fn limits_are_named_and_the_rest_goes_on() {
    let site = Site::embedded();
    site.write("bomb.json.zst", zstd::encode_all(std::io::Read::take(std::io::repeat(b'x'), 1 << 30), 1).unwrap());
    site.write("endless.json", [format!("{{\"text\": \"{}\n", "x".repeat(17 << 20)).into(), tweets(1..2)].concat());
    let output = site.run("ingest bomb.json.zst endless.json --json").await;
    output.fails_with("bomb.json.zst: it expands past the limit of 500 times");
    output.fails_with("endless.json:1: the record is over the limit of 16 MB");
    assert_eq!(counts(&output.stdout)[0], 1);
    site.run("ingest missing.json").await.fails_with("missing.json is not a file");
    site.run("ingest").await.fails_with("there is nothing to ingest");
}

#[tokio::test]
async fn a_lone_post_on_a_pipe_is_stored_at_once_and_ctrl_c_gives_the_account() {
    let site = Site::embedded();
    let mut command = site.command("ingest - --json");
    let mut ingest = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut pipe = ingest.stdin.take().unwrap();
    pipe.write_all(&tweets(1..2)).unwrap();
    site.comes_to_hold(1).await;
    kill_process(Pid::from_child(&ingest), Signal::INT).unwrap();
    assert_eq!(counts(&String::from_utf8(ingest.wait_with_output().unwrap().stdout).unwrap()), [1, 0, 0, 0, 0]);
}

#[tokio::test]
async fn with_feed_true_replies_are_subevents_and_deletes_spare_other_peoples() {
    let site = Site::embedded();
    site.write("platform.toml", "source.files = { type = 'files', action.feed = true }");
    let (api, mut reply) = (site.serve().await, tweet(2, 0.0, 0.0));
    (reply["in_reply_to_status_id_str"], reply["user"]["id"]) = (json!("1"), json!(8));
    api.subscribe("me", "twitter:user:7").await;
    assert_eq!(site.ingest([tweet(1, 30.0, -97.0), reply, tweet(3, 30.0, -97.0)]).await, [2, 0, 1, 0, 0]);
    let page =
        async || serde_json::from_str::<Value>(&site.run("feed read me --json").await.ok()).unwrap()["events"].take();
    let first = page().await[1].take();
    assert_eq!(
        (&first["objects"]["author"]["data"]["handle"], &first["subevents"][0]["key"]),
        (&json!("seven"), &json!("twitter:2"))
    );

    site.ingest([json!({"delete": {"status": {"id": 1}}}), json!({"scrub_geo": {"user_id": 7, "up_to_status_id": 3}})])
        .await;
    site.ingest([tweet(1, 30.0, -97.0), tweet(3, 30.0, -97.0)]).await;
    let left = page().await;
    assert_eq!(
        (left.as_array().unwrap().len(), &left[0]["key"], &left[0]["location"]),
        (1, &json!("twitter:3"), &Value::Null)
    );
    site.pipe("ingest - --source compliance", lines([json!({"user_delete": {"id": 7}})])).await.ok();
    let export = site.run("feed export").await.ok();
    assert!(
        export.contains("tweet 2") && !export.contains("tweet 3") && !export.contains(r#""key":"twitter:user:7""#),
        "{export}"
    );
}

#[tokio::test]
async fn a_search_beside_a_crowd_ends_its_page_early_and_still_finds_the_rest() {
    let site = Site::embedded();
    let posts = site.settings(&[]).open_posts().await.unwrap();
    let mut all = vec![super::parse(tweet(1, 30.0, -97.0).to_string()).posts.remove(0); 120_000];
    all.iter_mut().enumerate().for_each(|(index, post)| post.key = format!("test:{index}").parse().unwrap());
    (all[0].location, all[0].time) = (Location::observed(30.0001, -97.0), Time::from_micros(0));
    posts.keep(&all, &[], false).await.unwrap();
    let page = async |cursor: Option<&str>| {
        let mut search = Search::new(Location::new(30.0001, -97.0).unwrap(), None, cursor).unwrap();
        search.rings = "0.005".parse().ok();
        posts.search(&search).await.unwrap()
    };
    let first = page(None).await;
    let second = page(first.next.as_deref()).await;
    assert_eq!((first.events.len(), &*second.events[0].post.key, second.next), (0, "test:0", None));
}

#[tokio::test]
async fn bytes_that_are_not_utf8_spoil_only_a_post_whose_text_has_them() {
    let site = Site::embedded();
    let latin1 = |id, field: &str| {
        let mut post = tweet(id, 30.0, -97.0);
        post[field] = json!("caf~");
        Vec::from_iter(lines([post]).bytes().map(|byte| if byte == b'~' { 0xE9 } else { byte }))
    };
    let mut last = tweet(4, 30.0, -97.0);
    last["text"] = json!("café & &lt;tea&gt; &");
    site.write("mixed.json", [tweets(1..2), latin1(2, "source"), latin1(3, "text"), lines([last]).into()].concat());
    let output = site.run("ingest mixed.json --json").await;
    output.fails_with("mixed.json:3: `text`: invalid unicode");
    assert_eq!(counts(&output.stdout), [3, 0, 0, 0, 1]);
    assert_eq!(site.posts().await[2]["data"]["text"], "café & <tea> &");
}

#[tokio::test]
async fn a_post_that_is_deleted_or_edited_on_its_way_into_the_feeds_does_not_stay_there() {
    let site = Site::embedded();
    site.write("platform.toml", "source.files = { type = 'files', action.feed = true }");
    let mut ingest =
        site.command("ingest -").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut pipe = ingest.stdin.take().unwrap();
    pipe.write_all(&tweets(1..2)).unwrap();
    site.comes_to_hold(1).await;
    let events = async || site.run("feed export").await.ok();
    eventually("the first post was in the feeds", async || events().await.contains("twitter:1")).await;

    let feeds = rusqlite::Connection::open(site.path("data/feeds.db")).unwrap();
    feeds.execute_batch("BEGIN IMMEDIATE").unwrap();
    pipe.write_all(&tweets(2..4)).unwrap();
    site.comes_to_hold(3).await;
    pause(500).await;
    let mut edit: Post = serde_json::from_value(site.posts().await.remove(2)).unwrap();
    (edit.data.text, edit.data.version) = ("on second thoughts".into(), Serial(9));
    let posts = site.settings(&[]).open_posts().await.unwrap();
    posts.keep(&[edit], &[Marker::deleted("twitter:2".parse().unwrap())], false).await.unwrap();
    drop((feeds, pipe));
    assert!(ingest.wait().unwrap().success());
    let events = events().await;
    assert!(!events.contains("twitter:2") && events.contains("on second thoughts"), "{events}");
}
