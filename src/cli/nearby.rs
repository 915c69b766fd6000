//! `platform nearby`

use anyhow::Result;

use super::output::{self, Format};
use crate::{
    config::Settings,
    model::{Location, Time, to_json},
    nearby::{Found, Rings, Search},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Degrees north
    #[arg(long, allow_negative_numbers = true)]
    lat: f64,
    /// Degrees east
    #[arg(long, allow_negative_numbers = true)]
    lon: f64,
    /// How many posts, at most [default: 50]
    #[arg(long)]
    limit: Option<usize>,
    /// Where the page before ended
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,
    /// The outer edge of each ring, in km [default: 1,2,5,10]
    #[arg(long)]
    rings: Option<Rings>,
    /// Only posts from this time on, such as 2020-01-31T00:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// Only posts from before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(
    Arguments { lat, lon, limit, cursor, rings, since, until, format }: Arguments,
    settings: &Settings,
) -> Result<()> {
    Time::in_order(since, until)?;
    let mut search = Search::new(Location::new(lat, lon)?, limit, cursor.as_deref())?;
    (search.rings, search.since, search.until) = (rings, since, until);
    let results = settings.open_posts().await?.search(&search).await?;
    if format.json {
        return output::line(to_json(&results));
    }
    if results.events.is_empty() {
        eprintln!("there are no posts near there");
        return Ok(());
    }
    let row = |Found { post, distance_m, tier_km, approximate }| {
        let author = post.author.map(|author| author.data.handle.map_or_else(|| author.key.to_string(), String::from));
        let distance = format!("{}{distance_m:.0} m", if approximate { "~" } else { "" });
        [
            format!("{tier_km} km"),
            distance,
            format!("{:.19}Z", post.time.to_string()),
            author.unwrap_or_default(),
            post.data.text,
        ]
    };
    output::table(["RING", "DISTANCE", "TIME", "AUTHOR", "TEXT"], results.events.into_iter().map(row))?;
    results.next.iter().for_each(|next| eprintln!("more: --cursor {next}"));
    Ok(())
}
