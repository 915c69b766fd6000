//! The search: ring by ring, and newest first within each.

use std::str::FromStr;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Post, Posts,
    cells::{self, distance},
    rank::Rank,
    store::Window,
};
use crate::model::{Invalid, Location, Time, limits::PAGE};

const RINGS: usize = 10;
const WIDEST_KM: f64 = 100.0;
/// Index entries in one read, at most.
const ENTRIES: usize = 16_000;

/// Entries of the cells on a ring's edge that may turn out to lie outside it. The page then ends early, with a cursor.
const EXAMINED: usize = 100_000;

/// The outer edge of each ring, in km.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<f64>")]
pub struct Rings(Vec<f64>);

impl TryFrom<Vec<f64>> for Rings {
    type Error = Invalid;

    fn try_from(edges: Vec<f64>) -> Result<Self, Invalid> {
        let grows = [&0.0].into_iter().chain(&edges).tuple_windows().all(|(inner, outer)| inner < outer);
        if grows && edges.len() <= RINGS && edges.last().is_some_and(|last| *last <= WIDEST_KM) {
            return Ok(Self(edges));
        }
        Err(Invalid(format!("rings are 1 to {RINGS} growing distances in km, up to {WIDEST_KM}, such as 1,2,5,10")))
    }
}

impl FromStr for Rings {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.split(',').map(|edge| edge.trim().parse().unwrap_or(f64::NAN)).collect_vec().try_into()
    }
}

/// What to look for.
#[derive(Debug, Clone)]
pub struct Search {
    centre: Location,
    limit: usize,
    /// The ring in which the page before ended, and where.
    cursor: Option<(usize, Rank)>,
    /// Other rings than those of the settings.
    pub rings: Option<Rings>,
    /// Only posts from this time on.
    pub since: Option<Time>,
    /// Only posts from before this time.
    pub until: Option<Time>,
}

impl Search {
    /// At most `limit` posts around `centre`, which follow the page whose `next` was `cursor`.
    pub fn new(centre: Location, limit: Option<usize>, cursor: Option<&str>) -> Result<Self, Invalid> {
        let limit = limit.unwrap_or(50);
        if !(1..=PAGE).contains(&limit) {
            return Err(Invalid(format!("limit is {limit}, but a page holds 1 to {PAGE} posts")));
        }
        let decode = |cursor: &str| {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?;
            let (&ring, rank) = bytes.split_first()?;
            let rank: Rank = str::from_utf8(rank).ok()?.parse().ok()?;
            (usize::from(ring) < RINGS && rank.post().is_some()).then_some((ring.into(), rank))
        };
        let foreign = || Invalid("the cursor is not the `next` of an earlier page".into());
        let cursor = cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| decode(cursor).ok_or_else(foreign));
        Ok(Self { centre, limit, cursor: cursor.transpose()?, rings: None, since: None, until: None })
    }
}

/// A page of posts.
#[derive(Debug, Serialize)]
pub struct Results {
    /// Nearest ring first, and newest first within a ring.
    pub events: Vec<Found>,
    /// The cursor of the next page, unless this is the last.
    pub next: Option<String>,
}

/// A post near the point.
#[derive(Debug, Serialize)]
pub struct Found {
    /// The post. Its location is where it was found.
    #[serde(flatten)]
    pub post: Post,
    /// How far it is, to a tenth of a metre.
    pub distance_m: f64,
    /// The outer edge of its ring.
    pub tier_km: f64,
    /// It has only a small place, whose middle stands for it.
    pub approximate: bool,
}

struct Hit {
    ring: usize,
    rank: Rank,
    spot: Location,
}

impl Posts {
    /// The rings of a search that names none.
    pub fn rings(&self) -> &Rings {
        &self.settings.rings_km
    }

    /// A page of the posts around a point.
    pub async fn search(&self, search: &Search) -> Result<Results> {
        let Rings(edges) = search.rings.as_ref().unwrap_or(self.rings());
        let (first, mut before) = search.cursor.clone().map_or((0, None), |(ring, rank)| (ring, Some(rank)));
        let (mut hits, mut occupied, mut next) = (Vec::new(), Vec::new(), None);
        for ring in first..edges.len() {
            // A busy place fills the page from its first ring, and a quiet one is surveyed whole at the second.
            if ring <= first + 1 {
                let radius = edges[if ring == first { ring } else { edges.len() - 1 }] * 1000.0;
                occupied = self.store.cells(cells::areas_within(search.centre, radius)).await?;
            }
            let edges = (if ring == 0 { -1.0 } else { edges[ring - 1] * 1000.0 }, edges[ring] * 1000.0);
            // One more than fits tells whether this is the last page.
            let (found, paused) =
                self.ring(search, edges, &occupied, before.take(), search.limit + 1 - hits.len()).await?;
            hits.extend(found.into_iter().map(|(rank, spot)| Hit { ring, rank, spot }));
            next = hits
                .get(search.limit)
                .map(|_| &hits[search.limit - 1])
                .map(|last| (last.ring, last.rank.clone()))
                .or(paused.map(|rank| (ring, rank)));
            if next.is_some() {
                break;
            }
        }
        let next = next
            .map(|(ring, rank)| BASE64_URL_SAFE_NO_PAD.encode([&[ring as u8], rank.to_string().as_bytes()].concat()));
        hits.truncate(search.limit);

        let keys = hits.iter().filter_map(|hit| hit.rank.post()).collect_vec();
        let posts = if keys.is_empty() { Vec::new() } else { self.store.posts(keys).await? };
        let mut posts: HashMap<_, _> = posts.into_iter().map(|post| (post.key.clone(), post)).collect();
        let found = |hit: Hit| {
            let mut post = posts.remove(&hit.rank.post()?).filter(Post::is_located)?;
            let approximate = post.location.replace(hit.spot).is_none();
            let distance_m = (distance(search.centre, hit.spot) * 10.0).round() / 10.0;
            Some(Found { post, distance_m, tier_km: edges[hit.ring], approximate })
        };
        Ok(Results { events: hits.into_iter().filter_map(found).collect(), next })
    }

    /// The newest `wanted` posts that are beyond the inner edge, and on or within the outer; and where it paused, if it
    /// had to.
    async fn ring(
        &self,
        search: &Search,
        (inner, outer): (f64, f64),
        occupied: &[i64],
        before: Option<Rank>,
        wanted: usize,
    ) -> Result<(Vec<(Rank, Location)>, Option<Rank>)> {
        let cells = occupied.iter().copied().filter(|cell| cells::touches(*cell, search.centre, inner, outer));
        let until = Rank::new(search.until.unwrap_or(Time::MAX), "");
        let mut window = Window {
            cells: cells.collect(),
            from: Rank::new(search.since.unwrap_or(Time::MIN), ""),
            before: before.filter(|before| *before < until).unwrap_or(until),
            limit: 2 * wanted,
        };
        let (mut found, mut examined) = (Vec::new(), 0);
        while !window.cells.is_empty() && found.len() < wanted {
            if examined >= EXAMINED {
                return Ok((found, Some(window.before)));
            }
            let entries = self.store.newest(window.clone()).await?;
            examined += entries.len();
            match entries.last().filter(|_| entries.len() == window.limit) {
                Some((last, _)) => (window.before, window.limit) = (last.clone(), (4 * window.limit).min(ENTRIES)),
                None => window.cells.clear(),
            }
            let inside = |metres| inner < metres && metres <= outer;
            found.extend(entries.into_iter().filter(|(_, spot)| inside(distance(search.centre, *spot))));
        }
        found.truncate(wanted);
        Ok((found, None))
    }
}
