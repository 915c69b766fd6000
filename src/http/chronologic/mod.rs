//! The wire protocol of Gowalla's Chronologic, translated to operations and pages. `docs/migrating.md` has the table.

mod form;
mod view;

use axum::{
    Json, Router,
    extract::{Query, State},
    http::{StatusCode, header},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use form::Form;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{
    Shared,
    extract::{Body, Path},
    problem::{Code, Problem},
    reply::{self, Reply},
};
use crate::{
    feed::{Paging, Record, store::Subject},
    model::{Data, Event, Invalid, Key, Object, Subscription, Time, parse},
};

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/chronologic/object", post(record))
        .route("/chronologic/object/{key}", get(retrieve).delete(unrecord))
        .route("/chronologic/subscription", post(subscribe))
        .route("/chronologic/subscription/is_connected", get(is_connected))
        .route("/chronologic/subscription/{reader}/{source}", delete(unsubscribe))
        .route("/chronologic/event", post(publish))
        .route("/chronologic/event/{key}", get(fetch).put(update).delete(unpublish))
        .route("/chronologic/timeline/{key}", get(timeline))
        .route_layer(map_response(heeded))
}

/// The client raises an error on every status above 400, and takes 400 itself in silence.
async fn heeded(mut response: Response) -> Response {
    let problem =
        response.extensions_mut().remove::<Problem>().filter(|_| response.status() == StatusCode::BAD_REQUEST);
    problem.map_or(response, |problem| problem.answer(StatusCode::UNPROCESSABLE_ENTITY))
}

/// Fields that are not sent stay as they are, as columns of a row did.
async fn record(State(app): State<Shared>, body: Body) -> Result<StatusCode, Problem> {
    let form = Form::parse(&body.bytes);
    let key = form.key("object_key")?;
    let mut object = app.feed.object(&key).await?.unwrap_or(Object { key, kind: None, data: Data::default() });
    let mut fields: view::Fields = parse(object.data.json().as_bytes())?;
    fields.extend(form.nested("data")?.into_iter().map(|(name, value)| (name, view::raw(&value))));
    object.data = Data::new(&fields)?;
    app.feed.put_object(object).await?;
    Ok(StatusCode::CREATED)
}

async fn retrieve(State(app): State<Shared>, Path(key): Path<Key>) -> Result<Json<Data>, Problem> {
    Ok(Json(app.feed.object(&key).await?.map(|object| object.data).unwrap_or_default()))
}

async fn unrecord(State(app): State<Shared>, Path(key): Path<Key>) -> Reply {
    reply::deleted(app.feed.delete_object(key, false).await?)
}

async fn subscribe(State(app): State<Shared>, body: Body) -> Result<StatusCode, Problem> {
    let form = Form::parse(&body.bytes);
    let link = Subscription::new(form.key("timeline_key")?, form.key("subscriber_key")?);
    let backlink = form.get("backlink_key").map(Key::new).transpose()?;
    app.feed.subscribe(Subscription { backfill: form.get("backfill") == Some("true"), backlink, ..link }).await?;
    Ok(StatusCode::CREATED)
}

async fn unsubscribe(State(app): State<Shared>, Path((reader, source)): Path<(Key, Key)>) -> Reply {
    app.feed.unsubscribe(reader, source).await?;
    reply::deleted(true)
}

async fn is_connected(State(app): State<Shared>, Query(query): Query<Form>) -> Result<Json<Value>, Problem> {
    let source = query.key("subscriber_key")?;
    Ok(Json(json!({&*source: app.feed.has_backlink(&source, &query.key("timeline_backlink")?).await?})))
}

async fn publish(State(app): State<Shared>, Query(query): Query<Form>, body: Body) -> Reply {
    let form = Form::parse(&body.bytes);
    let (key, option) = (form.key("key")?, |name| query.get(name).or(form.get(name)));
    if stored(&app, &key).await?.is_some() {
        return Err(Code::Duplicate.because(format!("the event {key} exists; update it instead")));
    }
    let time = option("force_timestamp").map(|seconds| {
        let time = seconds.parse().ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
        time.map(|time| Time::from_micros(time.as_microsecond()))
            .ok_or_else(|| Invalid("force_timestamp is whole seconds since 1970".into()))
    });
    let event = Event {
        time: time.transpose()?,
        fanout: option("fanout") == Some("1"),
        ..described(&form, &key, Event::default())?
    };
    app.feed.publish(event).await?;
    located(StatusCode::CREATED, &key)
}

async fn update(State(app): State<Shared>, Path(key): Path<Key>, Query(query): Query<Form>, body: Body) -> Reply {
    let old = stored(&app, &key).await?.ok_or_else(|| missing(&key))?;
    let (timelines, mut event) = (old.timelines.clone(), described(&Form::parse(&body.bytes), &key, old)?);
    if query.get("update_timelines") == Some("true") {
        event.fanout = true;
    } else {
        event.timelines = timelines;
    }
    app.feed.publish(event).await?;
    located(StatusCode::NO_CONTENT, &key)
}

async fn unpublish(State(app): State<Shared>, Path(key): Path<Key>) -> Reply {
    reply::deleted(app.feed.delete_event(key, false).await?)
}

async fn fetch(State(app): State<Shared>, Path(key): Path<Key>, Query(query): Query<Form>) -> Reply {
    let event = app.feed.event(&key).await?.ok_or_else(|| missing(&key))?;
    let mut shown = view::show(&app.feed, vec![parse(event.as_bytes())?], Paging::default(), fills(&query)?).await?;
    Ok(Json(std::collections::BTreeMap::from([("event", shown.pop())])).into_response())
}

async fn timeline(State(app): State<Shared>, Path(name): Path<Key>, Query(query): Query<Form>) -> Reply {
    let limit = query
        .get("per_page")
        .map(|limit| limit.parse().map_err(|_| Invalid("per_page is a number".into())))
        .transpose()?;
    let page = app.feed.timeline(&name, Paging::new(limit, query.get("page"))?).await?;
    let feed = view::show(&app.feed, view::events(&page)?, Paging::new(limit, None)?, fills(&query)?).await?;
    Ok(Json(view::Feed { feed, count: -1, next_page: page.next }).into_response())
}

/// `event` with what the form says of it.
fn described(form: &Form, key: &Key, event: Event) -> Result<Event, Invalid> {
    #[derive(serde::Deserialize)]
    struct Child {
        parent: Option<Value>,
    }

    let data: Data = form.json("data")?;
    let parent = |data: &Data| parse::<Child>(data.json().as_bytes()).ok()?.parent?.as_str()?.parse::<Key>().ok();
    // Parents that were given through `/v1` are not in the data.
    let parents = if parent(&data) == parent(&event.data) {
        event.parents.clone()
    } else {
        parent(&data).map(Into::into).unwrap_or_default()
    };
    let (objects, timelines) = (form.json("objects")?, form.json("timelines")?);
    Ok(Event { key: Some(key.clone()), data, objects, timelines, parents, ..event })
}

async fn stored(app: &Shared, key: &Key) -> Result<Option<Event>, Problem> {
    let record = app.feed.records(vec![Subject::Event(key.clone())]).await?.pop().flatten();
    Ok(if let Some(Record::Event(event)) = record { Some(*event) } else { None })
}

/// Whether objects are filled in.
fn fills(query: &Form) -> Result<bool, Invalid> {
    match query.get("strategy") {
        None | Some("feed" | "default") => Ok(true),
        Some("objectless") => Ok(false),
        Some(other) => Err(Invalid(format!("there is no strategy {other:?}"))),
    }
}

fn missing(key: &Key) -> Problem {
    Code::NotFound.because(format!("there is no event {key}"))
}

/// The client puts its base URL before the location.
fn located(status: StatusCode, key: &Key) -> Reply {
    Ok((status, [(header::LOCATION, format!("/event/{}", utf8_percent_encode(key, IN_PATH)))]).into_response())
}
