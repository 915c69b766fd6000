//! What each source of posts has taken in.

use std::{collections::BTreeMap, fmt, ops::AddAssign};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::store::{ABSENT, Store, Table, Transaction};
use crate::model::{Time, to_json};

/// The gaps that an account keeps. Each one is logged as well.
const GAPS: usize = 20;
const NOTE: &str = "intake:";

/// What became of the records that were read. `read` is the sum of the other counts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Account {
    /// Records.
    pub read: u64,
    /// New posts and new versions.
    pub stored: u64,
    /// Posts that were there already.
    pub duplicates: u64,
    /// Posts that were skipped for having no location.
    pub without_location: u64,
    /// Deletes, the posts that they had withdrawn, and whatever else is not a post.
    pub notices: u64,
    /// Records that could not be read.
    pub unreadable: u64,
    /// The latest times in which posts were missed.
    pub gaps: Vec<Gap>,
}

/// A time in which a source was not listening, and that it cannot replay.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Gap {
    /// When it was last heard.
    pub from: Time,
    /// When it was heard again.
    pub to: Time,
}

impl AddAssign<&Self> for Account {
    fn add_assign(&mut self, more: &Self) {
        self.read += more.read;
        self.stored += more.stored;
        self.duplicates += more.duplicates;
        self.without_location += more.without_location;
        self.notices += more.notices;
        self.unreadable += more.unreadable;
        self.gaps.extend(&more.gaps);
        self.gaps.drain(..self.gaps.len().saturating_sub(GAPS));
    }
}

impl fmt::Display for Account {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { read, stored, duplicates, without_location, notices, unreadable, gaps } = self;
        write!(
            formatter,
            "{read} read = {stored} stored + {duplicates} duplicates + {without_location} without a location + \
             {notices} deletes and notices + {unreadable} unreadable"
        )?;
        gaps.iter().try_for_each(|Gap { from, to }| write!(formatter, "\ngap: posts from {from} to {to} were missed"))
    }
}

/// What one source has taken in over all its runs.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Intake {
    /// The source.
    pub name: String,
    /// When it last took anything in.
    pub updated_at: Option<Time>,
    /// The sum of its runs.
    pub account: Account,
}

impl Intake {
    /// That of every source that has run or is `declared`, by name.
    pub async fn all(store: &dyn Store, declared: &[String]) -> Result<Vec<Self>> {
        let mut all: BTreeMap<_, _> = declared.iter().map(|name| (name.clone(), Default::default())).collect();
        for row in store.read(Table::Notes, None).await? {
            let Some(name) = row.key.strip_prefix(NOTE) else { continue };
            all.insert(name.into(), (Some(Time::from_micros(row.version)), serde_json::from_str(&row.value)?));
        }
        Ok(all.into_iter().map(|(name, (updated_at, account))| Self { name, updated_at, account }).collect())
    }

    /// These counts only inform, so a failure to add to them does not hold up the source.
    pub async fn add(store: &dyn Store, source: &str, more: &Account) {
        let key = format!("{NOTE}{source}");
        let add = async {
            loop {
                let row = super::note(store, &key).await?;
                let mut sum = row.as_ref().map_or(Ok(Account::default()), |row| serde_json::from_str(&row.value))?;
                sum += more;
                let unchanged = Transaction::default().guard(Table::Notes, &key, row.map_or(ABSENT, |row| row.version));
                if store.commit(None, vec![unchanged.put(Table::Notes, &key, to_json(&sum))]).await?[0].is_some() {
                    return anyhow::Ok(());
                }
            }
        };
        if let Err(error) = add.await {
            tracing::warn!(source, error = format!("{error:#}"), "the source's totals lack some records");
        }
    }
}
