//! A post as a row of the table, and back.

use anyhow::Result;
use rusqlite::{Statement, params};
use smol_str::SmolStr;

use super::spots::Spot;
use crate::{
    model::{Key, Location, Time, to_json},
    nearby::{
        Author, Content, Post, Profile, Serial,
        store::{Filing, Row},
    },
};

/// The columns that [`Columns::write`] binds and [`post`] reads, in that order.
pub const NAMES: &str =
    "key, source, time, version, cell, lat, lon, exact, author, handle, name, lang, reply_to, place, url, text";
/// A parameter for each.
pub const VALUES: &str = "?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16";

/// A row as the writer's thread takes it. Short texts are inline, which spares most allocations.
pub struct Columns {
    key: Key,
    source: SmolStr,
    time: Time,
    version: Serial,
    filing: Option<Filing>,
    exact: bool,
    author: Option<Key>,
    handle: Option<SmolStr>,
    name: Option<SmolStr>,
    lang: Option<SmolStr>,
    reply_to: Option<Key>,
    place: Option<String>,
    url: String,
    text: String,
}

impl From<&Row<'_>> for Columns {
    fn from(row: &Row<'_>) -> Self {
        let Post { key, time, data, author, location } = &*row.post;
        let Content { text, url, lang, reply_to, place, version, source } = data;
        let profile = author.as_ref().map(|author| &author.data);
        Self {
            key: key.clone(),
            source: source.clone(),
            time: *time,
            version: *version,
            filing: row.filing(),
            exact: location.is_some(),
            author: author.as_ref().map(|author| author.key.clone()),
            handle: profile.and_then(|profile| profile.handle.clone()),
            name: profile.and_then(|profile| profile.name.clone()),
            lang: lang.clone(),
            reply_to: reply_to.clone(),
            place: place.as_ref().map(to_json),
            url: url.clone(),
            text: text.clone(),
        }
    }
}

impl Columns {
    /// Runs a statement that takes [`VALUES`], and says whether it changed a row.
    pub fn write(&self, statement: &mut Statement) -> Result<bool> {
        let spot = self.filing.map(|filing| filing.spot);
        Ok(statement.execute(params![
            &*self.key,
            &*self.source,
            self.time.micros(),
            self.version.0,
            self.filing.map(|filing| filing.cell),
            spot.map(Location::lat),
            spot.map(Location::lon),
            self.exact,
            self.author.as_deref(),
            self.handle.as_deref(),
            self.name.as_deref(),
            self.lang.as_deref(),
            self.reply_to.as_deref(),
            self.place,
            self.url,
            self.text,
        ])? > 0)
    }

    /// Its key and version.
    pub fn version(&self) -> (&str, i64) {
        (&self.key, self.version.0)
    }

    /// Where the search finds it.
    pub fn spot(self) -> Option<Spot> {
        let Filing { cell, spot: point, .. } = self.filing?;
        Some(Spot { cell, time: self.time, key: self.key, point })
    }
}

/// Reads a row that was selected as [`NAMES`].
pub fn post(row: &rusqlite::Row) -> Result<Post> {
    let text = |column| anyhow::Ok(row.get_ref(column)?.as_str_or_null()?);
    let key = |column| anyhow::Ok(text(column)?.map(Key::new).transpose()?);
    let name = |column| anyhow::Ok(text(column)?.map(SmolStr::new));
    let profile = Profile { handle: name(9)?, name: name(10)? };
    Ok(Post {
        key: row.get_ref(0)?.as_str()?.parse()?,
        time: Time::from_micros(row.get(2)?),
        location: if row.get(7)? { Some(Location::new(row.get(5)?, row.get(6)?)?) } else { None },
        author: key(8)?.map(|key| Author { key, data: profile }),
        data: Content {
            source: row.get_ref(1)?.as_str()?.into(),
            version: Serial(row.get(3)?),
            lang: name(11)?,
            reply_to: key(12)?,
            place: text(13)?.map(serde_json::from_str).transpose()?,
            url: row.get(14)?,
            text: row.get(15)?,
        },
    })
}
