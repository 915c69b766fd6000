//! Tokens: HS256 JWTs that an application can also mint itself.
//!
//! Full access takes an explicit claim, so a token that was minted with its scope left out grants nothing.

use std::{io::Write, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::http::{HeaderMap, header};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind, get_current_timestamp};
use serde::{Deserialize, Serialize};

use super::problem::{Code, Problem};
use crate::{
    feed::{Audience, Timelines},
    model::{Invalid, Key},
    runtime::{Storage, setting::Secret},
};

const SECRET_BYTES: usize = 32;
/// Tokens whose signatures need not be checked again.
const REMEMBERED: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct Claims {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    admin: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    read: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exp: Option<serde_json::Number>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    mark: Vec<String>,
}

/// The timelines that a token is for, each by its name or by a prefix and `*`. With none, it has full access.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// Those that it reads.
    pub read: Vec<String>,
    /// Those that it also marks as seen and read.
    pub mark: Vec<String>,
}

/// What a token allows.
#[derive(Debug)]
pub struct Grant {
    /// `None` is full access.
    pub(super) scope: Option<Timelines>,
    marks: Timelines,
    /// Seconds since 1970.
    expires: Option<f64>,
}

impl Grant {
    pub(super) fn audience(&self) -> Audience {
        if self.scope.is_some() { Audience::Scoped } else { Audience::Trusted }
    }

    /// How long it has left.
    pub(super) fn lifetime(&self) -> Duration {
        let left = self.expires.map_or(f64::MAX, |expires| expires - crate::model::Time::now().micros() as f64 / 1e6);
        Duration::try_from_secs_f64(left.max(0.0)).unwrap_or(Duration::MAX)
    }

    pub(super) fn may_mark(&self, timeline: &Key) -> Result<(), Problem> {
        if self.scope.is_some() && !self.marks.contains(timeline) {
            return Err(Code::Forbidden.because("the token's `mark` claim does not name this timeline"));
        }
        Ok(())
    }

    pub(super) fn may_read(&self, timeline: &Key) -> Result<(), Problem> {
        match &self.scope {
            Some(scope) if !scope.contains(timeline) => {
                let mut patterns =
                    scope.names.iter().map(|name| &**name).chain(scope.prefixes.iter().map(String::as_str));
                let is_starred = patterns.any(|pattern| pattern.contains('*'));
                let hint = if is_starred { "; a `*` is a wildcard only at the end" } else { "" };
                Err(Code::Forbidden.because(format!("the token does not name this timeline{hint}")))
            }
            _ => Ok(()),
        }
    }
}

/// Signs and checks tokens with a secret.
pub struct Tokens {
    signing: EncodingKey,
    /// The secret's own key, and then that of the one before it.
    checking: Vec<DecodingKey>,
    validation: Validation,
    checked: quick_cache::sync::Cache<String, Arc<Grant>>,
}

impl Tokens {
    /// With a secret from the settings.
    pub fn new(secret: &Secret) -> Result<Self> {
        let secret = secret.expose().as_bytes();
        ensure!(
            secret.len() >= SECRET_BYTES,
            "the secret must be at least {SECRET_BYTES} bytes; try `openssl rand -hex 32`"
        );
        let mut validation = Validation::new(Algorithm::HS256);
        validation.required_spec_claims.clear();
        (validation.validate_exp, validation.validate_nbf) = (false, true);
        let (signing, checking) = (EncodingKey::from_secret(secret)?, vec![DecodingKey::from_secret(secret)?]);
        Ok(Self { signing, checking, validation, checked: quick_cache::sync::Cache::new(REMEMBERED) })
    }

    /// It also takes the tokens that `previous` signed.
    pub fn accepting(mut self, previous: &Secret) -> Result<Self> {
        self.checking.append(&mut Self::new(previous).context("previous_secret")?.checking);
        Ok(self)
    }

    /// With the secret in the data folder, which is made on first use.
    pub fn generated(storage: &Storage) -> Result<Self> {
        let path = storage.file("secret")?;
        if !path.exists() {
            let mut random = [0; SECRET_BYTES];
            aws_lc_rs::rand::fill(&mut random)?;
            let mut file = tempfile::NamedTempFile::new_in(&storage.folder)?;
            writeln!(file, "{}", BASE64_URL_SAFE_NO_PAD.encode(random))?;
            file.as_file().sync_all()?;
            // Of processes that start together, one wins and all read its secret.
            file.persist_noclobber(&path).map(drop).or_else(|error| if path.exists() { Ok(()) } else { Err(error) })?;
        }
        let secret = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::new(&secret.trim().parse()?)
    }

    /// A token for `scope`.
    pub fn mint(&self, Scope { mut read, mark }: Scope, lifetime: Option<Duration>) -> Result<String> {
        read.extend(mark.iter().filter(|pattern| !read.contains(pattern)).cloned().collect::<Vec<_>>());
        timelines(&read)?;
        let exp = lifetime.map(|lifetime| (get_current_timestamp() + lifetime.as_secs()).into());
        let claims = Claims { admin: read.is_empty(), read: Some(read).filter(|read| !read.is_empty()), exp, mark };
        Ok(jsonwebtoken::encode(&Header::default(), &claims, &self.signing)?)
    }

    pub(super) fn check(&self, token: &str) -> Result<Arc<Grant>, Problem> {
        let grant = self.checked.get_or_insert_with(token, || self.decode(token).map(Arc::new))?;
        match grant.expires {
            Some(expires) if expires <= get_current_timestamp() as f64 => {
                Err(Code::TokenExpired.because("the token has expired"))
            }
            _ => Ok(grant),
        }
    }

    fn decode(&self, token: &str) -> Result<Grant, Problem> {
        let attempts = self.checking.iter().map(|key| jsonwebtoken::decode::<Claims>(token, key, &self.validation));
        let decoded = attempts.reduce(Result::or).expect("there is a secret").map_err(|error| match error.kind() {
            ErrorKind::InvalidSignature => Code::Unauthorized.because("the token was signed with another secret"),
            _ => {
                Code::Unauthorized.because(format!("the token is not an HS256 JWT with the documented claims: {error}"))
            }
        })?;
        let scope = match (decoded.claims.admin, decoded.claims.read) {
            (true, None) => None,
            (false, Some(read)) => Some(timelines(&read).map_err(|cause| Code::Unauthorized.because(cause))?),
            _ => {
                return Err(
                    Code::Unauthorized.because("a token has either the claim `admin: true` or the claim `read`")
                );
            }
        };
        let marks = timelines(&decoded.claims.mark).map_err(|cause| Code::Unauthorized.because(cause))?;
        Ok(Grant { scope, marks, expires: decoded.claims.exp.and_then(|exp| exp.as_f64()) })
    }
}

/// Each pattern is a name, or a prefix followed by `*`.
fn timelines(patterns: &[String]) -> Result<Timelines, Invalid> {
    let mut timelines = Timelines::default();
    for pattern in patterns {
        match pattern.strip_suffix('*') {
            Some(prefix) => timelines.prefixes.push(prefix.into()),
            None => timelines.names.push(pattern.parse()?),
        }
    }
    Ok(timelines)
}

/// The token in the `Authorization` header.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub fn missing() -> Problem {
    Code::Unauthorized.because("send `Authorization: Bearer TOKEN`; `platform token` prints one")
}
