//! The names on an event. Too many are refused as they are read, since a key takes six times the memory of its text.

use std::{collections::BTreeMap, fmt, ops::Deref};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

use super::{Invalid, Key, limits::NAMES};

/// At most 5,000 names, in the order given.
#[derive(Debug, Clone, Default, PartialEq, Serialize, ToSchema)]
pub struct Keys(Vec<Key>);

impl Keys {
    /// These names without `key`.
    pub fn without(&self, key: &Key) -> Self {
        Self(self.0.iter().filter(|other| *other != key).cloned().collect())
    }
}

impl TryFrom<Vec<Key>> for Keys {
    type Error = Invalid;

    fn try_from(keys: Vec<Key>) -> Result<Self, Invalid> {
        within_limit(keys.len()).map(|()| Self(keys))
    }
}

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(List).map(Self)
    }
}

struct List;

impl<'de> de::Visitor<'de> for List {
    type Value = Vec<Key>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of names")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Vec<Key>, A::Error> {
        let mut keys = Vec::new();
        while let Some(key) = items.next_element()? {
            keys.push(key);
            within_limit(keys.len()).map_err(de::Error::custom)?;
        }
        Ok(keys)
    }
}

impl From<Key> for Keys {
    fn from(key: Key) -> Self {
        Self(vec![key])
    }
}

impl Deref for Keys {
    type Target = [Key];

    fn deref(&self) -> &[Key] {
        &self.0
    }
}

/// Objects by the role that they play, such as `author`. At most 5,000 in all.
#[derive(Debug, Clone, Default, PartialEq, ToSchema)]
#[schema(value_type = BTreeMap<Key, Reference>)]
pub struct Roles(Vec<(Key, Reference)>);

impl Roles {
    /// A map's smallest node would take more memory than all the rest of a small event.
    fn sorted(roles: BTreeMap<Key, Reference>) -> Self {
        let mut sorted = Vec::with_capacity(roles.len());
        sorted.extend(roles);
        Self(sorted)
    }

    /// Each role with what fills it.
    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Reference)> {
        self.0.iter().map(|(role, reference)| (role, reference))
    }

    /// The key of every object. One may come twice.
    pub fn objects(&self) -> impl Iterator<Item = &Key> {
        self.0.iter().flat_map(|(_, reference)| reference.keys())
    }

    /// Whether there is no role.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl TryFrom<BTreeMap<Key, Reference>> for Roles {
    type Error = Invalid;

    fn try_from(roles: BTreeMap<Key, Reference>) -> Result<Self, Invalid> {
        within_limit(roles.values().map(Reference::weight).sum()).map(|()| Self::sorted(roles))
    }
}

impl Serialize for Roles {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Roles {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Table;

        impl<'de> de::Visitor<'de> for Table {
            type Value = Roles;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object of roles")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Roles, A::Error> {
                let (mut roles, mut names) = (BTreeMap::new(), 0);
                while let Some((role, reference)) = entries.next_entry::<Key, Reference>()? {
                    names += reference.weight();
                    within_limit(names).map_err(de::Error::custom)?;
                    roles.insert(role, reference);
                }
                Ok(Roles::sorted(roles))
            }
        }

        deserializer.deserialize_map(Table)
    }
}

fn within_limit(names: usize) -> Result<(), Invalid> {
    if names > NAMES {
        return Err(Invalid(format!("the names are over the limit of {NAMES} on an event")));
    }
    Ok(())
}

/// The key of one object, or a list of keys.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Reference {
    /// Read back as one `{"key", "data"}`.
    One(Key),
    /// Read back as a list of them.
    Many(Vec<Key>),
}

impl Reference {
    /// What it counts for against the limit.
    fn weight(&self) -> usize {
        self.keys().len().max(1)
    }

    /// The keys, in either form.
    pub fn keys(&self) -> &[Key] {
        match self {
            Self::One(key) => std::slice::from_ref(key),
            Self::Many(keys) => keys,
        }
    }
}

// An untagged derive would hide why a key was refused.
impl<'de> Deserialize<'de> for Reference {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;

        impl<'de> de::Visitor<'de> for OneOrMany {
            type Value = Reference;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object's key as a string, or a list of them")
            }

            fn visit_str<E: de::Error>(self, key: &str) -> Result<Reference, E> {
                Key::new(key).map(Reference::One).map_err(E::custom)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, keys: A) -> Result<Reference, A::Error> {
                List.visit_seq(keys).map(Reference::Many)
            }
        }

        deserializer.deserialize_any(OneOrMany)
    }
}
