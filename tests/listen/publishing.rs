//! `platform publish` and the library's `Publisher`.

use event_platform::amqp::{Model, Routed};
use futures::future::try_join_all;
use serde_json::json;

use crate::{listen::recorder, support::Bus};

#[tokio::test]
async fn bad_lines_and_long_keys_are_errors_and_the_rest_is_published() {
    let bus = Bus::new(&recorder("s", "a", "ordered = true", ""));
    let _listener = bus.listen().await;
    bus.run(&format!("publish {} 1", "k".repeat(300))).await.fails_with("300 bytes long, over the limit of 255");
    assert!(bus.publisher().publish(&"k".repeat(300), &1).await.is_err());
    let output = bus.pipe("publish a", "\u{FEFF}1\r\n\r\n{oops\r\n2").await;
    output.fails_with("line 3: not a whole JSON value");
    assert_eq!(output.stdout, "2 queued, 0 unroutable, 1 refused\n");
    assert_eq!(bus.lines("s.log", 2).await, ["1", "2"]);
}

#[tokio::test]
async fn among_many_in_flight_just_the_unroutable_ones_are_reported() {
    let bus = Bus::new(&recorder("s", "bound", "", ""));
    drop(bus.listen().await);
    let (publisher, mut rng) = (bus.publisher(), fastrand::Rng::with_seed(1));
    let expected: Vec<_> = (0..3000).map(|_| if rng.bool() { Routed::Queued } else { Routed::Nowhere }).collect();
    let sent = expected
        .iter()
        .map(|routed| publisher.publish(if *routed == Routed::Queued { "bound" } else { "unbound" }, &1));
    assert!(try_join_all(sent).await.unwrap() == expected);
}

#[tokio::test]
async fn a_model_announces_itself_with_the_fields_that_it_chooses() {
    #[derive(serde::Serialize)]
    struct User {
        id: u32,
        password: &'static str,
    }

    impl Model for User {
        const NAME: &str = "user";
        const PROPERTIES: Option<&[&str]> = Some(&["id"]);
    }

    let bus = Bus::new(&recorder("s", "user.*", "ordered = true", "echo $MESSAGE_ROUTING_KEY >> s.log"));
    let (_listener, publisher, user) = (bus.listen().await, bus.publisher(), User { id: 7, password: "hunter2" });
    assert_eq!(
        (publisher.created(&user).await.unwrap(), publisher.updated(&user).await.unwrap()),
        (Routed::Queued, Routed::Queued)
    );
    let body = json!({"id": 7}).to_string();
    assert_eq!(bus.lines("s.log", 4).await, [&body, "user.create", &body, "user.update"]);
}
