//! Posts as JSON lines, CSV and GeoJSON.

use std::io::Write;

use anyhow::Result;
use futures::TryStreamExt;
use serde_json::{Value, json};

use super::{Post, Posts, Results, Selection};
use crate::model::{Location, to_json};

/// What an export is written as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Form {
    /// The markers and then the posts, which `platform ingest` reads back
    Jsonl,
    /// For a spreadsheet
    Csv,
    /// For a map
    Geojson,
}

const COLUMNS: [&str; 11] = ["key", "time", "lat", "lon", "place", "author", "handle", "name", "text", "url", "source"];

impl Posts {
    /// Writes the posts that are selected, in constant memory.
    pub async fn export(&self, selection: Selection, form: Form, mut output: impl Write) -> Result<()> {
        let mut posts = self.store.dump(selection);
        match form {
            Form::Jsonl => {
                let mut markers = self.store.dump_markers();
                while let Some(marker) = markers.try_next().await? {
                    writeln!(output, r#"{{"marker":{}}}"#, to_json(&marker))?;
                }
                while let Some(post) = posts.try_next().await? {
                    writeln!(output, "{}", to_json(&post))?;
                }
            }
            Form::Csv => {
                let mut table = csv::Writer::from_writer(&mut output);
                table.write_record(COLUMNS).map_err(std::io::Error::from)?;
                while let Some(post) = posts.try_next().await? {
                    table.write_record(cells(post)).map_err(std::io::Error::from)?;
                }
                table.flush()?;
            }
            Form::Geojson => {
                write!(output, r#"{{"type":"FeatureCollection","features":["#)?;
                let mut comma = "";
                while let Some(post) = posts.try_next().await? {
                    let spot = post.spot(self.settings.max_place_km * 1000.0);
                    let more = json!({"approximate": spot != post.location});
                    write!(output, "{}\n{}", std::mem::replace(&mut comma, ","), feature(&post, spot, more))?;
                }
                writeln!(output, "\n]}}")?;
            }
        }
        Ok(output.flush()?)
    }
}

impl Results {
    /// The page as a GeoJSON feature collection, which also has `next`.
    pub fn to_geojson(&self) -> String {
        let features = self.events.iter().map(|found| {
            let more =
                json!({"distance_m": found.distance_m, "tier_km": found.tier_km, "approximate": found.approximate});
            feature(&found.post, found.post.location, more)
        });
        json!({"type": "FeatureCollection", "features": Value::from_iter(features), "next": self.next}).to_string()
    }
}

fn feature(post: &Post, spot: Option<Location>, mut properties: Value) -> Value {
    let author = post.author.as_ref();
    for (name, value) in [
        ("time", json!(post.time)),
        ("text", json!(post.data.text)),
        ("url", json!(post.data.url)),
        ("place", json!(post.data.place.as_ref().map(|place| &place.name))),
        ("author", json!(author.map(|author| &author.key))),
        ("handle", json!(author.map(|author| &author.data.handle))),
        ("source", json!(post.data.source)),
    ] {
        properties[name] = value;
    }
    let geometry = spot.map(|spot| json!({"type": "Point", "coordinates": [spot.lon(), spot.lat()]}));
    json!({"type": "Feature", "id": post.key, "geometry": geometry, "properties": properties})
}

fn cells(Post { key, time, data, author, location }: Post) -> [String; COLUMNS.len()] {
    // A spreadsheet would run a cell that starts like a formula.
    let text =
        |text: &str| if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text.into() };
    let degrees = |axis: fn(Location) -> f64| location.map(|point| axis(point).to_string()).unwrap_or_default();
    let (author, profile) = author.map(|author| (author.key.to_string(), author.data)).unwrap_or_default();
    [
        text(&key),
        time.to_string(),
        degrees(Location::lat),
        degrees(Location::lon),
        text(&data.place.map(|place| place.name).unwrap_or_default()),
        text(&author),
        text(&profile.handle.unwrap_or_default()),
        text(&profile.name.unwrap_or_default()),
        text(&data.text),
        text(&data.url),
        text(&data.source),
    ]
}
