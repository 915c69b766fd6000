//! Feeds on servers that the test starts, in order to configure or kill them.

use scylla::client::session_builder::SessionBuilder;
use serde_json::json;

use super::{STORE, cassandra::number};
use crate::support::{Certificate, Service, Site, eventually, free_port, pause};

#[tokio::test]
async fn a_password_and_tls_are_used() {
    let certificate = Certificate::new();
    let encryption = format!(
        "client_encryption_options: {{enabled: true, optional: false, keystore: {}, \
         ssl_context_factory: {{class_name: org.apache.cassandra.security.PEMBasedSslContextFactory}}}}",
        certificate.key.display()
    );
    let node =
        Service::start("cassandra", &["127.0.0.1", "127.0.0.1", "authenticator: PasswordAuthenticator", &encryption])
            .await;

    let mut site = Site::on_cassandra(&node.url().replace("//", "//cassandra:c%61ssandra@"));
    site.set("PLATFORM_FEED_CASSANDRA_CA_FILE", certificate.ca.display());
    eventually("the first user was made", async || site.run("db init").await.success).await;
    site.run("feed read t").await.ok();
    let right = site.env["CASSANDRA_URL"].clone();
    site.set("CASSANDRA_URL", right.replace("c%61ssandra", "hunter2"));
    let refused = site.run("feed read t").await;
    refused.fails_with("password are incorrect");
    assert!(!refused.stderr.contains("hunter2"));
    site.set("CASSANDRA_URL", right);
    site.env.remove("PLATFORM_FEED_CASSANDRA_CA_FILE");
    site.set("PLATFORM_FEED_CASSANDRA_TLS", "true");
    site.run("feed read t").await.fails_with("certificate");
}

#[tokio::test]
async fn three_nodes_keep_every_write_and_keep_answering_when_one_is_killed() {
    let (port, mut nodes) = (free_port(), Vec::new());
    for address in ["127.0.0.1", "127.0.0.2", "127.0.0.3"] {
        nodes.push(Service::start_on(port, "cassandra", &[address, "127.0.0.1"]).await);
    }
    let site = Site::on_cassandra(&format!("cassandra://127.0.0.1,127.0.0.2,127.0.0.3:{port}/"));
    // `db init` may ask any of them how many there are.
    for node in (1..=3).map(|n| format!("127.0.0.{n}:{port}")) {
        let alone = scylla::policies::host_filter::AllowListHostFilter::new([&node]).unwrap();
        let peers = SessionBuilder::new().known_node(node).host_filter(std::sync::Arc::new(alone));
        let peers = peers.build().await.unwrap();
        eventually("the nodes met", async || number(&peers, "SELECT count(tokens) FROM system.peers").await == 2).await;
    }
    site.run("db init").await.ok();
    let session = site.cassandra().await;
    let copies = format!(
        "SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = '{}'",
        session.get_keyspace().unwrap()
    );
    let copies = session.query_unpaged(copies, ()).await.unwrap().into_rows_result().unwrap();
    assert_eq!(copies.first_row::<(std::collections::HashMap<String, String>,)>().unwrap().0["datacenter1"], "3");

    let (api, written) = (site.serve().await, std::cell::Cell::new(0));
    let write = async |writer: usize| {
        for n in 0..150 {
            api.post(json!({"key": format!("{writer} {n}"), "timelines": ["t"]})).await;
            api.get("/v1/timelines/t").await.ok();
            written.set(written.get() + 1);
        }
    };
    let kill = async {
        eventually("writes were flowing", async || written.get() > 300).await;
        nodes[0].kill();
    };
    tokio::join!(futures::future::join_all((0..8).map(write)), kill);
    assert_eq!(site.serve().await.timeline("t").await.len(), 1200);
}

#[tokio::test]
async fn redis_coming_back_empty_with_an_earlier_clock_leaves_no_stale_page_and_undoes_no_write() {
    let mut site = Site::on(STORE).await;
    let mut redis = Service::start("valkey", &[]).await;
    site.set("REDIS_URL", redis.url());
    let (frozen, other) = (site.serve().await, site.serve().await);
    let next_year = (jiff::Timestamp::now().as_second() + 365 * 86_400) * 1_000_000;
    redis::cmd("HSET").arg((site.redis_key("feed"), "clock", next_year)).exec(&mut site.redis()).unwrap();
    other.post(json!({"key": "edited", "timelines": ["t"]})).await;
    other.post(json!({"key": "deleted"})).await;
    other.delete("/v1/events/deleted").await.is(204);
    assert!(number(&site.cassandra().await, "SELECT value FROM meta WHERE name = 'clock'").await > next_year);
    pause(100).await;
    assert_eq!(frozen.timeline("t").await, ["edited"]);

    // While it is frozen, the new journal reaches the number at which it left the old one.
    frozen.process.signal(rustix::process::Signal::STOP);
    redis.restart_empty().await;
    eventually("writes worked", async || other.send("PUT", "/v1/events/edited", "{}").await.status == 200).await;
    other.post(json!({"key": "deleted", "timelines": ["t"]})).await;
    other.post(json!({})).await;
    frozen.process.signal(rustix::process::Signal::CONT);
    for _ in 0..20 {
        assert_eq!(frozen.timeline("t").await, ["deleted"]);
        pause(50).await;
    }
}

#[tokio::test]
async fn a_redis_that_is_out_of_memory_refuses_writes_and_still_lets_the_journal_go() {
    let (mut site, redis) = (Site::on(STORE).await, Service::start("valkey", &[]).await);
    site.set("REDIS_URL", redis.url());
    let (api, mut connection) = (site.serve().await, site.redis());
    api.post(json!({"key": "before", "timelines": ["t"]})).await;
    redis::cmd("CONFIG").arg(&["SET", "maxmemory", "1"]).exec(&mut connection).unwrap();
    api.send("POST", "/v1/events", "{}").await.refuses(503, "unavailable", "");
    site.feed(0).await.published_to(Some(Default::default())).await.unwrap();
    site.home(&[]).open().await.unwrap().maintain().await.unwrap();
    site.run("activities stop a").await.ok();
    assert_eq!(api.timeline("t").await, ["before"]);
}
