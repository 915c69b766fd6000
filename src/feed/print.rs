//! Events as a reader sees them: with their objects and newest sub-events filled in.

use std::ops::{Deref, Range};

use anyhow::Result;
use itertools::Itertools;

use super::{
    cache::Name,
    card::{Audience, Card, Hole, comma},
    supply::{Objects, Supply},
};
use crate::model::limits::PAGE_BYTES;

/// The cards that [`print`] takes: each event and its objects, then each of its previews and, if that holds, its objects.
pub async fn gather<S: Supply>(supply: &S, events: &[S::Card], at_hand: Option<&Objects<S>>) -> Result<Vec<S::Card>> {
    let previews = events.iter().flat_map(|event| &event.preview).map(|route| Name::Event(route.position.key.clone()));
    let previews = supply.cards(&previews.collect_vec()).await?;
    let (mut previews, mut shown) = (previews.iter(), Vec::with_capacity(events.len() + previews.len()));
    for event in events {
        shown.push((event, event.objects()));
        for (route, card) in event.preview.iter().zip(previews.by_ref()) {
            shown.push((card, if card.confirms(route) { card.objects() } else { &[] }));
        }
    }
    let at_hand = |hole: &Hole| at_hand?.get(&hole.object);
    let lacking = shown.iter().flat_map(|(_, objects)| *objects).filter(|hole| at_hand(hole).is_none());
    let mut objects = supply.cards(&lacking.map(|hole| hole.object.clone()).collect_vec()).await?.into_iter();
    let mut cards = Vec::with_capacity(shown.len() + objects.len());
    for (card, wanted) in shown {
        cards.push(card.clone());
        cards.extend(wanted.iter().filter_map(|hole| at_hand(hole).cloned().or_else(|| objects.next())));
    }
    Ok(cards)
}

/// Appends events after the `count` that `out` has, until it is too long. Returns where it put each.
pub fn print(
    out: &mut String,
    count: usize,
    cards: &[impl Deref<Target = Card>],
    audience: Audience,
) -> Vec<Range<usize>> {
    out.reserve(cards.iter().map(|card| card.length() + 16).sum::<usize>().min(PAGE_BYTES) + 192);
    let (mut written, mut cards) = (Vec::with_capacity(cards.len()), cards.iter().map(|card| &**card));
    while out.len() < PAGE_BYTES
        && let Some(event) = cards.next()
    {
        out.push_str(comma(count + written.len()));
        let start = out.len();
        event.write(out, audience, &mut cards);
        out.push_str(r#","subevents":["#);
        let mut shown = 0;
        for route in &event.preview {
            if let Some(subevent) = cards.next().filter(|card| card.confirms(route)) {
                out.push_str(comma(shown));
                subevent.write(out, audience, &mut cards);
                out.push('}');
                shown += 1;
            }
        }
        out.push_str("]}");
        written.push(start..out.len());
    }
    written
}

/// The events alone, with commas between them.
pub fn printed(cards: &[impl Deref<Target = Card>], audience: Audience) -> String {
    let mut out = String::new();
    print(&mut out, 0, cards, audience);
    out
}
