//! `platform up`

use anyhow::Result;
use futures::{FutureExt, future::join_all};
use itertools::Itertools;

use super::{Platform, activities, feed_server, ingest, listen, role};
use crate::config::Settings;

pub async fn run(arguments: feed_server::Arguments, settings: &Settings, platform: &Platform) -> Result<()> {
    role::run(&arguments.role, settings, platform, async |opened, stop| {
        let autostart =
            settings.source.0.iter().filter(|(_, source)| source.autostart).map(|(name, _)| name.clone()).collect_vec();
        let mut roles = vec![feed_server::serve(opened, arguments.listen, stop.clone()).boxed_local()];
        if !settings.subscriber.is_empty() || !settings.feed.publish.is_empty() {
            roles.push(listen::serve(opened, stop.clone()).boxed_local());
        }
        if !opened.control().await?.names().is_empty() {
            roles.push(activities::serve(opened, stop.clone()).boxed_local());
        }
        if !autostart.is_empty() {
            roles.push(ingest::autostart(opened, &autostart, stop.clone()).boxed_local());
        }
        // A role that fails stops the others, which still drain.
        let roles = roles.into_iter().map(|role| role.map(|ended| ended.inspect_err(|_| stop.cancel())));
        join_all(roles).await.into_iter().collect()
    })
    .await
}
