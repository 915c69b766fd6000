//! The timelines that are being watched, by the lists that feed them.

use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::{Message, Update, mailbox::Mailbox};
use crate::{
    feed::{
        list::{Entry, Family, List},
        store::Bookmark,
    },
    model::{Key, Time},
};

/// Stands for a watched timeline. It is never used again.
pub type Id = u64;

#[derive(Default)]
pub struct Index {
    ids: HashMap<Key, Id>,
    timelines: HashMap<Id, Watched>,
    /// For each source, who follows it and from when.
    followers: HashMap<Key, Vec<(Id, Time)>>,
    last: Id,
}

#[derive(Default)]
struct Watched {
    /// `None` until a stream has brought them.
    sources: Option<Vec<Key>>,
    mailboxes: Vec<Weak<Mailbox>>,
    /// Held by each stream that is reading the subscriptions, and replaced when they change.
    ticket: Arc<()>,
}

impl Index {
    /// For one timeline alone.
    pub fn of(timeline: &Key, sources: &[Entry]) -> Self {
        let mut index = Self::default();
        let ticket = index.announce(timeline);
        index.admit(timeline, &ticket, sources, &Arc::default());
        index
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub fn id(&self, timeline: &Key) -> Option<Id> {
        self.ids.get(timeline).copied()
    }

    /// A stream is about to read the subscriptions of `timeline`.
    pub fn announce(&mut self, timeline: &Key) -> Arc<()> {
        self.last += 1;
        let id = *self.ids.entry(timeline.clone()).or_insert(self.last);
        self.timelines.entry(id).or_default().ticket.clone()
    }

    /// Adds the stream, unless the index needs the `sources` that it read and they may have changed since.
    pub fn admit(&mut self, timeline: &Key, ticket: &Arc<()>, sources: &[Entry], mailbox: &Arc<Mailbox>) -> bool {
        let Some((id, watched)) = self.id(timeline).and_then(|id| Some((id, self.timelines.get_mut(&id)?))) else {
            return false;
        };
        if watched.sources.is_none() {
            if !Arc::ptr_eq(ticket, &watched.ticket) {
                return false;
            }
            for Entry { position, since } in sources {
                self.followers.entry(position.key.clone()).or_default().push((id, since.unwrap_or(Time::MIN)));
            }
            watched.sources = Some(sources.iter().map(|entry| entry.position.key.clone()).collect());
        }
        watched.mailboxes.push(Arc::downgrade(mailbox));
        true
    }

    /// A timeline now follows `source` from `since`, or does not follow it.
    pub fn follow(&mut self, id: Id, source: &Key, since: Option<Time>) {
        let Some(watched) = self.timelines.get_mut(&id) else { return };
        watched.ticket = Arc::default();
        let Some(sources) = &mut watched.sources else { return };
        sources.retain(|other| other != source);
        retain(&mut self.followers, source, |other| other != id);
        if let Some(since) = since {
            sources.push(source.clone());
            self.followers.entry(source.clone()).or_default().push((id, since));
        }
    }

    /// The timelines that show an entry of `list` that is from `time`.
    pub fn showing(&self, list: &List, time: Time) -> impl Iterator<Item = Id> {
        let own = (list.family == Family::Own).then(|| self.id(&list.name)).flatten();
        let followers = (list.family == Family::Out).then(|| self.followers.get(&list.name)).flatten();
        own.into_iter()
            .chain(followers.into_iter().flatten().filter(move |(_, since)| *since <= time).map(|(id, _)| *id))
    }

    pub fn deliver(&mut self, id: Id, messages: &[Arc<Message>], position: Bookmark) {
        let Some(watched) = self.timelines.get_mut(&id) else { return };
        watched.mailboxes.retain(|mailbox| {
            mailbox.upgrade().is_some_and(|mailbox| mailbox.put(Update { messages: messages.into(), position }))
        });
    }

    /// Empties it, and gives the streams that it had.
    pub fn drain(&mut self) -> impl Iterator<Item = Arc<Mailbox>> {
        let old = std::mem::replace(self, Self { last: self.last, ..Self::default() });
        old.timelines.into_values().flat_map(|watched| watched.mailboxes).filter_map(|mailbox| mailbox.upgrade())
    }

    /// Drops the timelines that nobody watches any more, and counts the streams.
    pub fn sweep(&mut self) -> usize {
        let (before, mut streams, mut left) = (self.timelines.len(), 0, foldhash::HashSet::default());
        self.timelines.retain(|_, watched| {
            watched.mailboxes.retain(|mailbox| mailbox.strong_count() > 0);
            streams += watched.mailboxes.len();
            let wanted = !watched.mailboxes.is_empty() || Arc::strong_count(&watched.ticket) > 1;
            left.extend(watched.sources.take_if(|_| !wanted).into_iter().flatten());
            wanted
        });
        if self.timelines.len() < before {
            self.ids.retain(|_, id| self.timelines.contains_key(id));
            left.iter().for_each(|source| retain(&mut self.followers, source, |id| self.timelines.contains_key(&id)));
        }
        streams
    }
}

fn retain(followers: &mut HashMap<Key, Vec<(Id, Time)>>, source: &Key, keep: impl Fn(Id) -> bool) {
    let Some(theirs) = followers.get_mut(source) else { return };
    theirs.retain(|(id, _)| keep(*id));
    if theirs.is_empty() {
        followers.remove(source);
    }
}
