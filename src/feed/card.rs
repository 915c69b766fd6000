//! Events and objects as ready JSON, so that building a page is mostly copying bytes.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    cache::Name,
    list::Family,
    merge::Route,
    record::{self, Record},
    store::Part,
};
use crate::model::{Event, Key, Reference, Roles, Time};

/// Who is reading.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Audience {
    /// The application itself.
    #[default]
    Trusted,
    /// One of its users, who must not learn where else an event went.
    Scoped,
}

/// An event's JSON without its closing brace, or an object's `data`.
pub struct Card {
    json: Box<str>,
    /// Where the fields that only a trusted reader sees begin. They run to the end.
    private: usize,
    holes: SmallVec<Hole, 1>,
    /// An event's time. A card without one is an object, or an event that does not exist.
    time: Option<Time>,
    /// Where an event's kind is, in `json`.
    kind: std::ops::Range<u16>,
    /// Where its list of parents begins.
    parents: u32,
    /// The fingerprints of the lists that the event belongs in.
    lists: SmallVec<u64, 3>,
    /// The newest few sub-events of each kind, newest first.
    pub preview: Box<[Route]>,
}

/// Where an object's data goes in an event's JSON.
pub struct Hole {
    at: u32,
    /// Where the name of its role begins.
    role: u32,
    pub object: Name,
}

impl Card {
    /// The card of an event or object. `kinds` and `preview` describe an event's sub-events.
    pub fn new(record: Option<&Record>, kinds: &[Part], preview: Box<[Route]>) -> Self {
        let plain = |json: &str| Self {
            json: json.into(),
            private: json.len(),
            holes: SmallVec::new(),
            time: None,
            kind: 0..0,
            parents: 0,
            lists: SmallVec::new(),
            preview: Box::default(),
        };
        match record {
            Some(Record::Event(event)) => {
                let Draft { json, private, holes, kind, parents } = Draft::of(event, kinds);
                let shown = record::lists(event).filter(|list| list.family != Family::Dependents);
                let mut lists: SmallVec<_, _> = shown.map(|list| list.fingerprint()).collect();
                lists.sort_unstable();
                let json = str::from_utf8(&json).expect("JSON is text").into();
                Self { json, private, holes, time: event.time, kind, parents, lists, preview }
            }
            Some(Record::Object(object)) => plain(object.data.json()),
            _ => plain("null"),
        }
    }

    /// Whether this is an event that exists.
    pub fn is_event(&self) -> bool {
        self.time.is_some()
    }

    /// An event's kind, as JSON.
    pub fn kind(&self) -> &str {
        &self.json[self.kind.start.into()..self.kind.end.into()]
    }

    /// Its own JSON, which for an object is its data.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// An event's parents.
    pub fn parents(&self) -> Vec<Key> {
        let mut rest = serde_json::Deserializer::from_str(&self.json[self.parents as usize..]);
        Vec::deserialize(&mut rest).expect("an event's card lists its parents there")
    }

    /// The objects that play a role, which is given as JSON: those in `objects`, or if it has none, in `mentions`.
    pub fn filling<'a>(&'a self, role: &str) -> impl Iterator<Item = &'a Key> + use<'a> {
        let mut roles = self.holes.chunk_by(|a, b| a.role == b.role);
        let holes = roles.find(|holes| self.json[holes[0].role as usize..].starts_with(role));
        holes.into_iter().flatten().map(|hole| hole.object.key())
    }

    /// The record is the truth: an entry counts only if the event, as it is now, would have made it.
    pub fn confirms(&self, route: &Route) -> bool {
        self.time == Some(route.position.time) && self.lists.binary_search(&route.list).is_ok()
    }

    /// The objects that [`Card::write`] takes, in its order.
    pub fn objects(&self) -> &[Hole] {
        &self.holes
    }

    /// Appends the event, leaving its braces open.
    pub fn write<'a>(&self, out: &mut String, audience: Audience, objects: &mut impl Iterator<Item = &'a Self>) {
        let mut written = 0;
        for (hole, object) in self.holes.iter().zip(objects) {
            out.push_str(&self.json[written..hole.at as usize]);
            out.push_str(&object.json);
            written = hole.at as usize;
        }
        out.push_str(&self.json[written..if audience == Audience::Trusted { self.json.len() } else { self.private }]);
    }

    /// A byte from each cache line of its fields, for [`warm`](super::merge::warm).
    pub fn fields(&self) -> u8 {
        (self.private ^ self.json.len() ^ self.holes.len() ^ self.lists.len() ^ self.preview.len()) as u8
    }

    /// The length of its own JSON.
    pub fn length(&self) -> usize {
        self.json.len()
    }

    /// The bytes of memory that it holds.
    pub fn weight(&self) -> usize {
        let holes: usize = self.holes.iter().map(|hole| size_of::<Hole>() + hole.object.key().len()).sum();
        let preview: usize = self.preview.iter().map(|route| size_of::<Route>() + route.position.key.len()).sum();
        size_of::<Self>() + self.json.len() + holes + size_of_val(&*self.lists) + preview
    }
}

#[derive(Default)]
struct Draft {
    kind: std::ops::Range<u16>,
    json: Vec<u8>,
    private: usize,
    parents: u32,
    holes: SmallVec<Hole, 1>,
}

impl Draft {
    fn of(event: &Event, kinds: &[Part]) -> Self {
        let mut draft = Self { json: Vec::with_capacity(event.data.json().len() + 512), ..Self::default() };
        draft.value(&[r#"{"key":"#], &event.key);
        let start = draft.field("kind", &event.kind);
        draft.kind = start as u16..draft.json.len() as u16;
        draft.field("time", &event.time);
        draft.field("data", &event.data);
        draft.roles("objects", &event.objects);
        draft.roles("mentions", &event.mentions);
        draft.parents = draft.field("parents", &event.parents) as u32;
        if let Some(location) = &event.location {
            draft.field("location", location);
        }
        let counts: std::collections::BTreeMap<_, _> = kinds.iter().map(|kind| (&kind.name, kind.length)).collect();
        draft.field("subevent_counts", &counts);
        draft.private = draft.json.len();
        draft.field("timelines", &event.timelines);
        draft.field("subscribers", &event.subscribers);
        draft.field("fanout", &event.fanout);
        draft
    }

    /// Gives where the value begins.
    fn field(&mut self, name: &str, value: &impl Serialize) -> usize {
        self.value(&[",\"", name, "\":"], value)
    }

    fn roles(&mut self, name: &str, roles: &Roles) {
        self.push(&[",\"", name, "\":{"]);
        for (index, (role, reference)) in roles.iter().enumerate() {
            let (open, close) = if matches!(reference, Reference::Many(_)) { ("[", "]") } else { ("", "") };
            let role = self.value(&[comma(index)], role) as u32;
            self.push(&[":", open]);
            for (index, key) in reference.keys().iter().enumerate() {
                self.value(&[comma(index), r#"{"key":"#], key);
                let at = self.push(&[r#","data":"#]) as u32;
                self.holes.push(Hole { at, role, object: Name::Object(key.clone()) });
                self.push(&["}"]);
            }
            self.push(&[close]);
        }
        self.push(&["}"]);
    }

    /// Appends `lead` and then `value`, and gives where that begins.
    fn value(&mut self, lead: &[&str], value: &impl Serialize) -> usize {
        let start = self.push(lead);
        serde_json::to_writer(&mut self.json, value).expect("an event is JSON");
        start
    }

    /// Gives where the next piece will begin.
    fn push(&mut self, pieces: &[&str]) -> usize {
        pieces.iter().for_each(|piece| self.json.extend_from_slice(piece.as_bytes()));
        self.json.len()
    }
}

/// What goes before item `index` of a JSON list.
pub fn comma(index: usize) -> &'static str {
    if index == 0 { "" } else { "," }
}
