//! The API's description: what the routes do not say of themselves.
//!
//! Pages are assembled from cached text, not serialized, so their shapes are declared here. A test holds real pages
//! to them.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::{
    OpenApi, ToSchema,
    openapi::{
        self, Content, Ref, RefOr, ResponseBuilder, Schema,
        schema::AdditionalProperties,
        security::{HttpAuthScheme, HttpBuilder, SecurityScheme},
    },
};

use super::problem::{MEDIA_TYPE, Problem};
use crate::model::{Data, Key, Location, Time};

#[derive(OpenApi)]
#[openapi(info(title = "platform"), components(schemas(Problem)), security(("token" = [])))]
struct Root;

/// Completes the description of `routes` with what holds for all of them.
pub fn describe(routes: openapi::OpenApi) -> openapi::OpenApi {
    let mut api = Root::openapi().merge_from(routes);
    let bearer = HttpBuilder::new().scheme(HttpAuthScheme::Bearer).bearer_format("JWT").build();
    api.components.get_or_insert_default().add_security_scheme("token", SecurityScheme::Http(bearer));
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem = ResponseBuilder::new().description("An error").content(MEDIA_TYPE, problem).build();
    for path in api.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.put, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.extend(["4XX", "503"].map(|status| (status.into(), problem.clone().into())));
        }
    }
    // A batch may be empty. An `Option` on its route would say that a line may be null.
    let batch = api.paths.paths.get_mut("/v1/batch").and_then(|path| path.post.as_mut()?.request_body.as_mut());
    if let Some(RefOr::T(body)) = batch {
        body.required = Some(openapi::Required::False);
    }
    close_operations(&mut api);
    api
}

/// Says that an operation has no field beside its one. The derive cannot say that of an enum.
fn close_operations(api: &mut openapi::OpenApi) {
    if let Some(RefOr::T(Schema::OneOf(operations))) =
        api.components.get_or_insert_default().schemas.get_mut("Operation")
    {
        for operation in &mut operations.items {
            if let RefOr::T(Schema::Object(operation)) = operation {
                operation.additional_properties = Some(Box::new(AdditionalProperties::FreeForm(false)));
            }
        }
    }
}

/// A page of events, newest first.
#[derive(Serialize, ToSchema)]
pub struct EventPage {
    events: Vec<ReadEvent>,
    /// The cursor of the next page. It is null only at the end.
    #[schema(required)]
    next: Option<String>,
    /// The position of the first event, for `since` and for marks.
    #[schema(required)]
    newest: Option<String>,
    /// On a timeline, with `marks=true`.
    marks: Option<crate::feed::Marks>,
}

/// An event as it is read.
#[derive(Serialize, ToSchema)]
pub struct ReadEvent {
    key: Key,
    kind: Key,
    time: Time,
    data: Data,
    objects: BTreeMap<String, Filled>,
    mentions: BTreeMap<String, Filled>,
    parents: Vec<Key>,
    location: Option<Location>,
    /// The exact number of sub-events of each kind.
    subevent_counts: BTreeMap<String, u64>,
    /// The newest few sub-events of each kind. Those do not have this field themselves.
    #[schema(no_recursion)]
    subevents: Option<Vec<ReadEvent>>,
    /// Not shown to a scoped token.
    timelines: Option<Vec<Key>>,
    /// Not shown to a scoped token.
    subscribers: Option<Vec<Key>>,
    /// Not shown to a scoped token.
    fanout: Option<bool>,
}

/// One object or a list, as the event was written.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes JSON")]
pub enum Filled {
    One(FilledObject),
    Many(Vec<FilledObject>),
}

/// A reference to an object, filled in.
#[derive(Serialize, ToSchema)]
pub struct FilledObject {
    key: Key,
    /// Null when the object does not exist.
    #[schema(required)]
    data: Option<Data>,
}
