//! Each source's head: the latest time that any of its events has had.
//!
//! A head's timestamp comes from that time and not from the clock, so the latest wins in whatever order writes arrive,
//! with no lock and no read. It is raised before the event's record is written, and never lowered.

use anyhow::Result;
use bytes::Bytes;
use itertools::Itertools;

use super::cql::Cql;
use crate::{
    feed::store::{Family, List},
    model::{Key, Time},
};

/// Of some entries and their lists, those that each source shows its subscribers.
pub fn by_source<'a, T>(entries: impl Iterator<Item = (&'a List, T)>) -> impl Iterator<Item = (&'a [u8], Vec<T>)> {
    let shown = entries.filter(|(list, _)| list.family == Family::Out);
    shown.map(|(list, entry)| (list.name.as_bytes(), entry)).into_group_map().into_iter()
}

/// The latest time among those of each source.
pub fn among<'a>(entries: impl Iterator<Item = (&'a List, Time)>) -> impl Iterator<Item = (&'a [u8], Time)> {
    by_source(entries).filter_map(|(source, times)| Some((source, times.into_iter().max()?)))
}

/// The head of each source, or `Time::MIN` for one that never had an event.
pub async fn read(cql: &Cql, sources: &[Key]) -> Result<Vec<Time>> {
    type Columns = (Bytes, i64);
    let head = |rows: &[Columns]| Ok(rows.first().map_or(Time::MIN, |(_, newest)| Time::from_micros(*newest)));
    let names = sources.iter().map(|source| source.as_bytes().to_vec()).collect_vec();
    cql.select((&cql.heads, &[]), &names, |row: &Columns| &row.0, head).await
}

/// Up to `limit` sources with their heads, in the order of their tokens, and the token to go on from if there may be more.
/// That one comes again, since several sources may share it.
pub async fn from_token(cql: &Cql, token: i64, limit: usize) -> Result<(Vec<(Bytes, Time)>, Option<i64>)> {
    let rows = cql.rows::<(i64, Bytes, i64)>(&cql.heads_from_token, (token, i32::try_from(limit)?)).await?;
    let next = rows.get(limit - 1).map(|(token, ..)| *token);
    Ok((rows.into_iter().map(|(_, source, newest)| (source, Time::from_micros(newest))).collect(), next))
}

/// Raises each source's head to its time.
pub async fn raise(cql: &Cql, heads: Vec<(&[u8], Time)>) -> Result<()> {
    // Servers may refuse a timestamp in the future, and any time in milliseconds is long past as microseconds.
    // Between equal timestamps the greater bytes win, which in one millisecond are the later time.
    let rows = heads.into_iter().map(|(source, time)| (source, time.micros(), time.micros().div_euclid(1000)));
    cql.write_rows(&cql.put_head, rows.collect()).await
}
