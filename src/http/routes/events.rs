//! `/v1/events`

use std::sync::Arc;

use axum::{Extension, extract::State};

use crate::{
    feed::Timelines,
    http::{
        Shared,
        extract::{Body, CascadeQuery, EventsQuery, Nothing, Path, Query},
        openapi::{EventPage, ReadEvent},
        problem::Code,
        reply::{self, Reply},
        token::Grant,
    },
    model::{Event, Key},
};

/// Write an event. One with a known key replaces it.
#[utoipa::path(post, path = "/v1/events", tag = "events", request_body = Event, responses(
    (status = CREATED, description = "The new event", body = Event),
    (status = OK, description = "The event that replaced one", body = Event),
))]
pub async fn post_event(State(app): State<Shared>, _: Query<Nothing>, body: Body) -> Reply {
    reply::stored(&app.feed, body.object::<Event>()?.into()).await
}

/// Create or replace the event with this key.
#[utoipa::path(put, path = "/v1/events/{key}", tag = "events", params(("key" = Key, Path)), request_body = Event, responses(
    (status = CREATED, description = "The new event", body = Event),
    (status = OK, description = "The event that replaced one", body = Event),
))]
pub async fn put_event(State(app): State<Shared>, Path(key): Path<Key>, _: Query<Nothing>, body: Body) -> Reply {
    let mut event: Event = body.object()?;
    if *event.key.get_or_insert_with(|| key.clone()) != key {
        return Err(Code::InvalidRequest.because("the key in the body is not the key in the path"));
    }
    reply::stored(&app.feed, event.into()).await
}

/// Read one event.
#[utoipa::path(get, path = "/v1/events/{key}", tag = "events", params(("key" = Key, Path)),
    responses((status = OK, description = "The event", body = ReadEvent)))]
pub async fn get_event(State(app): State<Shared>, Path(key): Path<Key>) -> Reply {
    reply::json(app.feed.event(&key).await?.ok_or_else(|| Code::NotFound.because(format!("there is no event {key}")))?)
}

/// Delete an event, with the sub-events that have no other parent.
#[utoipa::path(delete, path = "/v1/events/{key}", tag = "events", params(("key" = Key, Path), CascadeQuery), responses(
    (status = NO_CONTENT, description = "It is gone, or was not there"),
    (status = ACCEPTED, description = "It is gone, and its sub-events are going"),
))]
pub async fn delete_event(State(app): State<Shared>, Path(key): Path<Key>, Query(query): Query<CascadeQuery>) -> Reply {
    reply::deleted(app.feed.delete_event(key, query.cascade.unwrap_or(true)).await?)
}

/// Page through all events, newest first.
#[utoipa::path(get, path = "/v1/events", tag = "events", params(EventsQuery),
    responses((status = OK, description = "A page", body = EventPage)))]
pub async fn list_events(State(app): State<Shared>, Query(query): Query<EventsQuery>) -> Reply {
    reply::json(app.feed.events(query.paging()?).await?.json)
}

/// Page through an event's sub-events, newest first.
#[utoipa::path(get, path = "/v1/events/{key}/subevents", tag = "events", params(("key" = Key, Path), EventsQuery),
    responses((status = OK, description = "A page", body = EventPage)))]
pub async fn list_subevents(
    State(app): State<Shared>,
    Extension(grant): Extension<Arc<Grant>>,
    Path(key): Path<Key>,
    Query(query): Query<EventsQuery>,
) -> Reply {
    let (paging, timeline) = (query.paging()?.shown_to(grant.audience()), query.timeline);
    if let Some(scope) = &grant.scope {
        timeline.iter().try_for_each(|timeline| grant.may_read(timeline))?;
        let named = timeline.map(|timeline| Timelines { names: vec![timeline], prefixes: Vec::new() });
        if !app.feed.reaches(&key, named.as_ref().unwrap_or(scope)).await? {
            return Err(
                Code::Forbidden.because("the event was not found on the token's timelines; `?timeline=` names one")
            );
        }
    }
    reply::json(app.feed.subevents(&key, paging).await?.json)
}
