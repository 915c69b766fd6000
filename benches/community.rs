//! Invented users, subscriptions and posts, the same on every run.

use std::io::{BufWriter, Write};

use itertools::Itertools;

use crate::support::Site;

pub const FOLLOWS: usize = 200;
pub const TEXT: &str = "Just checked in at the corner café: good coffee, a long queue, and a table by the window.";

#[derive(Clone, Copy)]
pub struct Community {
    /// Everyone posts.
    pub users: usize,
    /// The first so many users also subscribe, each to others among them.
    pub readers: usize,
    pub posts: usize,
}

impl Community {
    pub fn sources(self, reader: usize) -> Vec<usize> {
        let mut rng = fastrand::Rng::with_seed(reader as u64);
        std::iter::repeat_with(|| rng.usize(..self.readers))
            .filter(|source| *source != reader)
            .unique()
            .take(FOLLOWS)
            .collect()
    }

    pub fn author(self, post: usize) -> usize {
        fastrand::Rng::with_seed(!(post as u64)).usize(..self.users)
    }

    /// The readers' subscriptions, and the 5,000 of the timeline `wide`.
    pub fn subscriptions(self) -> impl Iterator<Item = String> {
        let ordinary = (0..self.readers).flat_map(move |reader| {
            self.sources(reader).into_iter().map(move |source| subscribe(&format!("u{reader}"), &format!("u{source}")))
        });
        ordinary.chain((0..5000).map(|source| subscribe("wide", &format!("u{source}"))))
    }

    pub fn objects(self) -> impl Iterator<Item = String> {
        (0..self.users)
            .map(|user| format!(r#"{{"object":{{"key":"u{user}","kind":"user","data":{}}}}}"#, profile(user)))
    }

    pub fn events(self) -> impl Iterator<Item = String> {
        (0..self.posts).map(move |post| format!(r#"{{"event":{}}}"#, self.event(post)))
    }

    pub fn event(self, post: usize) -> String {
        let (author, time) = (self.author(post), jiff::Timestamp::from_second(1_600_000_000 + post as i64).unwrap());
        format!(
            r#"{{"key":"p{post}","kind":"post","time":"{time}","timelines":["u{author}"],"objects":{{"author":"u{author}"}},"data":{{"text":"{TEXT}"}}}}"#
        )
    }
}

pub fn profile(user: usize) -> String {
    format!(r#"{{"name":"User {user}"}}"#)
}

pub fn subscribe(timeline: &str, source: &str) -> String {
    format!(r#"{{"subscribe":{{"timeline":"{timeline}","source":"{source}"}}}}"#)
}

/// Runs `platform feed import` on a file of `lines`. Returns their rate, and the process's peak memory in MB.
pub fn import(site: &Site, lines: impl Iterator<Item = String>) -> (f64, f64) {
    let mut file = BufWriter::new(std::fs::File::create(site.path("import.jsonl")).unwrap());
    let count = lines.map(|line| writeln!(file, "{line}").unwrap()).count();
    file.into_inner().unwrap().sync_all().unwrap();
    let (seconds, peak) = crate::report::run_to_end(&mut site.command("feed import import.jsonl"));
    (count as f64 / seconds, peak)
}
