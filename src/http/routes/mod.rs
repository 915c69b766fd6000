//! The routes that need a token, one file for each resource.

mod activities;
mod batch;
mod events;
mod live;
mod nearby;
mod objects;
mod roles;
mod subscriptions;
pub mod timelines;

use utoipa_axum::{router::OpenApiRouter, routes};

use super::Shared;
use crate::runtime::telemetry;

pub fn all() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(events::post_event, events::list_events))
        .routes(routes!(events::get_event, events::put_event, events::delete_event))
        .routes(routes!(events::list_subevents))
        .routes(routes!(objects::get_object, objects::put_object, objects::delete_object))
        .routes(routes!(timelines::read_timeline, timelines::erase_timeline))
        .routes(routes!(live::watch_timeline))
        .routes(routes!(timelines::read_groups))
        .routes(routes!(timelines::read_marks, timelines::mark))
        .routes(routes!(subscriptions::get_subscription, subscriptions::subscribe, subscriptions::unsubscribe))
        .routes(routes!(subscriptions::list_subscriptions))
        .routes(routes!(subscriptions::list_subscribers))
        .routes(routes!(batch::apply_batch))
        .routes(routes!(activities::list_activities, activities::start_activity))
        .routes(routes!(activities::stop_activity))
        .routes(routes!(nearby::search_nearby))
        .routes(routes!(nearby::read_overview))
        .routes(routes!(roles::list_sources))
        .routes(routes!(roles::list_queues))
        .routes(routes!(roles::list_parked))
        .routes(routes!(roles::replay))
        .routes(routes!(read_metrics))
}

/// Read the metrics, in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", tag = "operations", responses((status = OK, description = "The metrics", body = String)))]
async fn read_metrics() -> String {
    telemetry::render_metrics()
}
