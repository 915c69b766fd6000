//! Learns how new each of many sources is, where the store can tell that for less than it costs to open them.

use anyhow::Result;
use itertools::Itertools;

use super::{
    flights::Cargo,
    list::Family,
    loader::Loader,
    merge::{Gap, Lane, Run},
    store::Top,
};
use crate::model::Key;

/// With over so many sources for each entry that is wanted, most give one entry or none.
const SOURCES_PER_WANTED: usize = 2;

/// The surveys of one merge, each made at most once.
#[derive(Default)]
pub struct Surveys {
    has_tops: bool,
    has_heads: bool,
    /// The most sources that one has taken in.
    pub sources: usize,
}

impl Loader {
    /// Makes the next survey that could spare opening what a merge `lacks`, and says whether there was one.
    /// The merge is for `wanted` entries, and may need those of its `best` lanes.
    pub(super) async fn survey(
        &self,
        made: &mut Surveys,
        (lanes, lacks): (&mut [Lane], &[Gap]),
        (wanted, best): (usize, usize),
    ) -> Result<bool> {
        let is_many = |sources: usize| sources > SOURCES_PER_WANTED * wanted;
        let Some(store) = self.store.heads().filter(|_| is_many(lanes.len())) else { return Ok(false) };
        let is_closed = |lane: &Lane| lane.list.family == Family::Out && lane.is_unread();
        let closed = lacks.iter().map(|gap| gap.lane).filter(|&lane| is_closed(&lanes[lane])).collect_vec();

        // Tops are kept beside the journal, so they are out of reach when that is.
        if !made.has_tops && !closed.is_empty() && self.cache.view().is_some() {
            (made.has_tops, made.sources) = (true, closed.len());
            let read = async |lanes: &mut [Lane], gaps: &[Gap]| {
                let ticket = self.cache.ticket();
                if let Some(tops) = store.tops(names(lanes, gaps), best).await {
                    metrics::counter!("platform_feed_cache_misses_total", "of" => "top").increment(gaps.len() as u64);
                    // What a lane knew before may be older than the ticket, so that is not kept.
                    let learned =
                        gaps.iter().zip(tops).filter_map(|(gap, top)| learn(&mut lanes[gap.lane], top).then_some(gap));
                    let learned = learned.collect_vec();
                    self.cache.keep_lanes(ticket, learned.iter().map(|gap| &lanes[gap.lane]));
                }
                Ok(())
            };
            self.together(Cargo::Tops, lanes, closed.into_iter().map(Gap::unread).collect(), read).await?;
            return Ok(true);
        }

        let vague = lanes.iter().positions(|lane| lane.is_vague && is_closed(lane)).map(Gap::unread).collect_vec();
        if made.has_heads || !is_many(vague.len()) || !closed.iter().any(|&lane| lanes[lane].is_vague) {
            return Ok(false);
        }
        (made.has_heads, made.sources) = (true, made.sources.max(vague.len()));
        let read = async |lanes: &mut [Lane], gaps: &[Gap]| {
            metrics::counter!("platform_feed_cache_misses_total", "of" => "head").increment(gaps.len() as u64);
            let ticket = self.cache.ticket();
            for (gap, head) in gaps.iter().zip(store.of(names(lanes, gaps)).await?) {
                (lanes[gap.lane].head, lanes[gap.lane].is_vague) = (head, false);
            }
            self.cache.keep_lanes(ticket, gaps.iter().map(|gap| &lanes[gap.lane]));
            Ok(())
        };
        self.together(Cargo::Heads, lanes, vague, read).await.map(|()| true)
    }
}

fn names(lanes: &[Lane], gaps: &[Gap]) -> Vec<Key> {
    gaps.iter().map(|gap| lanes[gap.lane].list.name.clone()).collect()
}

/// Says whether the top has replaced what the lane knew.
fn learn(lane: &mut Lane, top: Top) -> bool {
    match top {
        Top::Below(_) if !lane.is_vague => return false,
        Top::Below(floor) => lane.head = floor,
        Top::Entries { positions, rest } if positions.is_empty() => (lane.head, lane.is_vague) = (rest, false),
        Top::Entries { positions, rest } => {
            lane.set_run(Run { list: lane.list.fingerprint(), positions: positions.into(), is_top: true, rest });
        }
    }
    true
}
