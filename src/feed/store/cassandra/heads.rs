//! Each source's head: the latest time that any of its events has had.
//!
//! A head's timestamp comes from that time and not from the clock, so the latest wins in whatever order writes arrive,
//! with no lock and no read. It is raised before the event's record is written, and never lowered.
//!
//! Most of a timeline's own events are also shown to its subscribers, so its head as a source stands for those too.
//! Only its private ones, which are not, need a second head.

use std::borrow::Cow;

use anyhow::Result;
use bytes::Bytes;
use itertools::Itertools;

use super::cql::Cql;
use crate::{
    feed::store::{Family, List, Record},
    model::Time,
};

/// What a head, and the top that goes with it, is filed under.
pub type Name<'a> = Cow<'a, [u8]>;

/// Ends the name of a private head. It is never in UTF-8.
const PRIVATE: u8 = 0xFE;

/// The head that an entry in `list` raises, if it raises any.
pub fn raised_by<'a>(list: &'a List, record: &Record) -> Option<Name<'a>> {
    match (list.family, record) {
        (Family::Out, _) => Some(shown(list)),
        (Family::Own, Record::Event(event)) if !event.fanout => Some(private(list)),
        _ => None,
    }
}

pub fn shown(list: &List) -> Name<'_> {
    list.name.as_bytes().into()
}

fn private(list: &List) -> Name<'_> {
    [list.name.as_bytes(), &[PRIVATE]].concat().into()
}

/// The heads that bound `lists`: one for each, and then a second for each timeline's own.
pub fn names(lists: &[List]) -> Vec<Name<'_>> {
    lists.iter().map(shown).chain(lists.iter().filter(|list| list.family == Family::Own).map(private)).collect()
}

/// Of what was `found` under those names, one for each list. `both` makes one of two.
pub fn of_each<T>(lists: &[List], mut found: Vec<T>, both: fn(T, T) -> T) -> Vec<T> {
    let mut second = found.split_off(lists.len()).into_iter();
    let one = |(list, first): (&List, T)| match (list.family == Family::Own).then(|| second.next()).flatten() {
        Some(second) => both(first, second),
        None => first,
    };
    lists.iter().zip(found).map(one).collect()
}

/// The head of each list, or `Time::MIN` for one that never had an event.
pub async fn read(cql: &Cql, lists: &[List]) -> Result<Vec<Time>> {
    type Columns = (Bytes, i64);
    let head = |rows: &[Columns]| Ok(rows.first().map_or(Time::MIN, |(_, newest)| Time::from_micros(*newest)));
    let names = names(lists).into_iter().map(Cow::into_owned).collect_vec();
    Ok(of_each(lists, cql.select((&cql.heads, &[]), &names, |row: &Columns| &row.0, head).await?, Time::max))
}

/// Up to `limit` names with their heads, in the order of their tokens, and the token to go on from if there may be more.
/// That one comes again, since several names may share it.
pub async fn from_token(cql: &Cql, token: i64, limit: usize) -> Result<(Vec<(Bytes, Time)>, Option<i64>)> {
    let rows = cql.rows::<(i64, Bytes, i64)>(&cql.heads_from_token, (token, i32::try_from(limit)?)).await?;
    let next = rows.get(limit - 1).map(|(token, ..)| *token);
    Ok((rows.into_iter().map(|(_, source, newest)| (source, Time::from_micros(newest))).collect(), next))
}

/// Raises each head to its time.
pub async fn raise(cql: &Cql, heads: &[(Name<'_>, Time)]) -> Result<()> {
    // Servers may refuse a timestamp in the future, and any time in milliseconds is long past as microseconds.
    // Between equal timestamps the greater bytes win, which in one millisecond are the later time.
    let rows = heads.iter().map(|(name, time)| (&name[..], time.micros(), time.micros().div_euclid(1000)));
    cql.write_rows(&cql.put_head, rows.collect()).await
}
