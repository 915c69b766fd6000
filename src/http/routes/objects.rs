//! `/v1/objects/{key}`

use axum::{Json, extract::State};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    http::{
        Shared,
        extract::{Body, CascadeQuery, Nothing, Path, Query},
        problem::{Code, Problem},
        reply::{self, Reply},
    },
    model::{Data, Key, Object as FeedObject, Operation},
};

/// An object without its key.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ObjectBody {
    /// Allowed, so that what was read can be written back. It must be the key in the path.
    key: Option<Key>,
    kind: Option<Key>,
    #[serde(default)]
    data: Data,
}

/// Create or replace an object. Every event that refers to it shows the new data.
#[utoipa::path(put, path = "/v1/objects/{key}", tag = "objects", params(("key" = Key, Path)), request_body = ObjectBody, responses(
    (status = CREATED, description = "The new object", body = FeedObject),
    (status = OK, description = "The object that replaced one", body = FeedObject),
))]
pub async fn put_object(State(app): State<Shared>, Path(key): Path<Key>, _: Query<Nothing>, body: Body) -> Reply {
    let ObjectBody { key: given, kind, data } = body.object()?;
    if given.is_some_and(|given| given != key) {
        return Err(Code::InvalidRequest.because("the key in the body is not the key in the path"));
    }
    reply::stored(&app.feed, Operation::Object(FeedObject { key, kind, data })).await
}

/// Read an object.
#[utoipa::path(get, path = "/v1/objects/{key}", tag = "objects", params(("key" = Key, Path)),
    responses((status = OK, description = "The object", body = FeedObject)))]
pub async fn get_object(State(app): State<Shared>, Path(key): Path<Key>) -> Result<Json<FeedObject>, Problem> {
    app.feed.object(&key).await?.map(Json).ok_or_else(|| Code::NotFound.because(format!("there is no object {key}")))
}

/// Delete an object, with the events that depend on it.
#[utoipa::path(delete, path = "/v1/objects/{key}", tag = "objects", params(("key" = Key, Path), CascadeQuery), responses(
    (status = NO_CONTENT, description = "It is gone, or was not there"),
    (status = ACCEPTED, description = "It is gone, and its events are going"),
))]
pub async fn delete_object(
    State(app): State<Shared>,
    Path(key): Path<Key>,
    Query(query): Query<CascadeQuery>,
) -> Reply {
    reply::deleted(app.feed.delete_object(key, query.cascade.unwrap_or(true)).await?)
}
