//! The README's first commands do what it says.

use serde_json::Value;

use crate::support::{Output, Site};

#[tokio::test]
async fn the_first_screen_ends_in_a_friends_timeline_with_objects_and_a_comment() {
    let site = Site::embedded();
    let server = site.serve().await;
    let blocks = include_str!("../../README.md").split("```").skip(1).step_by(2);
    let script = blocks.filter_map(|block| block.strip_prefix("sh\n")).find(|block| block.contains("curl")).unwrap();
    std::fs::create_dir_all(site.path("target/release")).unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_platform"), site.path("target/release/platform")).unwrap();

    let mut shell = site.program("bash");
    shell.args(["-e", "-c", &script.replace("http://127.0.0.1:4567", &server.url)]);
    let printed = Output::of(shell, "").await.ok();
    let page: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
    let post = &page["events"][0];
    assert_eq!(post["objects"]["author"]["data"]["name"], "Ada");
    assert_eq!(post["subevent_counts"]["comment"], 1);
    assert!(post["subevents"][0]["data"]["text"].is_string(), "{page}");
}
