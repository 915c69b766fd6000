//! Real files from other projects, in the folder that `SAMPLES` names. Its README has a table of their counts.

use std::path::Path;

use itertools::Itertools;

use super::counts;
use crate::support::{Output, Site};

async fn ingest(file: &str) -> (Site, [u64; 5]) {
    let site = Site::embedded();
    site.write("platform.toml", "source.files = { type = 'files', store = 'all' }");
    let mut command = site.command("ingest --json");
    command.arg(Path::new(&std::env::var("SAMPLES").unwrap()).join(file));
    let counts = counts(&Output::of(command, "").await.stdout);
    (site, counts)
}

#[tokio::test]
async fn every_sample_gives_the_counts_in_its_readme() {
    let readme = std::fs::read_to_string(Path::new(&std::env::var("SAMPLES").unwrap()).join("README.md")).unwrap();
    let rows = readme.lines().filter_map(|line| line.split('|').map(str::trim).skip(1).next_tuple());
    let rows = rows
        .filter(|(file, ..): &(&str, &str, &str, &str)| file.contains('/') && !file.ends_with(".tsv"))
        .collect_vec();
    assert!(rows.len() > 20);
    for (file, posts, points, places) in rows {
        let (site, [stored, duplicates, _, _, unreadable]) = ingest(file).await;
        let all = site.posts().await;
        let with_point = all.iter().filter(|post| post["location"].is_object()).count() as u64;
        let place_only =
            all.iter().filter(|post| post["location"].is_null() && post["data"]["place"].is_object()).count() as u64;
        let wanted = [posts, points, places].map(|count| count.parse().unwrap_or(0));
        // The one duplicate among them has a point, and the one broken record is the end of a stream.
        assert_eq!([stored + duplicates, with_point + duplicates, place_only], wanted, "{file}");
        assert_eq!(unreadable, u64::from(file.contains("with_error")), "{file}");
    }
}

#[tokio::test]
async fn gnip_and_its_twin_in_v1_give_the_same_posts() {
    let gnip = ingest("gnip/activity_streams.jsonl").await.0.posts().await;
    let twin = ingest("v1-stream/gnip-original-format.jsonl").await.0.posts().await;
    assert_eq!(gnip.len(), 25);
    gnip.iter().zip_eq(&twin).for_each(|(gnip, twin)| assert_eq!(gnip, twin));
}
