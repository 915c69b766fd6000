//! Invented posts around a few cities: some from the past day, and then a steady trickle.

use std::{f64::consts::TAU, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, stream};

use super::link::{Failure, Lines, Protocol};
use crate::{
    model::{Key, Location, Time, to_json},
    nearby::{Author, Content, Post, Profile},
};

const CITIES: [(&str, f64, f64); 8] = [
    ("austin", 30.2672, -97.7431),
    ("berlin", 52.52, 13.405),
    ("lagos", 6.5244, 3.3792),
    ("lima", -12.0464, -77.0428),
    ("london", 51.5072, -0.1276),
    ("mumbai", 19.076, 72.8777),
    ("sydney", -33.8688, 151.2093),
    ("tokyo", 35.6762, 139.6503),
];
const AUTHORS: [&str; 6] = ["walker", "cyclist", "baker", "birder", "busker", "commuter"];
const SIGHTS: [&str; 8] = [
    "A queue round the block",
    "Live music",
    "Fresh bread",
    "A double rainbow",
    "Someone's lost umbrella",
    "A very good dog",
    "Free books",
    "The best coffee so far",
];
const SPOTS: [&str; 6] =
    ["by the river", "at the market", "outside the station", "in the park", "on the corner", "near the old bridge"];
const PAST_POSTS: i64 = 800;
const DAY_MICROS: i64 = 86_400_000_000;
const PACE: Duration = Duration::from_millis(250);

pub struct Demo;

#[async_trait]
impl Protocol for Demo {
    async fn connect(&self) -> Result<Lines, Failure> {
        let past = (0..PAST_POSTS).map(|_| Time::from_micros(Time::now().micros() - fastrand::i64(0..DAY_MICROS)));
        let present = stream::repeat(()).then(async |()| tokio::time::sleep(PACE).await).map(|()| Time::now());
        Ok(stream::iter(past).chain(present).map(|time| Ok(to_json(&invent(time)?).into())).boxed())
    }
}

fn invent(time: Time) -> anyhow::Result<Post> {
    let pick = |words: &[&'static str]| words[fastrand::usize(..words.len())];
    let (city, lat, lon) = CITIES[fastrand::usize(..CITIES.len())];
    // Most are near the centre, and a few are 9 km out.
    let (degrees, bearing) = (0.002 + 0.08 * fastrand::f64().powi(2), TAU * fastrand::f64());
    let round = |degrees: f64| (degrees * 1e5).round() / 1e5;
    let location = Location::observed(
        round(lat + degrees * bearing.cos()),
        round(lon + degrees * bearing.sin() / lat.to_radians().cos()),
    );
    let handle = format!("{city}_{}", pick(&AUTHORS));
    Ok(Post {
        key: Key::new(format!("demo:{}", Key::generate()))?,
        time,
        data: Content { text: format!("{} {}", pick(&SIGHTS), pick(&SPOTS)), ..Content::default() },
        author: Some(Author {
            key: Key::new(format!("demo:user:{handle}"))?,
            data: Profile { handle: Some(handle.into()), name: None },
        }),
        location,
    })
}
