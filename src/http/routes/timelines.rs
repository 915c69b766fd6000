//! `/v1/timelines/{name}`, with its groups and marks

use std::sync::Arc;

use axum::{Extension, Json, extract::State};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::{
    feed::{Filter, Grouping, Groups, Marks, Paging},
    http::{
        App, Shared,
        extract::{Body, EventsQuery, Nothing, Path, Query},
        openapi::EventPage,
        problem::Problem,
        reply::{self, Reply},
        token::Grant,
    },
    model::{Erase, Key, Mark, Operation, Position, to_json},
};

/// Page through a timeline: its own events and those of its sources, newest first.
#[utoipa::path(get, path = "/v1/timelines/{name}", tag = "timelines", params(("name" = Key, Path), EventsQuery),
    responses((status = OK, description = "A page", body = EventPage)))]
pub async fn read_timeline(
    State(app): State<Shared>,
    Extension(grant): Extension<Arc<Grant>>,
    Path(name): Path<Key>,
    Query(query): Query<EventsQuery>,
) -> Reply {
    page(&app, &grant, &name, &query).await
}

pub async fn page(app: &App, grant: &Grant, name: &Key, query: &EventsQuery) -> Reply {
    grant.may_read(name)?;
    let mut json = app.feed.timeline(name, query.paging()?.shown_to(grant.audience())).await?.json;
    if query.marks {
        let marks = Box::pin(app.feed.marks(name, query.kind.clone())).await?;
        json.insert_str(json.len() - 1, &format!(r#","marks":{}"#, to_json(&marks)));
    }
    reply::json(json)
}

/// Erase a timeline: its subscriptions in both directions, its marks, and the events that are only there.
#[utoipa::path(delete, path = "/v1/timelines/{name}", tag = "timelines", params(("name" = Key, Path)), responses(
    (status = NO_CONTENT, description = "It is erased"),
    (status = ACCEPTED, description = "It is being erased"),
))]
pub async fn erase_timeline(State(app): State<Shared>, Path(timeline): Path<Key>, _: Query<Nothing>) -> Reply {
    reply::deleted(app.feed.apply(vec![Operation::EraseTimeline(Erase { timeline })]).await?.settled)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct GroupsQuery {
    /// The fields that a group's events share, with commas: `kind`, `parent`, `day` and `objects.ROLE`.
    #[param(
        default = "kind,parent,day",
        pattern = r"^(kind|parent|day|objects\.[^,]+)(,(kind|parent|day|objects\.[^,]+)){0,7}$"
    )]
    by: Option<String>,
    /// The role that says who acted. By default, the first of `actor`, `user` and `author` that an event has.
    actor: Option<Key>,
    /// The time zone of `day`.
    #[param(default = "UTC", format = "time-zone")]
    tz: Option<String>,
    /// How many of the newest events are grouped.
    #[param(minimum = 1, maximum = 10000, default = 1000)]
    window: Option<usize>,
    /// Only events of this kind.
    kind: Option<Key>,
    /// Only events that are newer than this position.
    since: Option<Position>,
    /// How many groups, at most.
    #[param(minimum = 1, maximum = 1000, default = 20)]
    limit: Option<usize>,
    /// The `next` of the page before.
    #[param(format = "cursor")]
    cursor: Option<String>,
}

/// Fold a timeline's newest events into groups.
#[utoipa::path(get, path = "/v1/timelines/{name}/groups", tag = "notifications", params(("name" = Key, Path), GroupsQuery),
    responses((status = OK, description = "A page of groups", body = Groups)))]
pub async fn read_groups(
    State(app): State<Shared>,
    Extension(grant): Extension<Arc<Grant>>,
    Path(name): Path<Key>,
    Query(GroupsQuery { by, actor, tz, window, kind, since, limit, cursor }): Query<GroupsQuery>,
) -> Result<Json<Groups>, Problem> {
    grant.may_read(&name)?;
    let paging = Paging::new(limit, cursor.as_deref())?.only(Filter { kind, since }).shown_to(grant.audience());
    Ok(Json(app.feed.groups(&name, &Grouping::new(by.as_deref(), actor, tz.as_deref(), window)?, paging).await?))
}

/// Read a timeline's marks, and count what is newer.
#[utoipa::path(get, path = "/v1/timelines/{name}/marks", tag = "notifications", params(("name" = Key, Path)),
    responses((status = OK, description = "The marks", body = Marks)))]
pub async fn read_marks(
    State(app): State<Shared>,
    Extension(grant): Extension<Arc<Grant>>,
    Path(name): Path<Key>,
) -> Result<Json<Marks>, Problem> {
    grant.may_read(&name)?;
    Ok(Json(app.feed.marks(&name, None).await?))
}

/// How far a reader has come: the `newest` of a page.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct MarkBody {
    seen: Option<Position>,
    read: Option<Position>,
}

/// Mark a timeline as seen or read, up to a position. Marks only move forward, and what is read is seen.
#[utoipa::path(post, path = "/v1/timelines/{name}/marks", tag = "notifications", params(("name" = Key, Path)), request_body = MarkBody,
    responses((status = OK, description = "The marks as they now are", body = Marks)))]
pub async fn mark(
    State(app): State<Shared>,
    Extension(grant): Extension<Arc<Grant>>,
    Path(name): Path<Key>,
    _: Query<Nothing>,
    body: Body,
) -> Result<Json<Marks>, Problem> {
    grant.may_mark(&name)?;
    let MarkBody { seen, read } = body.object()?;
    app.feed.apply(vec![Operation::Mark(Mark { timeline: name.clone(), seen, read })]).await?;
    Ok(Json(app.feed.marks(&name, None).await?))
}
