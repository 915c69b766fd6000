//! `/v1/timelines/{name}`

use std::sync::Arc;

use axum::{Extension, extract::State};

use crate::{
    http::{
        Shared,
        extract::{PageQuery, Path, Query},
        openapi::EventPage,
        reply::{self, Reply},
        token::Grant,
    },
    model::Key,
};

/// Page through a timeline: its own events and those of its sources, newest first.
#[utoipa::path(get, path = "/v1/timelines/{name}", tag = "timelines", params(("name" = Key, Path), PageQuery),
    responses((status = OK, description = "A page", body = EventPage)))]
pub async fn read_timeline(
    State(app): State<Shared>,
    Extension(grant): Extension<Arc<Grant>>,
    Path(name): Path<Key>,
    Query(query): Query<PageQuery>,
) -> Reply {
    grant.may_read(&name)?;
    reply::json(app.feed.timeline(&name, query.paging()?.shown_to(grant.audience())).await?.json)
}
