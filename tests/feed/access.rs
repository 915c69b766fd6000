//! Who may call what.

use std::os::unix::fs::PermissionsExt;

use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};

use crate::support::{Site, keys};

/// A token as an application would mint it.
fn mint(secret: &str, claims: Value) -> String {
    jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(secret.trim().as_bytes()).unwrap())
        .unwrap()
}

#[tokio::test]
async fn every_route_refuses_a_missing_wrong_expired_or_scoped_token() {
    let site = Site::embedded();
    let api = site.serve().await;
    let secret = std::fs::read_to_string(site.path("data/secret")).unwrap();
    assert_eq!(site.path("data/secret").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let refused = [
        (String::new(), 401, "unauthorized"),
        ("nonsense".into(), 401, "unauthorized"),
        ("eyJhbGciOiJub25lIn0.eyJhZG1pbiI6dHJ1ZX0.".into(), 401, "unauthorized"),
        (mint("another secret that is long enough", json!({"admin": true})), 401, "unauthorized"),
        (mint(&secret, json!({"sub": "no scope was given"})), 401, "unauthorized"),
        (mint(&secret, json!({"admin": true, "exp": get_current_timestamp() - 1})), 401, "token_expired"),
        (site.token("--read mine").await, 403, "forbidden"),
    ];

    // The description is generated from the router, so a new route is walked too.
    let description = api.get("/openapi.json").await.ok();
    let mut routes = vec![("GET".to_owned(), "/openapi.json".to_owned())];
    for (path, methods) in description["paths"].as_object().unwrap() {
        routes.extend(
            methods.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.replace(['{', '}'], ""))),
        );
    }
    routes.extend(
        [("POST", "/chronologic/event"), ("GET", "/chronologic/timeline/mine_too")]
            .map(|(method, path)| (method.into(), path.into())),
    );
    assert!(routes.len() >= 30, "{routes:?}");
    for (method, path) in &routes {
        for (token, status, code) in &refused {
            api.with_token(token).send(method, path, "{}").await.refuses(*status, code, "");
        }
    }
    assert!(api.all("/v1/events", 10).await.is_empty());
    for (method, path) in routes.iter().filter(|(_, path)| !path.ends_with("/live")) {
        let answer = api.with_token(&mint(&secret, json!({"admin": true}))).send(method, path, "{}").await;
        assert!(![401, 403, 500].contains(&answer.status), "{method} {path}: {answer:?}");
    }
    for open in ["/healthz", "/readyz"] {
        api.with_token("").get(open).await.is(200);
    }
}

#[tokio::test]
async fn a_scoped_token_reads_its_timelines_and_their_subevents_and_learns_no_other_names() {
    let site = Site::embedded();
    let api = site.serve().await;
    api.post(json!({"key": "early", "timelines": ["author"]})).await;
    api.send("PUT", "/v1/timelines/home:ann/subscriptions/author", json!({"backfill": false})).await.ok();
    api.post(json!({"key": "post", "timelines": ["author", "unlisted"], "subscribers": ["unlisted"]})).await;
    api.post(json!({"key": "draft", "timelines": ["author"], "fanout": false})).await;
    api.post(json!({"key": "comment", "parents": ["post", "draft", "early"], "timelines": ["unlisted"]})).await;
    api.post(json!({"key": "like", "parents": ["comment"]})).await;

    for pattern in ["home:ann", "home:*"] {
        let ann = api.with_token(&site.token(&format!("--read {pattern}")).await);
        for (path, key) in
            [("timelines/home:ann", "post"), ("events/post/subevents", "comment"), ("events/comment/subevents", "like")]
        {
            let page = ann.get(&format!("/v1/{path}")).await;
            assert!(
                !["unlisted", "timelines", "subscribers"].iter().any(|word| page.text.contains(word)),
                "{}",
                page.text
            );
            assert_eq!(keys(page.ok()["events"].as_array().unwrap()), [key]);
        }
        ann.get("/v1/events/post/subevents?timeline=home:ann").await.ok();
        for path in [
            "timelines/author",
            "events/draft/subevents",
            "events/early/subevents",
            "events/draft/subevents?timeline=author",
        ] {
            ann.get(&format!("/v1/{path}")).await.refuses(403, "forbidden", "");
        }
        ann.send("PUT", "/v1/timelines/home:ann/subscriptions/unlisted", "").await.is(403);
    }
    let starred = api.with_token(&site.token("--read home:*:all").await);
    starred.get("/v1/timelines/home:ann:all").await.refuses(403, "forbidden", "a wildcard only at the end");
    let claims: Value = jsonwebtoken::dangerous::insecure_decode(site.token("--read a").await).unwrap().claims;
    assert!(claims["exp"].as_u64().unwrap() <= get_current_timestamp() + 3600);
}

#[tokio::test]
async fn a_page_has_just_the_fields_that_the_description_gives() {
    let site = Site::embedded();
    let api = site.serve().await;
    api.post(json!({"timelines": ["t"], "location": {"lat": 1, "lon": 2}, "objects": {"a": "b"}})).await;
    let (page, description) = (api.get("/v1/timelines/t?marks=true").await.ok(), api.get("/openapi.json").await.ok());
    let fields = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>();
    for (value, schema) in
        [(&page, "EventPage"), (&page["events"][0], "ReadEvent"), (&page["events"][0]["objects"]["a"], "FilledObject")]
    {
        assert_eq!(fields(value), fields(&description["components"]["schemas"][schema]["properties"]));
    }
    for reference in description.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(description["components"]["schemas"][name].is_object(), "{name} is not described");
    }
}

#[tokio::test]
async fn a_remembered_page_is_given_only_for_its_own_audience_limit_and_filter() {
    let site = Site::embedded();
    let api = site.serve().await;
    let scoped = api.with_token(&site.token("--read mine").await);
    api.post(json!({"key": "old", "kind": "like", "timelines": ["mine"]})).await;
    api.post(json!({"key": "new", "timelines": ["mine", "unlisted"]})).await;
    for (reader, query, wanted, is_told) in [
        (&scoped, "", &["new", "old"][..], false),
        (&scoped, "?limit=1", &["new"], false),
        (&*api, "?limit=1", &["new"], true),
        (&*api, "?kind=like", &["old"], false),
    ] {
        for _ in 0..3 {
            assert_eq!(api.get("/v1/timelines/mine").await.ok()["events"][0]["timelines"], json!(["mine", "unlisted"]));
        }
        for _ in 0..3 {
            let page = reader.get(&format!("/v1/timelines/mine{query}")).await;
            assert_eq!(page.text.contains("unlisted"), is_told, "{query}");
            assert_eq!(keys(page.ok()["events"].as_array().unwrap()), wanted);
        }
    }
}
