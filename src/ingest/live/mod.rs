//! Live sources. Each runs under a lease, so that two processes never open the same connection.
//!
//! One that can resume reads only as fast as it stores. The others never wait: they write to a spool, and a second
//! loop stores from there.

mod demo;
mod http;
mod jetstream;
mod link;
mod mastodon;
mod oauth;
mod progress;
mod spool;
mod twitter;
mod x;

use anyhow::Result;
use link::{Heard, Link, Protocol};
use progress::{Budget, Progress};
use spool::Spool;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Batch, Hints, Ingest, Report, Settings, Splitter, settings::Kind, sink::Sink};
use crate::{
    control::{Account, Gap, Hold},
    model::Time,
    runtime::Check,
};

/// Why a source ended without a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It was told to.
    Stopped,
    /// Its budget is spent, so it should not be started again.
    Spent,
}

pub async fn run(
    ingest: &Ingest,
    name: &str,
    settings: &Settings,
    report: &Report,
    stop: &CancellationToken,
) -> Result<Ending> {
    let checks = ["", " lease", " store"].map(|part| ingest.health.passing(format!("source {name}{part}")));
    let [connection, lease, store] = checks.each_ref().map(|check| Check::clone(check));
    // If the control store loses it, what this process remembers stands.
    let mut progress = Progress::default();
    loop {
        let role = format!("source:{name}");
        let Some(hold) = Hold::take(&ingest.control, &role, ingest.lease, &lease, stop).await else {
            return Ok(Ending::Stopped);
        };
        progress = progress.resumed(hold.saved()?);
        let sink = Sink::new(ingest, name, settings, report, Some(store.clone()), hold.stop())?;
        let session = Session {
            ingest,
            name,
            settings,
            sink,
            heard: progress.heard.into(),
            hold: &hold,
            progress: Mutex::new(progress),
        };
        let ended = session.run(connection.clone()).await;
        progress = session.progress.into_inner();
        progress.heard = session.heard.into_inner();
        let lapsed = !hold.is_good();
        hold.release(&progress).await;
        if stop.is_cancelled() || !lapsed {
            return ended;
        }
    }
}

/// One tenure of a source's lease.
struct Session<'a> {
    ingest: &'a Ingest,
    name: &'a str,
    settings: &'a Settings,
    sink: Sink<'a>,
    hold: &'a Hold,
    progress: Mutex<Progress>,
    /// Apart from the rest, which is locked while it is being saved, since reading must not wait for that.
    heard: parking_lot::Mutex<Option<Time>>,
}

impl Session<'_> {
    async fn run(&self, check: Check) -> Result<Ending> {
        let protocol: Box<dyn Protocol> = match self.settings.kind {
            Kind::Jetstream => return self.resuming(check).await,
            Kind::X => Box::new(x::X::new(self.name, self.settings)?),
            Kind::Twitter => Box::new(twitter::Twitter::new(self.settings)?),
            Kind::Mastodon => Box::new(mastodon::Mastodon::new(self.settings)?),
            Kind::Demo => Box::new(demo::Demo),
            Kind::Files => anyhow::bail!("it is for files: run `platform ingest --source {} FILE…`", self.name),
        };
        let spool = Spool::open(self.ingest.storage.file("spool")?.join(self.name), self.settings.spool_bytes())?;
        let listen = async {
            let ended = self.listen(Link::new(&*protocol, self.settings.stall(), check), &spool).await;
            spool.close();
            anyhow::Ok(ended)
        };
        tokio::try_join!(listen, self.drain(&spool))?.0
    }

    async fn resuming(&self, check: Check) -> Result<Ending> {
        self.sink.prepare().await?;
        let jetstream = jetstream::Jetstream::new(self.settings, self.progress.lock().await.cursor.clone());
        let mut link = Link::new(&jetstream, self.settings.stall(), check);
        while let Some(heard) = self.hold.stop().run_until_cancelled(link.next()).await {
            let Heard::Lines(mut lines) = heard? else {
                tracing::info!(source = self.name, "connected");
                self.save(|progress| progress.cursor = jetstream.cursor()).await;
                continue;
            };
            if let Some(gap) = jetstream.advance(&mut lines) {
                self.missed(gap).await;
            }
            if !lines.is_empty() {
                self.store(lines.iter().flat_map(|line| [line, &b"\n"[..]])).await?;
                self.save(|progress| progress.cursor = jetstream.cursor()).await;
            }
        }
        Ok(Ending::Stopped)
    }

    /// Moves lines from the connection to the spool.
    async fn listen(&self, mut link: Link<'_>, spool: &Spool) -> Result<Ending> {
        let (mut budget, stop) = (Budget::new(self.settings), self.hold.stop());
        let ended = 'listening: loop {
            if let Err(ending) = budget.reserve(&self.progress, self.hold).await {
                break Ok(ending);
            }
            let lines = match stop.run_until_cancelled(link.next()).await {
                None => break Ok(Ending::Stopped),
                Some(Err(error)) => break Err(error),
                Some(Ok(Heard::Lines(lines))) => lines,
                Some(Ok(Heard::Connected)) => {
                    tracing::info!(source = self.name, "connected");
                    let to = Time::now();
                    let from = self.heard.lock().replace(to);
                    if let Some(from) = from.filter(|_| self.settings.kind != Kind::Demo) {
                        self.missed(Gap { from, to }).await;
                    }
                    self.save(|_| ()).await;
                    continue;
                }
            };
            for line in lines.iter().filter(|line| !line.trim_ascii().is_empty()) {
                if self.settings.kind == Kind::X && x::is_post(line) {
                    if let Err(ending) = budget.reserve(&self.progress, self.hold).await {
                        break 'listening Ok(ending);
                    }
                    budget.spend();
                }
                spool.push(line)?;
            }
            *self.heard.lock() = Some(Time::now());
            if spool.is_full() {
                tracing::warn!(
                    source = self.name,
                    "the spool is full, so the connection is closed until the store catches up"
                );
                link.close();
                stop.run_until_cancelled(spool.half_empty()).await;
            }
        };
        budget.refund(&mut *self.progress.lock().await);
        ended
    }

    /// Moves lines from the spool to the store, until the spool is closed and empty.
    async fn drain(&self, spool: &Spool) -> Result<()> {
        self.sink.prepare().await?;
        while let Some(segment) = spool.take().await {
            self.store([&*tokio::fs::read(&segment.path).await?]).await?;
            spool.remove(&segment)?;
            self.save(|_| ()).await;
        }
        Ok(())
    }

    async fn store(&self, pieces: impl IntoIterator<Item = &[u8]>) -> Result<()> {
        let mut splitter = Splitter::new(self.name);
        pieces.into_iter().for_each(|piece| splitter.push(piece, true));
        let batch: Batch = std::iter::from_fn(|| splitter.chunk(&mut Hints::default())).collect();
        for fault in &batch.unreadable {
            tracing::warn!(source = self.name, cause = fault.cause, "a record cannot be read");
        }
        batch.remarks.iter().for_each(|remark| tracing::warn!(source = self.name, "{remark}"));
        self.sink.take(batch).await
    }

    async fn missed(&self, gap: Gap) {
        tracing::warn!(source = self.name, from = %gap.from, to = %gap.to, "gap: posts from this time were missed");
        self.sink.count(&Account { gaps: vec![gap], ..Account::default() }).await;
    }

    /// A save that fails only means that more is replayed, or that a gap is reported longer than it was.
    async fn save(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.progress.lock().await;
        change(&mut progress);
        progress.heard = *self.heard.lock();
        if let Err(error) = self.hold.save(&*progress).await {
            tracing::debug!(source = self.name, error = format!("{error:#}"), "its progress was not saved");
        }
    }
}
