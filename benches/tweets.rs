//! Invented tweets at their real size, clustered as in a city, and the same on every run.

use std::{
    f64::consts::TAU,
    fs::File,
    io::{BufWriter, Write},
    ops::Range,
    path::Path,
};

use fastrand::Rng;

pub const CENTRE: (f64, f64) = (30.2672, -97.7431);
/// No post is farther from the centre than this many degrees of latitude, some 13 km.
pub const EDGE: f64 = 0.12;

/// Writes them as JSON lines, and gives the file's size.
pub fn write(path: &Path, numbers: Range<u64>) -> u64 {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path).unwrap());
    numbers.for_each(|number| writeln!(file, "{}", tweet(number)).unwrap());
    let file = file.into_inner().unwrap();
    file.sync_all().unwrap();
    file.metadata().unwrap().len()
}

/// Half are at 2,000 venues, of which a few are very popular. The rest thin out from the centre.
fn point(rng: &mut Rng) -> (f64, f64) {
    let mut venue = Rng::with_seed((rng.f64().powi(3) * 2000.0) as u64);
    let rng = if rng.bool() { &mut venue } else { rng };
    let (degrees, bearing) = (EDGE * rng.f64().powf(1.5), TAU * rng.f64());
    (CENTRE.0 + degrees * bearing.cos(), CENTRE.1 + degrees * bearing.sin() / CENTRE.0.to_radians().cos())
}

fn words(rng: &mut Rng, count: usize) -> String {
    const WORDS: [&str; 12] =
        ["tacos", "music", "downtown", "the", "again", "caf\\u00e9", "&amp;", "🌮", "tonight", "river", "so", "good"];
    Vec::from_iter((0..count).map(|_| WORDS[rng.usize(..WORDS.len())])).join(" ")
}

fn tweet(number: u64) -> String {
    let mut rng = Rng::with_seed(number);
    let (id, user, (lat, lon)) = (
        1_300_000_000_000_000_000 + number * 4_194_304_000,
        (rng.f64().powi(2) * 200_000.0) as u64 + 1,
        point(&mut rng),
    );
    let time =
        jiff::Timestamp::from_second(1_600_000_000 + number as i64).unwrap().strftime("%a %b %d %H:%M:%S +0000 %Y");
    let (text, about) = (words(&mut rng, 18), words(&mut rng, 22));
    let image = format!(r"https:\/\/images.example.com\/profile_images\/{user}\/{:x}_normal.jpg", rng.u64(..));
    let colours = ["background", "link", "sidebar_border", "sidebar_fill", "text"]
        .map(|part| format!(r#""profile_{part}_color":"{:06X}""#, rng.u32(..1 << 24)))
        .join(",");
    let size = r#"{"w":1200,"h":900,"resize":"fit"}"#;
    let photo = format!(
        r#"{{"id":{id},"id_str":"{id}","indices":[90,113],"media_url":"{image}","media_url_https":"{image}","url":"https:\/\/t.example\/abcdefghij","type":"photo","sizes":{{"thumb":{size},"small":{size},"medium":{size},"large":{size}}}}}"#
    );
    let photos = vec![photo.as_str(); rng.usize(1..7)].join(",");
    format!(
        concat!(
            r#"{{"created_at":"{time}","id":{id},"id_str":"{id}","text":"{text}","source":"\u003ca href=\"https:\/\/example.com\" rel=\"nofollow\"\u003eAn app\u003c\/a\u003e","#,
            r#""truncated":false,"in_reply_to_status_id":null,"in_reply_to_status_id_str":null,"in_reply_to_user_id":null,"in_reply_to_user_id_str":null,"in_reply_to_screen_name":null,"#,
            r#""user":{{"id":{user},"id_str":"{user}","name":"User {user}","screen_name":"user{user}","location":"Austin, TX","url":null,"description":"{about}","translator_type":"none","#,
            r#""protected":false,"verified":false,"followers_count":321,"friends_count":456,"listed_count":7,"favourites_count":8901,"statuses_count":23456,"created_at":"{time}","#,
            r#""utc_offset":null,"time_zone":null,"geo_enabled":true,"lang":null,"contributors_enabled":false,"is_translator":false,{colours},"profile_background_image_url":"{image}","#,
            r#""profile_background_image_url_https":"{image}","profile_image_url":"{image}","profile_image_url_https":"{image}","default_profile":false,"following":null,"notifications":null}},"#,
            r#""geo":{{"type":"Point","coordinates":[{lat:.6},{lon:.6}]}},"coordinates":{{"type":"Point","coordinates":[{lon:.6},{lat:.6}]}},"#,
            r#""place":{{"id":"c3f37afa9efcf94b","url":"https:\/\/api.example.com\/1.1\/geo\/id\/c3f37afa9efcf94b.json","place_type":"city","name":"Austin","full_name":"Austin, TX","country_code":"US","#,
            r#""country":"United States","bounding_box":{{"type":"Polygon","coordinates":[[[-97.928935,30.127892],[-97.928935,30.518799],[-97.580513,30.518799],[-97.580513,30.127892]]]}},"attributes":{{}}}},"#,
            r#""contributors":null,"is_quote_status":false,"quote_count":0,"reply_count":0,"retweet_count":0,"favorite_count":0,"#,
            r#""entities":{{"hashtags":[],"urls":[],"user_mentions":[],"symbols":[],"media":[{photo}]}},"extended_entities":{{"media":[{photos}]}},"#,
            r#""favorited":false,"retweeted":false,"possibly_sensitive":false,"filter_level":"low","lang":"en","timestamp_ms":"1600000000000"}}"#,
        ),
        time = time,
        id = id,
        text = text,
        user = user,
        about = about,
        colours = colours,
        image = image,
        lat = lat,
        lon = lon,
        photo = photo,
        photos = photos,
    )
}
