//! How one source's top is spelled in Redis: its entries, newest first, and then its bound, with 0xFF between them.
//!
//! A bound is a time. An entry is a time, its event's key, and 0xFE before the key of each of the event's objects.
//! Neither byte is ever in UTF-8. A time has a fixed number of digits, so that `tops.lua` can compare it exactly.

use anyhow::{Context, Result};
use itertools::Itertools;

use super::records::Placed;
use crate::{
    feed::store::{Family, Position, Record, Top},
    model::{Key, Time},
};

const DIGITS: usize = 20;
const PARTING: u8 = 0xFF;
const OBJECT: u8 = 0xFE;
/// An entry names its objects only if their keys are no longer than this in all.
const OBJECT_BYTES: usize = 100;

pub fn bound(time: Time) -> Vec<u8> {
    digits(time).into_bytes()
}

/// What an entry adds to its top. A private one gives only its time, so its removal need not be noted.
pub fn item(Placed { list, entry, .. }: &Placed, record: &Record) -> Vec<u8> {
    let position = &entry.position;
    if list.family == Family::Own {
        return bound(position.time);
    }
    let mut item = (digits(position.time) + &position.key).into_bytes();
    if let Record::Event(event) = record {
        let objects = || event.objects.objects().chain(event.mentions.objects());
        if objects().take(OBJECT_BYTES + 1).map(|key| key.len()).sum::<usize>() <= OBJECT_BYTES {
            item.extend(objects().flat_map(|key| [OBJECT].into_iter().chain(key.bytes())));
        }
    }
    item
}

fn digits(time: Time) -> String {
    format!("{:0DIGITS$}", time.micros().abs_diff(i64::MIN))
}

/// The time that `text` starts with.
pub fn time(text: &[u8]) -> Result<Time> {
    let digits = text.get(..DIGITS).context("a top in Redis is malformed")?;
    Ok(Time::from_micros(i64::MIN.wrapping_add_unsigned(str::from_utf8(digits)?.parse()?)))
}

/// A top, with the objects of its entries from the time `since` on.
pub fn parse(text: &[u8], since: Time) -> Result<Top> {
    let mut items = text.split(|byte| *byte == PARTING);
    let rest = time(items.next_back().unwrap_or_default())?;
    let (mut positions, mut objects) = (Vec::new(), Vec::new());
    for item in items {
        let time = time(item)?;
        // Others of that time may have been dropped, and any of them could come first.
        if time == rest {
            break;
        }
        let mut keys =
            item[DIGITS..].split(|byte| *byte == OBJECT).map(|key| anyhow::Ok(Key::new(str::from_utf8(key)?)?));
        positions.extend(keys.next().transpose()?.map(|key| Position { time, key }));
        if time >= since {
            keys.process_results(|keys| objects.extend(keys))?;
        }
    }
    // Lua leaves those of one time in no order, and an event comes twice if it was written again with other objects.
    positions.sort_unstable_by(|a, b| b.cmp(a));
    positions.dedup();
    Ok(Top::Entries { positions, rest, objects })
}

/// The top of a timeline's own list. What it has `shown` its subscribers need not be on it, so that only bounds it.
pub fn of_both(shown: Top, private: Top) -> Top {
    let head = |top: &Top| match top {
        Top::Entries { positions, rest, .. } => positions.first().map_or(*rest, |newest| newest.time),
        Top::Below(floor) => *floor,
    };
    let rest = head(&shown).max(head(&private));
    match std::cmp::max_by_key(shown, private, head) {
        Top::Entries { objects, .. } => Top::Entries { positions: Vec::new(), rest, objects },
        below => below,
    }
}
