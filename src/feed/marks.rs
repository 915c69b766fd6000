//! How much of a timeline its reader has not seen, and has not read.

use serde::Serialize;

use super::{
    Error, Feed, Filter, Record,
    record::Subject,
    walk::{Source, Walk},
};
use crate::model::{Key, Mark, Position, limits::UNREAD};

/// A timeline's marks, and the events that are newer.
#[derive(Debug, Clone, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Marks {
    /// The newest position that is marked as seen.
    #[schema(required)]
    pub seen: Option<Position>,
    /// The newest position that is marked as read.
    #[schema(required)]
    pub read: Option<Position>,
    /// Events that are newer than `seen`.
    pub unseen: usize,
    /// Events that are newer than `read`.
    pub unread: usize,
    /// Counting stopped at its limit, so `unread` is at least this, and so is `unseen` if they are equal.
    pub capped: bool,
}

impl Feed {
    /// The marks of a timeline, with its counts of one `kind` or of all.
    pub async fn marks(&self, timeline: &Key, kind: Option<Key>) -> Result<Marks, Error> {
        let (seen, read) = match self.records(vec![Subject::Timeline(timeline.clone())]).await?.pop().flatten() {
            Some(Record::Mark(Mark { seen, read, .. })) => (seen, read),
            _ => (None, None),
        };
        let unread = Filter { kind, since: read.clone() };
        let ((unread, _), whole) =
            Walk::new(&self.0.loader, Source::Timeline(timeline), &unread, None).take(UNREAD).await?;
        let unseen = unread.partition_point(|position| Some(position) > seen.as_ref());
        Ok(Marks { seen, read, unseen, unread: unread.len(), capped: !whole })
    }
}
