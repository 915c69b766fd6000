//! `/v1/activities`

use axum::{Json, extract::State, http::StatusCode};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    control::{Instance, Listing},
    http::{
        Shared,
        extract::{Body, Nothing, Query},
        problem::Problem,
    },
};

/// List every instance that is wanted or still running.
#[utoipa::path(get, path = "/v1/activities", tag = "activities", responses((status = OK, description = "The list", body = Listing)))]
pub async fn list_activities(State(app): State<Shared>) -> Result<Json<Listing>, Problem> {
    app.control.list().await.map(Json).map_err(Problem::unavailable)
}

/// Start an instance. Starting twice is one instance.
#[utoipa::path(post, path = "/v1/activities", tag = "activities", request_body = Instance,
    responses((status = ACCEPTED, description = "The wish is stored, and a runner will act on it", body = Instance)))]
pub async fn start_activity(
    State(app): State<Shared>,
    _: Query<Nothing>,
    body: Body,
) -> Result<(StatusCode, Json<Instance>), Problem> {
    let instance = body.object()?;
    app.control.start(&instance).await?;
    Ok((StatusCode::ACCEPTED, Json(instance)))
}

/// What a stop found.
#[derive(Serialize, ToSchema)]
pub struct Stopped {
    /// False if no such instance was wanted, which may mean that the arguments differ from those of its start.
    was_started: bool,
}

/// Stop the instance that has this name and these arguments.
#[utoipa::path(post, path = "/v1/activities/stop", tag = "activities", request_body = Instance,
    responses((status = ACCEPTED, description = "The wish is stored, and its runner will act on it", body = Stopped)))]
pub async fn stop_activity(
    State(app): State<Shared>,
    _: Query<Nothing>,
    body: Body,
) -> Result<(StatusCode, Json<Stopped>), Problem> {
    Ok((StatusCode::ACCEPTED, Json(Stopped { was_started: app.control.stop(&body.object()?).await? })))
}
