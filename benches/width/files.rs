//! Every format and compression of posts, and what is done with them in each store.

use std::{
    io::{Read, Write},
    time::Instant,
};

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Floor, Rows, bare::Bare, each};
use crate::{
    community::TEXT,
    support::{Site, Store, commit, lines, located},
    tweets,
};

/// Opens a file's bytes as text.
type Opener = fn(&[u8]) -> Box<dyn Read + '_>;

pub async fn formats(count: usize) -> Rows {
    let (files, mut rows) = (Site::embedded(), Rows { heading: "ingest".into(), ..Rows::default() });
    tweets::write(&files.path("lines"), 0..count as u64);
    let text = std::fs::read_to_string(files.path("lines")).unwrap();
    let parsed = || text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let convert = |shape: fn(&Value) -> Value| lines(parsed().map(|tweet| shape(&tweet))).into_bytes();
    let v2 = convert(
        |tweet| json!({"data": {"id": tweet["id_str"], "text": tweet["text"], "author_id": tweet["user"]["id_str"], "geo": {"coordinates": tweet["coordinates"]}}}),
    );
    let gnip = convert(
        |tweet| json!({"verb": "post", "id": tweet["id_str"], "postedTime": "2020-01-01T00:00:00Z", "body": tweet["text"], "geo": tweet["geo"]}),
    );
    let sky = convert(|tweet| commit(1, tweet["id_str"].as_str().unwrap(), located(TEXT)));
    let statuses = convert(
        |tweet| json!({"id": tweet["id_str"], "created_at": "2020-01-01T00:00:00Z", "content": format!("<p>{TEXT}</p>"), "account": {"acct": tweet["user"]["screen_name"]}}),
    );
    let pretty = format!("[{}]", Vec::from_iter(parsed().map(|tweet| format!("{tweet:#}"))).join(",\n"));

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    let mut bzip = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    let (mut zip, mut tar, mut header) = (
        zip::ZipWriter::new(std::io::Cursor::new(Vec::new())),
        tar::Builder::new(Vec::new()),
        tar::Header::new_ustar(),
    );
    zip.start_file("posts.json", zip::write::SimpleFileOptions::default()).unwrap();
    [&mut gzip as &mut dyn Write, &mut bzip, &mut zip]
        .into_iter()
        .for_each(|packer| packer.write_all(text.as_bytes()).unwrap());
    header.set_size(text.len() as u64);
    tar.append_data(&mut header, "posts.json", text.as_bytes()).unwrap();

    let plain: Opener = |bytes| Box::new(bytes);
    let cases: [(_, _, Opener); _] = [
        ("v1.1 lines", text.clone().into_bytes(), plain),
        ("gzip", gzip.finish().unwrap(), |bytes| Box::new(flate2::bufread::GzDecoder::new(bytes))),
        ("bzip2", bzip.finish().unwrap(), |bytes| Box::new(bzip2::bufread::BzDecoder::new(bytes))),
        ("zstd", zstd::encode_all(text.as_bytes(), 3).unwrap(), |bytes| Box::new(zstd::Decoder::new(bytes).unwrap())),
        // Each archive's one member follows a header of known length.
        ("zip", zip.finish().unwrap().into_inner(), |bytes| {
            Box::new(flate2::bufread::DeflateDecoder::new(&bytes[40..]))
        }),
        ("tar", tar.into_inner().unwrap(), |bytes| {
            Box::new(&bytes[512..bytes.iter().rposition(|byte| *byte > 0).unwrap()])
        }),
        ("a pretty-printed array", pretty.into_bytes(), plain),
        ("small v2 messages", v2, plain),
        ("small GNIP activities", gnip, plain),
        ("Jetstream frames", sky, plain),
        ("Mastodon statuses", statuses, plain),
    ];
    // A stored post has some 600 bytes.
    let Floor(_, insert) = Bare::on(&files).await.insert(&vec!["x".repeat(600); count]).await;
    for (label, bytes, open) in cases {
        let (site, started, mut text) = (Site::embedded(), Instant::now(), Vec::new());
        open(&bytes).read_to_end(&mut text).unwrap();
        serde_json::Deserializer::from_slice(&text).into_iter::<IgnoredAny>().for_each(|record| _ = record.unwrap());
        let floor = Floor("unpack, scan and insert", insert + started.elapsed().as_secs_f64() * 1e3 / count as f64);
        site.write("posts", bytes);
        site.write("platform.toml", "source.files = { type = 'files', store = 'all' }");
        rows.add(label, each(count, &mut site.command("ingest posts")), floor);
    }
    rows
}

pub async fn stored(store: Store, count: usize) -> Rows {
    let site = Site::with_posts_on(store);
    let bare = Bare::on(&site).await;
    let mut rows = Rows { heading: bare.name().into(), ..Rows::default() };
    tweets::write(&site.path("lines"), 0..count as u64);
    let ingest = each(count, &mut site.command("ingest lines"));
    let insert = bare.insert(&Vec::from_iter(site.run("posts export").await.ok().lines().map(String::from))).await;
    rows.add("ingest", ingest, insert);
    for form in ["jsonl", "csv", "geojson"] {
        let command = format!("posts export --format {form}");
        rows.add(&command, each(count, &mut site.command(&command)), bare.scan(count).await);
    }
    rows.add("posts delete", each(count, &mut site.command("posts delete --source files")), bare.delete(count).await);
    site.write("platform.toml", "source.files = { type = 'files', action.feed = true }");
    rows.add("ingest, also into the feeds", each(count, &mut site.command("ingest lines")), insert);
    rows
}
