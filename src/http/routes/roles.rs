//! `/v1/subscribers` and `/v1/sources`: what the other roles are doing

use axum::{Json, extract::State};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    amqp::{
        Broker, Depth, Queues,
        parked::{self, Parked},
    },
    control::Intake,
    http::{
        App, Shared,
        extract::{Nothing, Path, Query},
        problem::{Code, Problem},
    },
};

/// Parked messages that are shown.
const PARKED: u32 = 20;

/// The subscribers in the settings.
#[derive(Serialize, ToSchema)]
pub struct Subscribers {
    subscribers: Vec<Depth>,
}

/// List the subscribers, with what waits in their queues.
#[utoipa::path(get, path = "/v1/subscribers", tag = "subscribers", responses((status = OK, description = "The list", body = Subscribers)))]
pub async fn list_queues(State(app): State<Shared>) -> Result<Json<Subscribers>, Problem> {
    let subscribers = match &app.subscribers {
        Some((broker, queues)) if !queues.is_empty() => {
            Depth::of(broker, queues).await.map_err(Problem::unavailable)?
        }
        _ => Vec::new(),
    };
    Ok(Json(Subscribers { subscribers }))
}

/// Show a subscriber's oldest parked messages, and leave them parked.
#[utoipa::path(get, path = "/v1/subscribers/{name}/parked", tag = "subscribers", params(("name" = String, Path)),
    responses((status = OK, description = "The oldest 20", body = Parked)))]
pub async fn list_parked(State(app): State<Shared>, Path(name): Path<String>) -> Result<Json<Parked>, Problem> {
    let (broker, queues) = find(&app, &name)?;
    parked::list(broker, queues, PARKED).await.map(Json).map_err(Problem::unavailable)
}

/// What a replay did.
#[derive(Serialize, ToSchema)]
pub struct Replayed {
    replayed: u32,
}

/// Give a subscriber its parked messages again.
#[utoipa::path(post, path = "/v1/subscribers/{name}/replay", tag = "subscribers", params(("name" = String, Path)),
    responses((status = OK, description = "They are in its queue", body = Replayed)))]
pub async fn replay(
    State(app): State<Shared>,
    Path(name): Path<String>,
    _: Query<Nothing>,
) -> Result<Json<Replayed>, Problem> {
    let (broker, queues) = find(&app, &name)?;
    Ok(Json(Replayed { replayed: parked::replay(broker, queues).await.map_err(Problem::unavailable)? }))
}

fn find<'a>(app: &'a App, name: &str) -> Result<(&'a Broker, &'a Queues), Problem> {
    let found = app
        .subscribers
        .as_ref()
        .and_then(|(broker, all)| Some((broker, all.iter().find(|queues| queues.subscriber == name)?)));
    found.ok_or_else(|| Code::NotFound.because(format!("there is no subscriber {name:?}")))
}

/// The sources that have run or are in the settings.
#[derive(Serialize, ToSchema)]
pub struct Sources {
    sources: Vec<Intake>,
}

/// List what each source of posts has taken in.
#[utoipa::path(get, path = "/v1/sources", tag = "nearby", responses((status = OK, description = "The list", body = Sources)))]
pub async fn list_sources(State(app): State<Shared>) -> Result<Json<Sources>, Problem> {
    Ok(Json(Sources { sources: Intake::all(&*app.control.store, &app.sources).await.map_err(Problem::unavailable)? }))
}
