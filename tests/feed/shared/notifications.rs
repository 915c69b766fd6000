//! Groups, marks, filters and erasing.

use serde_json::{Value, json};

use super::STORE;
use crate::support::{Site, keys};

#[tokio::test]
async fn fifteen_uploads_are_one_group_which_shrinks_and_goes_with_them() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    let event = |key: String, kind: &str, actor: String, parents: Value| json!({"event": {"key": key, "kind": kind, "timelines": ["inbox"], "objects": {"actor": actor}, "parents": parents}});
    api.batch((0..5).map(|n| event(format!("like{n}"), "like", format!("fan{}", n % 4), json!(["post"])))).await;
    api.batch((0..15).map(|n| event(format!("upload{n}"), "upload", "ada".into(), json!([])))).await;
    api.send("PUT", "/v1/objects/ada", json!({"data": {"name": "Ada"}})).await.ok();
    let groups = async |query: &str| api.get(&format!("/v1/timelines/inbox/groups?{query}")).await.ok();
    let summary = |page: &Value| {
        Value::from_iter(
            page["groups"]
                .as_array()
                .unwrap()
                .iter()
                .map(|group| json!([group["count"], group["actor_count"], group["partial"]])),
        )
    };

    let page = groups("by=kind,parent").await;
    assert_eq!(
        (summary(&page), &page["groups"][1]["by"]),
        (json!([[15, 1, false], [5, 4, false]]), &json!({"kind": "like", "parent": "post"}))
    );
    assert_eq!(page["groups"][0]["actors"], json!([{"key": "ada", "data": {"name": "Ada"}}]));
    assert_eq!(keys(page["groups"][0]["events"].as_array().unwrap()), ["upload14", "upload13", "upload12"]);
    let cut = groups("by=kind&window=17&limit=1").await;
    assert_eq!((summary(&cut), &cut["window"]["complete"]), (json!([[15, 1, true]]), &json!(false)));
    assert_eq!(
        summary(&groups(&format!("by=kind&window=17&cursor={}", cut["next"].as_str().unwrap())).await),
        json!([[2, 2, true]])
    );
    assert_eq!(summary(&groups("by=objects.actor&kind=like").await)[0], json!([2, 1, false]));
    api.get("/v1/timelines/inbox/groups?by=colour").await.refuses(400, "invalid_request", "colour");

    api.delete("/v1/events/upload3").await.is(204);
    assert_eq!(groups("by=kind").await["groups"][0]["count"], 14);
    api.batch((0..15).map(|n| json!({"delete_event": {"key": format!("upload{n}")}}))).await;
    assert_eq!(summary(&groups("by=kind").await), json!([[5, 4, false]]));
}

#[tokio::test]
async fn marking_while_one_more_arrives_leaves_one_unseen_and_another_client_hears_of_it() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    let (reader, marker) =
        (api.with_token(&site.token("--read inbox").await), api.with_token(&site.token("--mark inbox").await));
    let mut positions = Vec::new();
    for _ in 0..4 {
        api.post(json!({"timelines": ["inbox"]})).await;
        positions.push(marker.get("/v1/timelines/inbox").await.ok()["newest"].take());
    }
    api.settle().await;
    let mut stream = reader.watch("inbox").await;
    let mark = async |body: Value| marker.send("POST", "/v1/timelines/inbox/marks", body).await.ok();
    let marks = mark(json!({"seen": positions[2]})).await;
    assert_eq!(marks, json!({"seen": positions[2], "read": null, "unseen": 1, "unread": 4, "capped": false}));
    assert_eq!(
        (mark(json!({"seen": positions[2]})).await, mark(json!({"seen": positions[0]})).await),
        (marks.clone(), marks)
    );
    let marks = mark(json!({"read": positions[1]})).await;
    assert_eq!((&marks["unseen"], &marks["unread"]), (&json!(1), &json!(2)));
    assert_eq!(stream.expect("marks", "").await["seen"], positions[2]);
    assert_eq!(reader.get("/v1/timelines/inbox?marks=true").await.ok()["marks"], marks);
    reader.send("POST", "/v1/timelines/inbox/marks", json!({"seen": positions[3]})).await.refuses(
        403,
        "forbidden",
        "`mark`",
    );

    let copy = Site::embedded();
    copy.pipe("feed import -", site.run("feed export").await.ok()).await.ok();
    assert_eq!(copy.serve().await.get("/v1/timelines/inbox/marks").await.ok(), marks);
}

#[tokio::test]
async fn a_filter_that_matches_little_does_bounded_work_and_still_reaches_the_end() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    let kind = |n| if [0, 2300, 4999].contains(&n) { "rare" } else { "common" };
    api.batch((0..5000).map(|n| json!({"event": {"key": n.to_string(), "kind": kind(n), "timelines": ["t"]}}))).await;
    let (mut found, mut cursor, mut pages) = (Vec::new(), Some(String::new()), 0);
    while let Some(from) = cursor {
        let page = api.get(&format!("/v1/timelines/t?kind=rare&cursor={from}")).await.ok();
        found.extend(keys(page["events"].as_array().unwrap()));
        (cursor, pages) = (page["next"].as_str().map(String::from), pages + 1);
    }
    assert_eq!((found, pages), (["4999", "2300", "0"].map(String::from).into(), 3));
    assert_eq!(api.get("/v1/timelines/t/marks").await.ok()["capped"], true);

    let newest = api.get("/v1/timelines/t").await.ok()["newest"].take();
    api.post(json!({"key": "new", "timelines": ["t"]})).await;
    let page = api.get(&format!("/v1/timelines/t?since={}", newest.as_str().unwrap())).await.ok();
    assert_eq!((keys(page["events"].as_array().unwrap()), &page["next"]), (vec!["new".into()], &Value::Null));
}

#[tokio::test]
async fn erasing_takes_subscriptions_marks_and_the_events_that_were_only_there() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    let subscribe = |timeline: &str, source: &str| json!({"subscribe": {"timeline": timeline, "source": source}});
    api.batch([
        subscribe("ada", "bo"),
        subscribe("cy", "ada"),
        subscribe("cy", "bo"),
        json!({"event": {"key": "only", "timelines": ["ada"], "subscribers": ["ada"]}}),
        json!({"event": {"key": "beneath", "parents": ["only"]}}),
        json!({"event": {"key": "shared", "timelines": ["ada", "bo"]}}),
        json!({"event": {"key": "comment", "timelines": ["ada"], "parents": ["shared"]}}),
        json!({"mark": {"timeline": "ada", "read": "AAAAAAAAAAFh"}}),
    ])
    .await;
    api.delete("/v1/timelines/ada").await.is(204);
    let export = site.run("feed export").await.ok();
    assert!(export.lines().count() == 3 && !export.contains("ada"), "{export}");
    assert_eq!(keys(&api.all("/v1/events", 10).await), ["comment", "shared"]);

    api.batch([
        subscribe("ada", "bo"),
        subscribe("ada", "cy"),
        json!({"erase_timeline": {"timeline": "ada"}}),
        subscribe("ada", "bo"),
    ])
    .await;
    assert_eq!(api.get("/v1/timelines/ada/subscriptions").await.ok()["subscriptions"].as_array().unwrap().len(), 1);
    assert_eq!(api.timeline("ada").await, ["shared"]);
}

#[tokio::test]
async fn marking_an_event_that_is_dated_ahead_hides_no_later_one() {
    let site = Site::on(STORE).await;
    let api = site.serve().await;
    api.post(json!({"key": "ahead", "timelines": ["t"], "time": "2999-01-01T00:00:00Z"})).await;
    let newest = api.get("/v1/timelines/t").await.ok()["newest"].take();
    api.send("POST", "/v1/timelines/t/marks", json!({"read": newest})).await.ok();
    api.post(json!({"timelines": ["t"]})).await;
    assert_eq!(api.get("/v1/timelines/t/marks").await.ok()["unread"], 2);
}
