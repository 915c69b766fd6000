//! Located posts, searched ring by ring around a point.
//!
//! A place is a timeline too: posts are indexed by cell and time, and a ring is a merge of its cells. What a service
//! takes back is kept as a [`Marker`], so the result is the same whichever arrives first, and however often.

mod cells;
mod export;
mod keeping;
mod marker;
mod post;
mod rank;
mod search;
mod settings;
pub mod store;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
pub use cells::distance;
pub use export::Form;
pub use keeping::{Allowed, Kept};
pub use marker::{Marker, Markers};
pub use post::{Author, Content, Place, Post, Profile, Serial};
pub use search::{Found, Results, Rings, Search};
pub use settings::{Home, Settings};
pub use store::Selection;

use crate::model::Location;

/// How long the overview of the whole world is reused.
const OVERVIEW_AGE: Duration = Duration::from_secs(5);

/// A part of the world that has posts.
#[derive(Debug, Clone, Copy, serde::Serialize, utoipa::ToSchema)]
pub struct Spot {
    /// A point near some of them.
    pub point: Location,
    /// How many areas around it, of some 36 km² each, have any.
    pub areas: usize,
}

type Overview = Option<(Instant, Arc<[Spot]>)>;

/// The stored posts. Clones share one store.
#[derive(Clone)]
pub struct Posts {
    store: Arc<dyn store::Store>,
    settings: Arc<Settings>,
    overview: Arc<tokio::sync::Mutex<Overview>>,
}

impl Posts {
    /// Runs the engine on `store`.
    pub fn on(store: Arc<dyn store::Store>, settings: &Settings) -> Self {
        Self { store, settings: Arc::new(settings.clone()), overview: Arc::default() }
    }

    /// Creates what writing needs. It is safe to repeat.
    pub async fn prepare(&self) -> Result<()> {
        self.store.prepare().await
    }

    /// Makes sure that the store answers.
    pub async fn check(&self) -> Result<()> {
        self.store.generation().await.map(drop)
    }

    /// Where in the world there are posts.
    pub async fn overview(&self) -> Result<Arc<[Spot]>> {
        let mut overview = self.overview.lock().await;
        if let Some((_, spots)) = overview.as_ref().filter(|(made, _)| made.elapsed() < OVERVIEW_AGE) {
            return Ok(spots.clone());
        }
        let spots = cells::gather(self.store.areas().await?).into();
        Ok(overview.insert((Instant::now(), spots)).1.clone())
    }

    /// Deletes posts, and counts them. It leaves no marker, so they can be ingested again.
    pub async fn delete(&self, selection: Selection) -> Result<u64> {
        self.store.delete(selection).await
    }
}
