//! Folds the newest events of a timeline into groups: "A, B and 13 others liked your post".
//!
//! Nothing is stored, so a group is right on the next read after any write.

use std::{collections::BTreeMap, str::FromStr};

use anyhow::Result;
use foldhash::HashMap;
use itertools::Itertools;
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::Serialize;
use serde_json::{Value, to_value, value::RawValue};

use super::{
    Error, Feed, Marks, Paging,
    cache::Name,
    card::Card,
    loader::Loader,
    print::{gather, printed},
    walk::{Source, Stretch, Walk},
};
use crate::model::{
    Invalid, Key, Position, Time,
    limits::{PAGE_BYTES, WINDOW},
    to_json,
};

/// What a group shows of its events and of its actors.
const EVENTS: usize = 3;
const ACTORS: usize = 20;
/// Where the actor is looked for when the caller names no role.
const ACTOR_ROLES: [&str; 3] = [r#""actor""#, r#""user""#, r#""author""#];

/// How to fold a timeline. It holds roles as JSON, as cards do.
#[derive(Debug, Clone)]
pub struct Grouping {
    by: Vec<(String, Field)>,
    actor: Option<String>,
    zone: TimeZone,
    window: usize,
}

#[derive(Debug, Clone, PartialEq)]
enum Field {
    Kind,
    Parent,
    Day,
    Role(String),
}

impl FromStr for Field {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        match (name, name.strip_prefix("objects.")) {
            ("kind", _) => Ok(Self::Kind),
            ("parent", _) => Ok(Self::Parent),
            ("day", _) => Ok(Self::Day),
            (_, Some(role)) => Ok(Self::Role(to_json(&Key::new(role)?))),
            _ => Err(Invalid(format!("by: {name:?} is not one of kind, parent, day and objects.ROLE"))),
        }
    }
}

impl Grouping {
    /// `by` lists fields with commas. `actor` is a role, and `zone` is where days begin.
    pub fn new(
        by: Option<&str>,
        actor: Option<Key>,
        zone: Option<&str>,
        window: Option<usize>,
    ) -> Result<Self, Invalid> {
        let by = by.unwrap_or("kind,parent,day").split(',').map(|name| Ok((name.into(), name.parse()?)));
        let (by, window): (Vec<_>, _) = (by.collect::<Result<_, Invalid>>()?, window.unwrap_or(1_000));
        if by.len() > 8 || !(1..=WINDOW).contains(&window) {
            return Err(Invalid(format!("groups take up to 8 fields, and a window of 1 to {WINDOW} events")));
        }
        let unknown = |_| Invalid("tz is not a time zone's name, such as Europe/Berlin".into());
        let actor = actor.as_ref().map(to_json);
        Ok(Self { by, actor, zone: zone.map_or(Ok(TimeZone::UTC), TimeZone::get).map_err(unknown)?, window })
    }

    fn day(&self, time: Time) -> Option<Date> {
        Timestamp::from_microsecond(time.micros()).ok().map(|time| self.zone.to_datetime(time).date())
    }

    fn shared<'a>(&self, field: &Field, time: Time, event: &'a Card) -> Shared<'a> {
        match field {
            Field::Kind => Shared::Json(event.kind()),
            Field::Parent => Shared::Keys(event.parents().into_iter().sorted().collect()),
            Field::Day => Shared::Day(self.day(time)),
            Field::Role(role) => Shared::Keys(event.filling(role).cloned().sorted().collect()),
        }
    }

    fn actors<'a>(&self, event: &'a Card) -> impl Iterator<Item = &'a Key> + use<'a> {
        let usual = || ACTOR_ROLES.into_iter().find(|role| event.filling(role).next().is_some());
        event.filling(self.actor.as_deref().or_else(usual).unwrap_or(ACTOR_ROLES[0]))
    }
}

/// What the events of a group have in one field.
#[derive(PartialEq, Eq, Hash)]
enum Shared<'a> {
    Json(&'a str),
    Day(Option<Date>),
    Keys(Vec<Key>),
}

impl Shared<'_> {
    fn to_value(&self) -> serde_json::Result<Value> {
        match self {
            Self::Json(json) => serde_json::from_str(json),
            Self::Day(day) => to_value(day),
            Self::Keys(keys) if keys.len() > 1 => to_value(keys),
            Self::Keys(keys) => to_value(keys.first()),
        }
    }
}

/// A page of groups, in the order of their newest events.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Groups {
    /// The page.
    pub groups: Vec<Group>,
    /// The cursor of the next page, unless this is the last of the window.
    #[schema(required)]
    pub next: Option<Position>,
    /// The position of the newest event, for marking.
    #[schema(required)]
    pub newest: Option<Position>,
    /// What was looked at.
    pub window: Window,
    /// The timeline's marks.
    pub marks: Marks,
}

/// The newest events of a timeline, which are all that groups are made of.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Window {
    /// How many.
    pub events: usize,
    /// The time of the oldest.
    #[schema(required)]
    pub from: Option<Time>,
    /// The timeline has nothing older.
    pub complete: bool,
}

/// The events that agree in every field.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Group {
    /// The value of each field.
    #[schema(value_type = Object)]
    pub by: BTreeMap<String, Value>,
    /// How many events it has in the window.
    pub count: usize,
    /// It may have more, which are older than the window.
    pub partial: bool,
    /// How many of its events are unseen.
    pub unseen: usize,
    /// How many are unread.
    pub unread: usize,
    /// How many distinct actors it has.
    pub actor_count: usize,
    /// The latest 20 of them.
    pub actors: Vec<Actor>,
    /// Its newest 3 events.
    #[schema(value_type = Vec<Object>)]
    pub events: Box<RawValue>,
}

/// An object, filled in.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Actor {
    /// Its key.
    pub key: Key,
    /// Null when the object does not exist.
    #[schema(value_type = Option<Object>, required)]
    pub data: Box<RawValue>,
}

impl Feed {
    /// A page of a timeline's groups.
    pub async fn groups(&self, timeline: &Key, grouping: &Grouping, paging: Paging) -> Result<Groups, Error> {
        let (loader, filter) = (&self.0.loader, &paging.filter);
        let window = |cursor| async move {
            let window = Walk::new(loader, Source::Timeline(timeline), filter, cursor).take(grouping.window);
            let ((positions, cards), complete) = window.await?;
            let newest = positions.first().map(|newest| newest.time);
            Ok((((positions, cards), complete), newest))
        };
        let (events, complete) = loader.horizon.settled(window).await?;
        let marks = self.marks(timeline, paging.filter.kind.clone()).await?;
        Ok(self.fold(events, complete, grouping, paging, marks).await?)
    }

    async fn fold(
        &self,
        (positions, cards): Stretch<Loader>,
        complete: bool,
        grouping: &Grouping,
        paging: Paging,
        marks: Marks,
    ) -> Result<Groups> {
        let loader = &self.0.loader;
        let (newest, from) = (positions.first().cloned(), positions.last().map(|oldest| oldest.time));
        let window = Window { events: positions.len(), from, complete };
        let mut folded = HashMap::<Vec<Shared>, Vec<_>>::default();
        for (position, card) in positions.iter().zip(&cards) {
            let values = grouping.by.iter().map(|(_, field)| grouping.shared(field, position.time, card)).collect();
            folded.entry(values).or_default().push((position, card));
        }
        let wanted =
            folded.into_iter().filter(|(_, members)| paging.cursor.as_ref().is_none_or(|cursor| members[0].0 < cursor));
        let (mut groups, mut bytes, mut last, mut next) = (Vec::new(), 0, None, None);
        for (values, members) in wanted.sorted_by(|a, b| b.1[0].0.cmp(a.1[0].0)) {
            if groups.len() == paging.limit || bytes > PAGE_BYTES {
                next = last;
                break;
            }
            let shown = members.iter().take(EVENTS).map(|&(_, card)| card.clone()).collect_vec();
            let events = printed(&gather(loader, &shown, None).await?, paging.audience);
            let actors = members.iter().flat_map(|(_, card)| grouping.actors(card)).unique().collect_vec();
            let names = actors.iter().take(ACTORS).map(|&key| Name::Object(key.clone())).collect_vec();
            let objects = loader.cards(&names).await?;
            bytes += events.len() + objects.iter().map(|object| object.length()).sum::<usize>();
            let filled = names.iter().zip(objects).map(|(name, object)| {
                anyhow::Ok(Actor { key: name.key().clone(), data: RawValue::from_string(object.json().into())? })
            });
            let newer =
                |mark: &Option<Position>| members.partition_point(|&(position, _)| Some(position) > mark.as_ref());
            // A day that began inside the window is all there.
            let whole_day = grouping.by.iter().any(|(_, field)| *field == Field::Day)
                && from.is_some_and(|from| grouping.day(from) != grouping.day(members[0].0.time));
            let by =
                grouping.by.iter().zip(&values).map(|((name, _), value)| anyhow::Ok((name.clone(), value.to_value()?)));
            groups.push(Group {
                by: by.try_collect()?,
                count: members.len(),
                partial: !complete && !whole_day,
                unseen: newer(&marks.seen),
                unread: newer(&marks.read),
                actor_count: actors.len(),
                actors: filled.try_collect()?,
                events: RawValue::from_string(format!("[{events}]"))?,
            });
            last = Some(members[0].0.clone());
        }
        Ok(Groups { groups, next, newest, window, marks })
    }
}
