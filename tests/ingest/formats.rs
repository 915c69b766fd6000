//! What each parser makes of invented records, and how records are found in a text.

use event_platform::{
    ingest::{Batch, Hints, Splitter},
    nearby::Post,
};
use serde_json::{Value, json};

use super::parse;
use crate::support::{commit, lines, located, tweet};

fn post(record: Value) -> Post {
    let batch = parse(record.to_string());
    assert_eq!(batch.posts.len(), 1, "{batch:?}");
    batch.posts[0].clone()
}

fn with(mut record: Value, more: Value) -> Value {
    record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    record
}

#[test]
fn twitters_formats_agree_on_one_post_whatever_their_axis_order() {
    let (text, time, corners) = (
        "a &lt;long&gt; text &amp;amp; more",
        "2020-09-13T12:26:45.000Z",
        json!([[[-98, 30], [-98, 31], [-97, 31], [-97, 30]]]),
    );
    let v1 = with(
        tweet(5, 30.5, -97.5),
        json!({"text": "cut…", "extended_tweet": {"full_text": text}, "in_reply_to_status_id_str": "4",
        "place": {"full_name": "Austin", "bounding_box": {"coordinates": corners}}}),
    );
    let (user, place) = (
        json!({"id": "7", "username": "seven", "name": "Seven"}),
        json!({"id": "p", "full_name": "Austin", "geo": {"bbox": [-98, 30.0, "-97", 31]}}),
    );
    let v2 = json!({"id": "5", "text": "cut…", "note_post": {"text": text}, "created_at": time, "author_id": "7",
        "referenced_tweets": [{"type": "replied_to", "id": "4"}], "geo": {"place_id": "p", "coordinates": {"coordinates": [-97.5, 30.5]}}});
    let includes = json!({"users": [user], "places": [place]});
    let others = [
        with(v1.clone(), json!({"coordinates": null, "geo": {"coordinates": [30.5, -97.5]}})),
        json!({"tweet": with(v1.clone(), json!({"coordinates": {"coordinates": ["-97.5", "30.5"]}}))}),
        json!({"statuses": [v1]}),
        json!({"data": v1}),
        json!({"data": v2, "includes": includes, "errors": []}),
        json!({"data": [v2], "includes": includes}),
        with(v2.clone(), json!({"author": user, "geo": with(v2["geo"].clone(), place)})),
        json!({"verb": "post", "id": "tag:search.twitter.com,2005:5", "postedTime": time, "body": "cut…", "long_object": {"body": text},
            "actor": {"id": "id:twitter.com:7", "preferredUsername": "seven", "displayName": "Seven"}, "geo": {"coordinates": [30.5, -97.5]},
            "inReplyTo": {"link": "http://twitter.com/six/statuses/4"}, "location": {"displayName": "Austin", "geo": {"coordinates": corners}}}),
    ];
    let first = post(v1);
    let data = json!({"text": "a <long> text &amp; more", "url": "https://x.com/seven/status/5", "reply_to": "twitter:4", "source": "",
        "place": {"name": "Austin", "bbox": [-98.0, 30.0, -97.0, 31.0]}});
    let author = json!({"key": "twitter:user:7", "data": {"handle": "seven", "name": "Seven"}});
    let wanted = json!({"kind": "post", "key": "twitter:5", "time": "2020-09-13T12:26:45Z", "data": data, "objects": {"author": author},
        "location": {"lat": 30.5, "lon": -97.5}});
    assert_eq!(json!(first), wanted);
    others.into_iter().for_each(|other| assert_eq!(post(other.clone()), first, "{other}"));
}

#[test]
fn a_retweet_is_whole_and_null_island_is_no_location() {
    let original = with(tweet(1, 1.0, 1.0), json!({"extended_tweet": {"full_text": "all of it"}}));
    let retweet = post(with(tweet(2, 0.0, 0.0), json!({"text": "RT @seven: all…", "retweeted_status": original})));
    assert_eq!((&*retweet.data.text, retweet.location), ("RT @seven: all of it", None));
    assert!(post(tweet(3, 51.48, 0.0)).location.is_some());
    assert!(
        parse(tweet(4, 1.0, 1.0).to_string().replace("🌮", r"\ud83c")).posts[0]
            .data
            .text
            .starts_with("tweet 4 \u{FFFD}")
    );
}

#[test]
fn jetstreams_two_formats_agree_and_a_future_date_is_clamped() {
    let record = with(located("hi").unwrap(), json!({"createdAt": "2999-01-01T00:00:00Z"}));
    let v1 = commit(1_700_000_000_000_000, "r", Some(record));
    let payload = with(
        v1["commit"].clone(),
        json!({"$type": "commit", "seq": 9, "did": "did:plc:a", "time": "2023-11-14T22:13:20Z"}),
    );
    let first = post(v1);
    assert_eq!((first.time.to_string(), first.location.unwrap().lat()), ("2023-11-14T22:13:20Z".into(), 30.27));
    assert_eq!(post(json!({"$type": "message", "payload": payload})), first);
}

#[test]
fn mastodons_html_becomes_text_and_a_private_status_is_no_post() {
    let status = json!({"id": "1", "created_at": "2024-01-01T00:00:00Z", "visibility": "public", "spoiler_text": "Food",
        "content": "<p>Fish &amp; <a href='x'>chips</a><br>&lt;3</p><p>Yum</p>", "account": {"acct": "a", "url": "https://example.com/@a"}});
    let public = post(status.clone());
    assert_eq!(
        (&*public.data.text, &*public.author.unwrap().key),
        ("Food\n\nFish & chips\n<3\n\nYum", "mastodon:user:a@example.com")
    );
    assert_eq!(parse(with(status, json!({"visibility": "direct"})).to_string()).notices, 1);
}

#[test]
fn a_text_gives_the_same_records_wherever_it_is_split_and_whatever_joins_them() {
    let [a, b] = [1, 2].map(|id| tweet(id, 1.0, 2.0));
    let (wanted, pretty) = (parse(lines([a.clone(), b.clone()])).posts, format!("{:#}", json!([a, b])));
    for (text, faults) in [
        (format!("\r\n{a}\r\n\r\n{b}"), vec![]),
        (format!("312\r\n{a}\r\n312\r\n{b}\r\n"), vec![]),
        (format!("window.YTD.tweets.part0 = {pretty};"), vec![]),
        (format!("{a}\n{{\"id\": 3, \"text\":\n{b}\nnonsense\n{{\"text\": \"cut"), vec!["text:2", "text:4", "text:5"]),
        (format!("{a}\n{{\"user\": 3}}\n{{\"statuses\": [{{}}, {b}]}}"), vec!["text:2", "text:3"]),
        (pretty.replacen("[\n", "[\n  {\n    \"a\": {\n      oops\n    }\n  },\n", 1), vec!["text:2"]),
    ] {
        for size in [1, 2, 7, 100, text.len()] {
            let (mut splitter, mut chunks) = (Splitter::new("text"), Vec::new());
            for piece in text.as_bytes().chunks(size).chain([&[][..]]) {
                splitter.push(piece, piece.is_empty());
                chunks.extend(std::iter::from_fn(|| splitter.chunk(&mut Hints::default())));
            }
            let batch: Batch = chunks.into_iter().collect();
            assert_eq!(batch.posts, wanted, "{size} {text}");
            assert_eq!(Vec::from_iter(batch.unreadable.iter().map(|fault| &*fault.place)), faults, "{size} {text}");
        }
    }
}

#[test]
fn the_compliance_events_of_v1_withdraw_posts_and_their_reversals_are_notices() {
    let batch = parse(lines([
        json!({"drop": {"status": {"id": 1}}}),
        json!({"user_protect": {"id": 7, "timestamp_ms": "5"}}),
        json!({"tweet_edit": {"id": "3", "initial_tweet_id": "2"}}),
        json!({"undrop": {"status": {"id": 1}}}),
        json!({"user_unprotect": {"id": 7}}),
    ]));
    let floors = Vec::from_iter(batch.markers.iter().map(|marker| (&*marker.key, marker.floor.0)));
    assert_eq!((floors, batch.notices), (vec![("twitter:1", i64::MAX), ("twitter:user:7", 5001), ("twitter:2", 3)], 2));
}

#[test]
fn a_time_that_cannot_be_written_makes_its_record_unreadable() {
    assert!(parse(commit(i64::MAX, "r", located("t")).to_string()).unreadable[0].cause.contains("is not a time"));
}
