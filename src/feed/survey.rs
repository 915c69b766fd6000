//! Learns how new each of many sources is, where the store can tell that for less than it costs to open them.

use anyhow::Result;
use itertools::Itertools;

use super::{
    flights::Cargo,
    list::{Family, List, Position},
    loader::Loader,
    merge::{Gap, Lane, Run},
    store::{Heads, Top},
};
use crate::model::Key;

/// With over so many sources for each entry that is wanted, most give one entry or none.
const SOURCES_PER_WANTED: usize = 2;
/// The most objects that are loaded on a top's word, for each entry that is wanted.
const OBJECTS_PER_WANTED: usize = 4;

/// The surveys of one merge, each made at most once.
#[derive(Default)]
pub struct Surveys {
    has_tops: bool,
    has_heads: bool,
    /// The most sources that one has taken in.
    pub sources: usize,
    /// Objects that the first page is likely to show.
    pub objects: Vec<Key>,
}

impl Loader {
    /// Makes the next survey that could spare opening what a merge `lacks`, and says whether there was one.
    pub(super) async fn survey(
        &self,
        made: &mut Surveys,
        lanes: &mut [Lane],
        lacks: &[Gap],
        before: Option<&Position>,
        wanted: usize,
    ) -> Result<bool> {
        let is_many = |sources: usize| sources > SOURCES_PER_WANTED * wanted;
        let Some(store) = self.store.heads().filter(|_| is_many(lanes.len())) else { return Ok(false) };
        let can_learn = |lane: &Lane| matches!(lane.list.family, Family::Out | Family::Own) && lane.is_unread();
        let sources = lacks.iter().map(|gap| gap.lane).filter(|&lane| can_learn(&lanes[lane])).collect_vec();
        // The timeline's own list is not worth a survey alone, since its top has no entries.
        let mut shown = sources.iter().map(|&lane| &lanes[lane]).filter(|lane| lane.list.family == Family::Out);

        // Tops are kept beside the journal, so they are out of reach when that is.
        if !made.has_tops && shown.clone().next().is_some() && self.cache.view().is_some() {
            (made.has_tops, made.sources) = (true, sources.len());
            // Any source may have an entry just below a cursor.
            let best = before.map_or(wanted, |_| sources.len());
            made.objects = self.read_tops(store, lanes, sources, best).await?;
            made.objects.truncate(before.map_or(OBJECTS_PER_WANTED * wanted, |_| 0));
            return Ok(true);
        }

        if made.has_heads || !shown.any(|lane| lane.is_vague) {
            return Ok(false);
        }
        let vague = lanes.iter().positions(|lane| lane.is_vague && can_learn(lane)).collect_vec();
        if !is_many(vague.len()) {
            return Ok(false);
        }
        (made.has_heads, made.sources) = (true, made.sources.max(vague.len()));
        self.read_heads(store, lanes, vague).await.map(|()| true)
    }

    /// Gives the objects that the tops name.
    async fn read_tops(
        &self,
        store: &dyn Heads,
        lanes: &mut [Lane],
        which: Vec<usize>,
        best: usize,
    ) -> Result<Vec<Key>> {
        let mut objects = Vec::new();
        let read = async |lanes: &mut [Lane], gaps: &[Gap]| {
            let ticket = self.cache.ticket();
            let Some(tops) = store.tops(lists(lanes, gaps), best).await else { return Ok(()) };
            metrics::counter!("platform_feed_cache_misses_total", "of" => "top").increment(gaps.len() as u64);
            // Only the lanes that this read replaces are kept. What the others know may be older than the ticket.
            let replaced = gaps
                .iter()
                .zip(tops)
                .filter_map(|(gap, top)| learn(&mut lanes[gap.lane], top, &mut objects).then_some(gap.lane));
            let replaced = replaced.collect_vec();
            self.cache.keep_lanes(ticket, replaced.into_iter().map(|lane| &lanes[lane]));
            Ok(())
        };
        self.together(Cargo::Tops, lanes, which.into_iter().map(Gap::unread).collect(), read).await?;
        Ok(objects)
    }

    async fn read_heads(&self, store: &dyn Heads, lanes: &mut [Lane], which: Vec<usize>) -> Result<()> {
        let read = async |lanes: &mut [Lane], gaps: &[Gap]| {
            metrics::counter!("platform_feed_cache_misses_total", "of" => "head").increment(gaps.len() as u64);
            let ticket = self.cache.ticket();
            for (gap, head) in gaps.iter().zip(store.of(lists(lanes, gaps)).await?) {
                (lanes[gap.lane].head, lanes[gap.lane].is_vague) = (head, false);
            }
            self.cache.keep_lanes(ticket, gaps.iter().map(|gap| &lanes[gap.lane]));
            Ok(())
        };
        self.together(Cargo::Heads, lanes, which.into_iter().map(Gap::unread).collect(), read).await
    }
}

fn lists(lanes: &[Lane], gaps: &[Gap]) -> Vec<List> {
    gaps.iter().map(|gap| lanes[gap.lane].list.clone()).collect()
}

/// Says whether the top has replaced what the lane knew.
fn learn(lane: &mut Lane, top: Top, named: &mut Vec<Key>) -> bool {
    match top {
        Top::Below(_) if !lane.is_vague => return false,
        Top::Below(floor) => lane.head = floor,
        Top::Entries { positions, rest, objects } => {
            named.extend(objects);
            if positions.is_empty() {
                (lane.head, lane.is_vague) = (rest, false);
            } else {
                lane.set_run(Run { list: lane.list.fingerprint(), positions: positions.into(), is_top: true, rest });
            }
        }
    }
    true
}
