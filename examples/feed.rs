//! A friends' timeline through the library, in a throwaway folder: `cargo run --example feed`.

use event_platform::{
    config::Settings,
    feed::{Feed, Paging},
    model::{Event, Key, Object, Subscription, parse},
    runtime::{Health, Storage},
};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    // `settings.open_feed` opens the stores that the settings choose.
    let feed = Feed::open(&Settings::defaults().feed, &Storage::embedded(&folder), &Health::default()).await?;

    let (ada, friends) = (Key::new("ada")?, Key::new("bo_friends")?);
    feed.put_object(Object { key: ada.clone(), kind: None, data: r#"{"name": "Ada"}"#.parse()? }).await?;
    feed.subscribe(Subscription::new(friends.clone(), ada.clone())).await?;

    let post = Event { timelines: ada.into(), objects: parse(br#"{"author": "ada"}"#)?, ..Event::default() };
    let parents = Vec::from_iter(feed.publish(post).await?.key).try_into()?;
    feed.publish(Event { kind: Key::new("like")?, parents, ..Event::default() }).await?;

    println!("{}", feed.timeline(&friends, Paging::default()).await?.json);
    Ok(())
}
