//! A field that one format has as an object, and that another may use for anything.

use std::{fmt, marker::PhantomData};

use serde::de::{
    Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer,
};

/// It is parsed in the scan of its record, but a value of another kind is a fault only if it is asked for.
#[derive(Default)]
pub enum Object<T> {
    #[default]
    Absent,
    Read(T),
    Other,
}

impl<T> Object<T> {
    /// `name` is what a fault calls it.
    pub fn get(&self, name: &str) -> anyhow::Result<Option<&T>> {
        match self {
            Self::Absent => Ok(None),
            Self::Read(object) => Ok(Some(object)),
            Self::Other => anyhow::bail!("`{name}` is not an object"),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue(PhantomData))
    }
}

struct AnyValue<T>(PhantomData<T>);

/// Takes each of these kinds for [`Object::Other`].
macro_rules! others {
    ($($visit:ident($kind:ty)),*) => {
        $(fn $visit<E: Error>(self, _: $kind) -> Result<Self::Value, E> {
            Ok(Object::Other)
        })*
    };
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for AnyValue<T> {
    type Value = Object<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(Object::Absent)
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(members)).map(Object::Read)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| Object::Other)
    }

    others!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));
}
