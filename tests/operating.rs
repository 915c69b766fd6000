//! Running it in production: systemd, the package, backups, secrets and the settings in the docs.

use std::{os::unix::net::UnixDatagram, path::Path, process::Command, time::Duration};

use event_platform::config::Layers;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Output, Site, free_port, lines, tweet};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files(folder: &str, extension: &str) -> Vec<std::path::PathBuf> {
    let all = Path::new(ROOT).join(folder).read_dir().unwrap().map(|file| file.unwrap().path());
    all.filter(|file| file.extension().is_some_and(|own| own == extension)).collect()
}

#[tokio::test]
async fn each_role_tells_systemd_that_it_is_ready_alive_and_stopping() {
    let mut site = Site::embedded();
    site.write(
        "platform.toml",
        "activity.a.command = ['true']\nsubscriber.s = { subscribes_to = 'a', action.command = ['true'] }",
    );
    site.set("AMQP_HOST", format!("amqp://127.0.0.1:{}", free_port()));
    for (index, role) in
        ["feed-server --listen 127.0.0.1:0", "activities", "listen", "ingest demo", "up --listen 127.0.0.1:0"]
            .iter()
            .enumerate()
    {
        let path = site.path(&format!("notify{index}"));
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let hear = || {
            let mut text = [0; 500];
            let length = socket.recv(&mut text).unwrap();
            String::from_utf8_lossy(&text[..length]).into_owned()
        };
        let mut shell = site.program("sh");
        shell.args([
            "-c",
            &format!("WATCHDOG_PID=$$ exec \"$0\" {role} --health 127.0.0.1:0"),
            env!("CARGO_BIN_EXE_platform"),
        ]);
        let mut process =
            crate::support::Process::spawn(shell.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "400000"));
        assert!(hear().contains("READY=1") && hear().contains("WATCHDOG=1") && hear().contains("WATCHDOG=1"), "{role}");
        process.operations().await.with_token(&site.token("").await).get("/metrics").await.is(200);
        process.signal(Signal::TERM);
        while !hear().contains("STOPPING=1") {}
        assert!(process.ended().await.success(), "{role}");
    }
}

#[tokio::test]
async fn a_backup_under_load_restores_with_all_that_was_acknowledged_before_it() {
    let (site, restored) = (Site::embedded(), Site::embedded());
    site.pipe("ingest -", lines([tweet(1, 1.0, 1.0)])).await.ok();
    let api = site.serve().await;
    let stream = api.watch("t").await;
    api.batch((0..2000).map(|_| json!({"event": {"timelines": ["t"]}}))).await;
    let load = async {
        loop {
            api.batch([json!({"event": {"timelines": ["busy", "twin"]}})]).await;
        }
    };
    tokio::select! { saved = site.run("db backup copy") => drop(saved.ok()), () = load => {} }
    site.run("db backup copy").await.fails_with("exists already");
    site.run("db restore copy").await.fails_with("move the data folder aside");

    restored.run(&format!("db restore {}", site.path("copy").display())).await.ok();
    let server = restored.serve().await;
    let again = server.with_token(&api.token);
    assert_eq!((again.timeline("t").await.len(), again.timeline("busy").await), (2000, again.timeline("twin").await));
    assert_eq!(again.get("/v1/nearby?lat=1&lon=1").await.ok()["events"][0]["key"], "twitter:1");
    assert_eq!(again.get("/v1/sources").await.ok()["sources"][0]["account"]["stored"], 1);
    again.resume("t", &stream.last_id).await.expect("reload", "").await;
}

#[tokio::test]
async fn the_secret_rotates_through_credential_files_without_signing_anyone_out() {
    let mut site = Site::embedded();
    site.set("CREDENTIALS_DIRECTORY", site.path("").display());
    site.write("platform_PLATFORM_SECRET", format!("{}\n", "a".repeat(32)));
    let old = site.token("").await;
    site.write("platform_PLATFORM_SECRET", "b".repeat(32));
    site.serve().await.with_token(&old).get("/v1/events").await.is(401);
    site.write("PLATFORM_PREVIOUS_SECRET", "a".repeat(32));
    let server = site.serve().await;
    assert_ne!(server.token, old);
    server.get("/v1/events").await.ok();
    server.with_token(&old).get("/v1/events").await.ok();
}

#[tokio::test]
async fn every_example_of_settings_passes_the_check() {
    let read = |file| std::fs::read_to_string(file).unwrap();
    let pages = files("docs", "md").into_iter().chain([Path::new(ROOT).join("README.md")]).map(read);
    let blocks = pages.flat_map(|page| {
        Vec::from_iter(
            page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("toml\n").map(String::from)),
        )
    });
    let examples: Vec<_> =
        files("config", "toml").into_iter().chain(files("deploy/package", "toml")).map(read).chain(blocks).collect();
    assert!(examples.len() > 8);
    for example in examples {
        let mut site = Site::embedded();
        site.write("platform.toml", &example);
        site.set("AMQP_HOST", "amqp://127.0.0.1");
        let shown = Layers::parse(&example).unwrap().shown();
        for (name, source) in shown.get("source").and_then(toml::Value::as_table).into_iter().flatten() {
            let keys = match source["type"].as_str().unwrap() {
                "x" | "mastodon" => 1,
                "twitter" => 4,
                _ => 0,
            };
            event_platform::ingest::Settings::SECRETS[..keys]
                .iter()
                .for_each(|key| site.set(&format!("PLATFORM_SOURCE_{name}_{key}").to_uppercase(), "x"));
        }
        example
            .split("secret_variable = \"")
            .skip(1)
            .for_each(|rest| site.set(rest.split('"').next().unwrap(), "A".repeat(32)));
        let output = site.run("config check").await;
        // A Rust handler is in the user's own program.
        assert!(output.success || example.contains("action.handler"), "{example}\n{}", output.stderr);
    }
}

#[test]
fn the_alerts_and_the_docs_name_only_metrics_that_exist() {
    let source =
        Command::new("grep").args(["-rhoE", r#""platform_[a-z_]+""#, "src"]).current_dir(ROOT).output().unwrap().stdout;
    let (source, alerts) = (String::from_utf8(source).unwrap(), include_str!("../deploy/alerts.yml"));
    for name in alerts
        .split("platform_")
        .skip(1)
        .map(|rest| rest.split(|next: char| next != '_' && !next.is_ascii_lowercase()).next().unwrap())
    {
        assert!(source.contains(&format!("\"platform_{}\"", name.trim_end_matches("_count"))), "{name}");
    }
    for name in source
        .lines()
        .map(|line| line.trim_matches('"').trim_start_matches("platform_"))
        .filter(|name| *name != "token")
    {
        assert!(include_str!("../docs/operations.md").contains(&format!("`{name}`")), "{name} is not in the docs");
    }
}

mod on_servers {
    use super::*;
    use crate::support::{Store, server_url};

    #[tokio::test]
    async fn check_connect_tries_every_server_and_names_each_fix() {
        let mut site = Site::on(Store::Servers).await;
        site.add_mongodb();
        site.set("AMQP_HOST", server_url("AMQP_HOST"));
        assert_eq!(site.run("config check --connect").await.ok().matches(": ok").count(), 4);
        let port = free_port();
        for (variable, scheme, path) in [
            ("REDIS_URL", "redis", "0"),
            ("CASSANDRA_URL", "cassandra", "k"),
            ("AMQP_HOST", "amqp", ""),
            ("MONGODB_URL", "mongodb", "d"),
        ] {
            site.set(variable, format!("{scheme}://me:hunter2@127.0.0.1:{port}/{path}"));
        }
        let output = site.run("config check --connect").await;
        assert!(
            !output.success
                && output.stdout.matches("fix: start").count() == 4
                && !format!("{output:?}").contains("hunter2"),
            "{output:?}"
        );
    }
}

mod on_debian {
    use super::*;

    #[tokio::test]
    async fn the_package_has_sound_units_that_score_under_2_5() {
        let site = Site::embedded();
        let run = async |script: &str| {
            let mut shell = site.program("bash");
            shell.args(["-euc", script]).env("ROOT", ROOT).env("BINARY", env!("CARGO_BIN_EXE_platform"));
            let output = Output::of(shell, "").await;
            assert!(output.success && output.stderr.is_empty(), "{script}: {output:?}");
            output.stdout
        };
        let listed = run("DPKG_DEB_COMPRESSOR_TYPE=none $ROOT/deploy/package/build $BINARY . && dpkg-deb -x *.deb root && find root -type f").await;
        for wanted in [
            "etc/platform/platform.toml",
            "man1/platform-ingest.1.gz",
            "bash-completion/completions/platform",
            "platform.target",
        ] {
            assert!(listed.contains(wanted), "{listed}");
        }
        // The check wants the program to be where the units say.
        run(r#"sed -i "s|=/usr/bin/platform|=$PWD/root/usr/bin/platform|" root/usr/lib/systemd/system/*"#).await;
        run("cd root/usr/lib/systemd/system; mv platform-ingest@{,demo}.service; systemd-analyze verify --man=no ./*")
            .await;
        let scores = run("for unit in root/usr/lib/systemd/system/*.service; do systemd-analyze security --offline=true --threshold=24 $unit; done").await;
        assert_eq!(scores.matches("Overall exposure").count(), 4);
    }
}
