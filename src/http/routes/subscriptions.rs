//! `/v1/timelines/{name}/subscriptions` and `…/subscribers`

use axum::{Json, extract::State};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    feed::Subscriptions,
    http::{
        Shared,
        extract::{Body, Nothing, PageQuery, Path, Query},
        problem::{Code, Problem},
        reply::{self, Reply},
    },
    model::{Key, Operation, Subscription, Time},
};

/// How far back a subscription reaches. By default: the source's whole history.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Reach {
    /// Only events from this time on are shown.
    since: Option<Time>,
    /// When false and `since` is missing, a new subscription starts now and an existing one stays as it is.
    backfill: Option<bool>,
}

/// Subscribe a timeline to a source.
#[utoipa::path(put, path = "/v1/timelines/{name}/subscriptions/{source}", tag = "subscriptions",
    params(("name" = Key, Path), ("source" = Key, Path)), request_body = Option<Reach>, responses(
    (status = CREATED, description = "The new subscription", body = Subscription),
    (status = OK, description = "The subscription that was already there, as it now is", body = Subscription),
))]
pub async fn subscribe(
    State(app): State<Shared>,
    Path((name, source)): Path<(Key, Key)>,
    _: Query<Nothing>,
    body: Body,
) -> Reply {
    let Reach { since, backfill } =
        if matches!(body.bytes.trim_ascii(), b"" | b"null") { Reach::default() } else { body.object()? };
    let subscription = Subscription { since, backfill: backfill.unwrap_or(true), ..Subscription::new(name, source) };
    reply::stored(&app.feed, Operation::Subscribe(subscription)).await
}

/// Read one subscription.
#[utoipa::path(get, path = "/v1/timelines/{name}/subscriptions/{source}", tag = "subscriptions",
    params(("name" = Key, Path), ("source" = Key, Path)),
    responses((status = OK, description = "The subscription", body = Subscription)))]
pub async fn get_subscription(
    State(app): State<Shared>,
    Path((name, source)): Path<(Key, Key)>,
) -> Result<Json<Subscription>, Problem> {
    let subscription = app.feed.subscription(&name, &source).await?;
    subscription.map(Json).ok_or_else(|| Code::NotFound.because(format!("{name} does not subscribe to {source}")))
}

/// End a subscription.
#[utoipa::path(delete, path = "/v1/timelines/{name}/subscriptions/{source}", tag = "subscriptions",
    params(("name" = Key, Path), ("source" = Key, Path)),
    responses((status = NO_CONTENT, description = "It is ended, or was not there")))]
pub async fn unsubscribe(State(app): State<Shared>, Path((name, source)): Path<(Key, Key)>) -> Reply {
    app.feed.unsubscribe(name, source).await?;
    reply::deleted(true)
}

/// Page through what a timeline subscribes to, newest first.
#[utoipa::path(get, path = "/v1/timelines/{name}/subscriptions", tag = "subscriptions", params(("name" = Key, Path), PageQuery),
    responses((status = OK, description = "A page", body = Subscriptions)))]
pub async fn list_subscriptions(
    State(app): State<Shared>,
    Path(name): Path<Key>,
    Query(query): Query<PageQuery>,
) -> Result<Json<Subscriptions>, Problem> {
    Ok(Json(app.feed.subscriptions(&name, query.paging()?).await?))
}

/// Page through the subscriptions to a source, newest first.
#[utoipa::path(get, path = "/v1/timelines/{name}/subscribers", tag = "subscriptions", params(("name" = Key, Path), PageQuery),
    responses((status = OK, description = "A page", body = Subscriptions)))]
pub async fn list_subscribers(
    State(app): State<Shared>,
    Path(name): Path<Key>,
    Query(query): Query<PageQuery>,
) -> Result<Json<Subscriptions>, Problem> {
    Ok(Json(app.feed.subscribers(&name, query.paging()?).await?))
}
