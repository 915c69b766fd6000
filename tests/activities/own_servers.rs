//! Activities on a Redis that the test restarts, demotes or configures.

use crate::{
    activities::workshop::Workshop,
    support::{Certificate, Relay, Service, free_port, pause},
};

const WANTED: [&str; 4] = ["a", "b", "c", "d"];

#[tokio::test]
async fn when_redis_restarts_with_or_without_its_data_the_same_instances_go_on() {
    let mut redis = Service::start("valkey", &[]).await;
    let shop = Workshop::at(Some(&redis.url()));
    let (first, second) = (shop.runner(&[]).await, shop.runner(&[]).await);
    shop.wish("start", &["a", "b", "c", "d", "stopped"]).await;
    shop.wish("stop", &["stopped"]).await;
    let before = shop.settles(&WANTED, &[&first, &second]).await;

    redis.restart().await;
    pause(1000).await;
    redis.restart_empty().await;
    let newcomer = shop.runner(&[]).await;
    pause(1000).await;
    newcomer.signal(rustix::process::Signal::TERM);
    pause(5000).await;
    assert_eq!(shop.settles(&WANTED, &[&first, &second]).await, before);

    drop(first);
    for (name, after) in shop.settles(&WANTED, &[&second]).await {
        assert!(after == before[&name] || after.checkpoint == Some(before[&name].fence), "{after:?}");
    }
}

#[tokio::test]
async fn after_a_long_outage_that_loses_everything_the_best_informed_runner_puts_the_wishes_back() {
    let mut redis = Service::start("valkey", &["--appendonly", "no", "--maxmemory-policy", "allkeys-lru"]).await;
    let (shop, relay) = (Workshop::at(Some(&redis.url())), Relay::to(&redis.url()).await);
    let (stale, informed) = (shop.runner(&[("REDIS_URL", &relay.url)]).await, shop.runner(&[]).await);
    assert!(informed.log().contains("no append-only file") && informed.log().contains("allkeys-lru"));
    shop.wish("start", &["a", "b", "c", "d", "stopped"]).await;
    shop.settles(&["a", "b", "c", "d", "stopped"], &[&stale, &informed]).await;
    relay.cut();
    shop.wish("stop", &["stopped"]).await;
    let before = shop.settles(&WANTED, &[&informed]).await;

    redis.kill();
    shop.settles(&[], &[]).await;
    relay.restore();
    redis.restart_empty().await;
    for (name, after) in shop.settles(&WANTED, &[&stale, &informed]).await {
        assert!(after.fence > before[&name].fence && after.checkpoint >= Some(before[&name].fence), "{after:?}");
    }
}

#[tokio::test]
async fn when_the_primary_is_demoted_its_runner_stops_and_one_on_the_new_primary_takes_over() {
    let old = Service::start("valkey", &["--repl-diskless-sync-delay", "0"]).await;
    let new = Service::start("valkey", &["--replicaof", "127.0.0.1", &old.port.to_string()]).await;
    let run = |server: &Service, command: &str| {
        let (name, arguments) = command.split_once(' ').unwrap();
        let mut connection = crate::support::redis_at(&server.url());
        redis::cmd(name).arg(arguments.split(' ').collect::<Vec<_>>()).exec(&mut connection).unwrap();
    };
    let shop = Workshop::at(Some(&old.url()));
    let mut stranded = shop.runner(&[]).await;
    shop.wish("start", &WANTED).await;
    shop.settles(&WANTED, &[&stranded]).await;

    run(&new, "REPLICAOF NO ONE");
    run(&old, &format!("REPLICAOF 127.0.0.1 {}", new.port));
    let successor = shop.runner(&[("REDIS_URL", &new.url())]).await;
    shop.settles(&WANTED, &[&successor]).await;
    stranded.becomes(503).await;

    run(&old, "REPLICAOF NO ONE");
    run(&new, &format!("REPLICAOF 127.0.0.1 {}", old.port));
    shop.settles(&WANTED, &[&stranded]).await;
}

#[tokio::test]
async fn tls_and_database_numbers_are_used_and_the_test_environment_has_its_own() {
    let (certificate, port) = (Certificate::new(), free_port().to_string());
    let (ca, key) = (certificate.ca.to_str().unwrap(), certificate.key.to_str().unwrap());
    let _redis = Service::start(
        "valkey",
        &["--tls-port", &port, "--tls-cert-file", ca, "--tls-key-file", key, "--tls-auth-clients", "no"],
    )
    .await;
    let mut shop = Workshop::at(Some(&format!("rediss://127.0.0.1:{port}")));
    shop.run("activities list").await.fails_with("certificate");
    shop.set("SSL_CERT_FILE", ca);
    shop.wish("start", &["a"]).await;

    shop.set("PLATFORM_ENV", "test");
    shop.run("activities reset").await.ok();
    shop.wish("start", &["b"]).await;
    for (database, instance) in [(0, "a"), (1, "b")] {
        shop.set("REDIS_URL", format!("rediss://127.0.0.1:{port}/{database}"));
        assert_eq!(shop.list().await.iter().map(|listed| &listed["args"][0]).collect::<Vec<_>>(), [instance]);
    }
}
