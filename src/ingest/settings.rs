//! The `[source.NAME]` tables.

use std::{collections::BTreeMap, num::NonZero, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use url::Url;

use crate::{
    action::{self, Handlers},
    runtime::setting::{self, Period, Secret},
};

/// The one source that needs no table.
const DEMO: &str = "demo";

/// The sources in the settings, by name.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Sources(pub BTreeMap<String, Settings>);

/// One source. `docs/ingest.md` explains each key.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(rename = "type")]
    pub(super) kind: Kind,
    #[serde(default, deserialize_with = "setting::optional")]
    url: Option<Url>,
    #[serde(default, deserialize_with = "setting::optional")]
    pub(super) token: Option<Secret>,
    #[serde(default, deserialize_with = "setting::optional")]
    pub(super) token_secret: Option<Secret>,
    #[serde(default, deserialize_with = "setting::optional")]
    pub(super) consumer_key: Option<Secret>,
    #[serde(default, deserialize_with = "setting::optional")]
    pub(super) consumer_secret: Option<Secret>,
    #[serde(default)]
    pub(super) rules: Vec<String>,
    pub(super) max_posts: Option<NonZero<u64>>,
    pub(super) max_posts_per_day: Option<NonZero<u64>>,
    #[serde(default)]
    pub(super) locations: Vec<[f64; 4]>,
    #[serde(default)]
    pub(super) track: Vec<String>,
    #[serde(default)]
    pub(super) collections: Vec<String>,
    #[serde(default)]
    pub(super) dids: Vec<String>,
    pub(super) stream: Option<String>,
    pub(super) tag: Option<String>,
    stall: Option<Period>,
    spool_mb: Option<NonZero<u32>>,
    #[serde(default)]
    pub(super) store: Keep,
    /// What is done with each post, located or not.
    pub action: Option<action::Settings>,
    timeout: Option<Period>,
    /// Whether `platform up` runs it.
    #[serde(default)]
    pub autostart: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    X,
    Twitter,
    Jetstream,
    Mastodon,
    Demo,
    /// No connection: the table is for `platform ingest --source NAME FILE…`.
    #[default]
    Files,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Keep {
    #[default]
    Located,
    All,
}

impl Sources {
    /// Whether `name` is a source that makes a stream.
    pub fn is_live(&self, name: &str) -> bool {
        self.0.get(name).map_or(name == DEMO, |source| source.kind != Kind::Files)
    }

    /// Whether any has `action.feed = true`, so that every source's deletes must reach the feeds.
    pub fn any_is_mirrored(&self) -> bool {
        self.0.values().any(Settings::is_mirrored)
    }

    pub(super) fn get(&self, name: &str) -> Result<Settings> {
        let demo = || (name == DEMO).then(|| Settings { kind: Kind::Demo, ..Settings::default() });
        let found = self.0.get(name).cloned().or_else(demo);
        found.with_context(|| format!("there is no source {name:?}; the settings have {:?}", self.0.keys()))
    }

    /// Finds what would keep those of `names` that have a table from running.
    pub fn check<'a>(
        &self,
        names: impl IntoIterator<Item = &'a String>,
        handlers: &Handlers,
        has_broker: bool,
    ) -> Result<()> {
        for (name, source) in names.into_iter().filter_map(|name| self.0.get_key_value(name)) {
            let check = || {
                source.check(name)?;
                source.action.iter().try_for_each(|action| action.check(handlers, has_broker))
            };
            check().with_context(|| format!("setting `source.{name}`"))?;
        }
        Ok(())
    }
}

impl Settings {
    /// The keys that the environment can give, as `PLATFORM_SOURCE_NAME_KEY`.
    pub const SECRETS: [&str; 4] = ["token", "token_secret", "consumer_key", "consumer_secret"];

    fn check(&self, name: &str) -> Result<()> {
        use Kind::{Jetstream, Mastodon, Twitter, X};

        let plain = |next: char| next.is_ascii_alphanumeric() || "_-".contains(next);
        ensure!(!name.is_empty() && name.chars().all(plain), "a source's name has only letters, digits, _ and -");
        let keys: [(&str, bool, &[Kind], &[Kind]); _] = [
            // The key, whether it is given, the types that take it, and those that need it.
            ("url", self.url.is_some(), &[X, Twitter, Jetstream, Mastodon], &[Twitter, Mastodon]),
            ("token", self.token.is_some(), &[X, Twitter, Mastodon], &[X, Twitter, Mastodon]),
            ("token_secret", self.token_secret.is_some(), &[Twitter], &[Twitter]),
            ("consumer_key", self.consumer_key.is_some(), &[Twitter], &[Twitter]),
            ("consumer_secret", self.consumer_secret.is_some(), &[Twitter], &[Twitter]),
            ("rules", !self.rules.is_empty(), &[X], &[X]),
            ("max_posts", self.max_posts.is_some(), &[X], &[]),
            ("max_posts_per_day", self.max_posts_per_day.is_some(), &[X], &[]),
            ("locations", !self.locations.is_empty(), &[Twitter], &[]),
            ("track", !self.track.is_empty(), &[Twitter], &[]),
            ("collections", !self.collections.is_empty(), &[Jetstream], &[]),
            ("dids", !self.dids.is_empty(), &[Jetstream], &[]),
            ("stream", self.stream.is_some(), &[Mastodon], &[]),
            ("tag", self.tag.is_some(), &[Mastodon], &[]),
        ];
        for (key, given, taken, needed) in keys {
            ensure!(!given || taken.contains(&self.kind), "`{key}` is not for this type of source");
            match key {
                _ if given || !needed.contains(&self.kind) => {}
                "url" if self.kind == Twitter => {
                    bail!("Twitter's own v1.1 stream is closed, so it needs the `url` of a compatible one")
                }
                _ if Self::SECRETS.contains(&key) => {
                    bail!(
                        "it needs `{key}`, or {}",
                        format!("PLATFORM_SOURCE_{name}_{key}").to_uppercase().replace('-', "_")
                    )
                }
                _ => bail!("it needs `{key}`"),
            }
        }
        ensure!(
            self.kind != X || self.max_posts.or(self.max_posts_per_day).is_some(),
            "X charges for each post that is read, so it needs `max_posts` or `max_posts_per_day`"
        );
        let schemes = if self.kind == Jetstream { ["wss", "ws"] } else { ["https", "http"] };
        ensure!(self.url.iter().all(|url| schemes.contains(&url.scheme())), "`url` must start with {}://", schemes[0]);
        let is_box = |&[west, south, east, north]: &[f64; 4]| {
            -180.0 <= west && west < east && east <= 180.0 && -90.0 <= south && south < north && north <= 90.0
        };
        ensure!(
            self.locations.len() <= 25 && self.locations.iter().all(is_box),
            "`locations` is up to 25 boxes of [west, south, east, north]"
        );
        ensure!(
            self.collections.len() <= 100 && self.dids.len() <= 1_000,
            "a source takes 100 `collections` and 1,000 `dids`, which must fit in a URL; use several"
        );
        let streams = ["public", "public/local", "public/remote", "hashtag", "hashtag/local", "user"];
        ensure!(
            self.stream.as_deref().is_none_or(|stream| streams.contains(&stream)),
            "`stream` is one of {streams:?}"
        );
        ensure!(
            self.stream.as_ref().is_none_or(|stream| stream.starts_with("hashtag") == self.tag.is_some()),
            "`tag` and the hashtag streams go together"
        );
        Ok(())
    }

    pub(super) fn is_mirrored(&self) -> bool {
        self.action.as_ref().is_some_and(action::Settings::is_plain_feed)
    }

    pub(super) fn url(&self) -> Url {
        let own = match self.kind {
            Kind::Jetstream => "wss://jetstream2.us-east.bsky.network/subscribe",
            _ => "https://api.x.com",
        };
        self.url.clone().unwrap_or_else(|| own.parse().expect("these are URLs"))
    }

    /// How long a silence may last: longer than the service's time between keep-alives.
    pub(super) fn stall(&self) -> Duration {
        let seconds = match self.kind {
            Kind::X => 30,
            Kind::Mastodon => 45,
            _ => 90,
        };
        self.stall.map_or(Duration::from_secs(seconds), |period| period.0)
    }

    pub(super) fn spool_bytes(&self) -> u64 {
        u64::from(self.spool_mb.map_or(1024, NonZero::get)) << 20
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout.map_or(action::TIMEOUT, |period| period.0)
    }
}
