//! `/v1/nearby`

use axum::{Json, extract::State, http::header, response::IntoResponse};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    http::{
        Shared,
        extract::Query,
        problem::Problem,
        reply::{self, Reply},
    },
    model::{Location, Time, to_json},
    nearby::{Rings, Search, Spot},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NearbyQuery {
    /// Degrees north.
    #[param(minimum = -90, maximum = 90)]
    lat: f64,
    /// Degrees east.
    #[param(minimum = -180, maximum = 180)]
    lon: f64,
    /// The outer edge of each ring in km, with commas. By default, those of the settings.
    #[param(format = "rings", min_length = 1)]
    rings: Option<String>,
    /// Only posts from this time on.
    since: Option<Time>,
    /// Only posts from before this time.
    until: Option<Time>,
    /// How many posts, at most.
    #[param(minimum = 1, maximum = 1000, default = 50)]
    limit: Option<usize>,
    /// The `next` of the page before.
    #[param(format = "nearby-cursor")]
    cursor: Option<String>,
    #[param(inline)]
    format: Option<Format>,
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Geojson,
}

/// A page of posts. Each is an event that also has `distance_m`, `tier_km` and `approximate`.
#[derive(Serialize, ToSchema)]
struct NearbyPage {
    #[schema(value_type = Vec<Object>)]
    events: (),
    #[schema(required)]
    next: Option<String>,
}

/// Find the posts around a point: ring by ring, and newest first within each.
#[utoipa::path(get, path = "/v1/nearby", tag = "nearby", params(NearbyQuery),
    responses((status = OK, description = "A page", content((NearbyPage = "application/json"), (Object = "application/geo+json")))))]
pub async fn search_nearby(State(app): State<Shared>, Query(query): Query<NearbyQuery>) -> Reply {
    Time::in_order(query.since, query.until)?;
    let mut search = Search::new(Location::new(query.lat, query.lon)?, query.limit, query.cursor.as_deref())?;
    (search.rings, search.since, search.until) =
        (query.rings.as_deref().map(str::parse).transpose()?, query.since, query.until);
    let results = app.posts.search(&search).await.map_err(Problem::unavailable)?;
    match query.format {
        Some(Format::Geojson) => {
            Ok(([(header::CONTENT_TYPE, "application/geo+json")], results.to_geojson()).into_response())
        }
        _ => reply::json(to_json(&results)),
    }
}

/// What a map needs before any search.
#[derive(Serialize, ToSchema)]
pub struct Overview {
    /// The rings of a search that names none.
    #[schema(value_type = Vec<f64>)]
    rings_km: Rings,
    /// One for each region that has posts.
    spots: Vec<Spot>,
    /// The address of street tiles, if there is one.
    tiles: Option<String>,
    /// Whom they are credited to.
    tiles_credit: String,
}

/// Find where in the world there are posts.
#[utoipa::path(get, path = "/v1/nearby/overview", tag = "nearby", responses((status = OK, description = "The overview", body = Overview)))]
pub async fn read_overview(State(app): State<Shared>) -> Result<Json<Overview>, Problem> {
    Ok(Json(Overview {
        rings_km: app.posts.rings().clone(),
        spots: app.posts.overview().await.map_err(Problem::unavailable)?.to_vec(),
        tiles: app.settings.tiles.clone(),
        tiles_credit: app.settings.tiles_credit.clone(),
    }))
}
