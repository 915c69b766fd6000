//! The land of the world map, as dots that are worked out from OpenStreetMap's country boundaries.

use std::fmt::Write;

use country_boundaries::{BOUNDARIES_ODBL_60X30, CountryBoundaries, LatLon};
use itertools::Itertools;
use tokio::sync::OnceCell;

/// One dot for each degree, from 84° north to 60° south.
pub async fn svg() -> &'static str {
    static SVG: OnceCell<String> = OnceCell::const_new();
    SVG.get_or_init(async || tokio::task::spawn_blocking(draw).await.expect("drawing does not fail")).await
}

fn draw() -> String {
    let countries = CountryBoundaries::from_reader(BOUNDARIES_ODBL_60X30).expect("the boundaries are built in");
    let mut path = String::new();
    for lat in -60..84 {
        let is_land = |lon: &i32| {
            LatLon::new(f64::from(lat) + 0.5, f64::from(*lon) + 0.5).is_ok_and(|point| !countries.ids(point).is_empty())
        };
        for (_, run) in (-180..180).chunk_by(is_land).into_iter().filter(|(land, _)| *land) {
            let run = run.collect_vec();
            write!(path, "M{} {}h{}", f64::from(run[0]) + 0.5, -f64::from(lat) - 0.5, run.len() as f64 - 0.9)
                .expect("a string takes any text");
        }
    }
    let stroke = r##"stroke="#8a94a3" stroke-width=".62" stroke-linecap="round" stroke-dasharray="0 1""##;
    format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="-180 -90 360 180"><path {stroke} d="{path}"/></svg>"#)
}
