//! The nearby page and the console. They hold no data, so they need no token, and they load nothing from other hosts.

use axum::{
    Router,
    http::{HeaderName, header},
    routing::get,
};

use super::Settings;

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 13] = [
    ("/", HTML, include_str!("nearby.html")),
    ("/console", HTML, include_str!("console.html")),
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/assets/land.svg", "image/svg+xml", include_str!("land.svg")),
    ("/assets/common.js", SCRIPT, include_str!("common.js")),
    ("/assets/nearby.js", SCRIPT, include_str!("nearby.js")),
    ("/assets/coordinates.js", SCRIPT, include_str!("coordinates.js")),
    ("/assets/maps.js", SCRIPT, include_str!("maps.js")),
    ("/assets/console.js", SCRIPT, include_str!("console.js")),
    ("/assets/timeline.js", SCRIPT, include_str!("timeline.js")),
    ("/assets/roles.js", SCRIPT, include_str!("roles.js")),
    ("/assets/reference.js", SCRIPT, include_str!("reference.js")),
];

pub fn routes(settings: &Settings) -> Router {
    let tiles = settings
        .tiles
        .as_deref()
        .and_then(|tiles| url::Url::parse(tiles).ok())
        .map(|tiles| tiles.origin().ascii_serialization());
    let policy = format!(
        "default-src 'self'; img-src 'self' {}; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
        tiles.unwrap_or_default()
    );
    let headers = |kind: &str| -> [(HeaderName, String); 4] {
        [
            (header::CONTENT_TYPE, kind.into()),
            (header::CONTENT_SECURITY_POLICY, policy.clone()),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
            (header::CACHE_CONTROL, "no-cache".into()),
        ]
    };
    FILES.into_iter().fold(Router::new(), |routes, (path, kind, text)| routes.route(path, get((headers(kind), text))))
}
