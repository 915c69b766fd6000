//! The name of an event, object, timeline, kind or role.

use std::{fmt, ops::Deref, str::FromStr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Invalid, limits::KEY_BYTES};

/// Any Unicode text of 1 to 512 bytes. Keys are compared byte by byte.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "SmolStr")]
#[schema(value_type = String, min_length = 1, max_length = 512)]
pub struct Key(SmolStr);

impl Key {
    /// Checks the length of `text`.
    pub fn new(text: impl AsRef<str>) -> Result<Self, Invalid> {
        SmolStr::new(text).try_into()
    }

    /// A key that the program itself chooses.
    pub const fn fixed(text: &'static str) -> Self {
        assert!(!text.is_empty() && text.len() <= KEY_BYTES);
        Self(SmolStr::new_static(text))
    }

    /// A new unique key. Those made together share a prefix, which keeps their index entries close.
    pub fn generate() -> Self {
        Self(BASE64_URL_SAFE_NO_PAD.encode(uuid::Uuid::now_v7()).into())
    }

    /// The key that always stands for `content`.
    pub fn derive(content: &[u8]) -> Self {
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, content);
        Self(BASE64_URL_SAFE_NO_PAD.encode(&digest.as_ref()[..16]).into())
    }
}

impl TryFrom<SmolStr> for Key {
    type Error = Invalid;

    fn try_from(text: SmolStr) -> Result<Self, Invalid> {
        match text.len() {
            0 => Err(Invalid("a key or name cannot be empty".into())),
            1..=KEY_BYTES => Ok(Self(text)),
            length => Err(Invalid(format!("a key or name of {length} bytes is over the limit of {KEY_BYTES} bytes"))),
        }
    }
}

impl FromStr for Key {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::new(text)
    }
}

impl Deref for Key {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
