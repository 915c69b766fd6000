//! Chronologic's wire protocol.

use serde_json::{Value, json};

use super::STORE;
use crate::support::Site;

fn form(key: &str, data: Value, objects: Value, timelines: Value) -> String {
    let fields = [
        ("key", key.into()),
        ("data", data.to_string()),
        ("objects", objects.to_string()),
        ("timelines", timelines.to_string()),
    ];
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs::<_, &str, String>(fields).finish()
}

#[tokio::test]
async fn its_client_gets_the_answers_that_it_expects() {
    let site = Site::on(STORE).await;
    let server = site.serve().await;
    let mut api = server.api.clone();
    api.url += "/chronologic";
    api.send("POST", "/object", "object_key=ada&data[name]=Ada+L&data[tags][]=a&data[tags][]=b").await.is(201);
    api.send("POST", "/object", "object_key=ada&data%5Bhome%5D%5Bcity%5D=London").await.is(201);
    let ada = json!({"name": "Ada L", "tags": ["a", "b"], "home": {"city": "London"}});
    assert_eq!((api.get("/object/ada").await.ok(), api.get("/object/nobody").await.ok()), (ada.clone(), json!({})));
    api.send("POST", "/subscription", "timeline_key=home&subscriber_key=ada&backlink_key=bo&backfill=true")
        .await
        .is(201);
    for (backlink, connected) in [("bo", true), ("cy", false)] {
        assert_eq!(
            api.get(&format!("/subscription/is_connected?subscriber_key=ada&timeline_backlink={backlink}")).await.ok(),
            json!({"ada": connected})
        );
    }

    let post = |key: &str, text: &str, timelines| {
        form(key, json!({"text": text}), json!({"user": "ada", "with": ["nobody"]}), timelines)
    };
    let created = api.send("POST", "/event?fanout=1", post("new one", "hi", json!(["ada"]))).await;
    assert_eq!((created.status, created.headers["location"].to_str().unwrap()), (201, "/event/new%20one"));
    api.send("POST", "/event?fanout=1", post("new one", "again", json!([]))).await.is(409);
    api.send("POST", "/event?fanout=1&force_timestamp=1000", post("old", "hi", json!(["ada"]))).await.is(201);
    api.send("POST", "/event?fanout=0", post("quiet", "hi", json!(["ada"]))).await.is(201);
    assert_eq!(api.send("POST", "/event", "key=bad&data=nonsense").await.is(422)["status"], 422);
    for n in 0..5 {
        api.send(
            "POST",
            "/event?fanout=1",
            form(&format!("c{n}"), json!({"parent": "new one"}), json!({}), json!(["new one"])),
        )
        .await
        .is(201);
    }

    let first = api.get("/timeline/home?per_page=1&subevents=true").await.ok();
    let child =
        json!({"key": "c4", "data": {"parent": "new one"}, "objects": {}, "timelines": ["new one"], "subevents": []});
    let wanted = json!({"key": "new one", "data": {"text": "hi"}, "objects": {"user": ada, "with": [{}]}, "timelines": ["ada"], "subevents": [child]});
    assert_eq!((&first["feed"], &first["count"]), (&json!([wanted]), &json!(-1)));
    let second = api
        .get(&format!("/timeline/home?strategy=objectless&page={}", first["next_page"].as_str().unwrap()))
        .await
        .ok();
    assert_eq!(
        (&second["feed"][0]["objects"], &second["next_page"]),
        (&json!({"user": "ada", "with": ["nobody"]}), &Value::Null)
    );
    assert_eq!(api.get("/event/new%20one").await.ok()["event"]["subevents"].as_array().unwrap().len(), 5);

    for (flag, shown) in [(false, 0), (true, 1)] {
        api.send("PUT", &format!("/event/old?update_timelines={flag}"), post("old", "edited", json!(["ada", "more"])))
            .await
            .is(204);
        assert_eq!(server.timeline("more").await.len(), shown);
    }
    assert_eq!(server.get("/v1/events/old").await.ok()["time"], "1970-01-01T00:16:40Z");
    api.delete("/object/ada").await.is(204);
    api.delete("/event/old").await.is(204);
    api.get("/event/old").await.is(404);
    assert_eq!(server.timeline("home").await, ["new one"]);
    api.delete("/subscription/home/ada").await.is(204);
    assert_eq!(api.get("/timeline/home").await.ok()["feed"], json!([]));
    assert_eq!(
        api.get("/subscription/is_connected?subscriber_key=ada&timeline_backlink=bo").await.ok(),
        json!({"ada": false})
    );
}
