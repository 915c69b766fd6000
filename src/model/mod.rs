//! Events, objects and the operations that change them.
//!
//! Every limit is checked while a value is built or deserialized, so code that holds one of these types never checks
//! it again.

mod data;
mod event;
mod key;
pub mod limits;
mod lines;
mod location;
mod names;
mod operation;
mod position;
mod text;
mod time;

pub use data::Data;
pub use event::{Event, Object};
pub use key::Key;
pub use lines::{Line, Lines};
pub use location::Location;
pub use names::{Keys, Reference, Roles};
pub use operation::{Delete, Erase, Mark, Operation, Subscription, Unsubscribe};
pub use position::Position;
pub use text::Text;
pub use time::Time;

/// A value that the model cannot hold. The message names the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Parses one JSON value. An error names the field that it is in.
pub fn parse<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T, Invalid> {
    serde_json::from_slice(json).map_err(|error| {
        // Tracking the path costs as much as parsing, so only a failure pays for it.
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
        let message = error.to_string().replace(" at line 1 column ", " at column ");
        match tracked {
            Err(tracked) if error.is_data() && tracked.path().iter().len() > 0 => {
                Invalid(format!("{}: {message}", tracked.path()))
            }
            _ => Invalid(message),
        }
    })
}

/// Serializes one of the platform's own types. Their maps have text keys, so this cannot fail.
pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the platform's types are JSON")
}
