//! The lists that are being read from the store, so that requests which lack the same one share a read.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::list::List;

/// What is read of each list.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cargo {
    Tops,
    Heads,
    Runs,
}

/// By each list's fingerprint.
#[derive(Default)]
pub struct Flights(Mutex<HashMap<(u64, Cargo), watch::Receiver<()>>>);

/// One read. It lands when this is dropped, however it ended.
pub struct Flight<'a> {
    flights: &'a Flights,
    cargo: Cargo,
    lists: Vec<u64>,
    landed: watch::Sender<()>,
}

/// Another's read.
pub struct Awaited(watch::Receiver<()>);

impl Flights {
    pub fn depart(&self, cargo: Cargo) -> Flight<'_> {
        Flight { flights: self, cargo, lists: Vec::new(), landed: watch::Sender::new(()) }
    }
}

impl Flight<'_> {
    /// Takes `list` along, unless another flight has it.
    pub fn board(&mut self, list: &List) -> Option<Awaited> {
        let fingerprint = list.fingerprint();
        match self.flights.0.lock().entry((fingerprint, self.cargo)) {
            Entry::Occupied(other) => return Some(Awaited(other.get().clone())),
            Entry::Vacant(free) => free.insert(self.landed.subscribe()),
        };
        self.lists.push(fingerprint);
        None
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        let mut flying = self.flights.0.lock();
        self.lists.iter().for_each(|list| drop(flying.remove(&(*list, self.cargo))));
    }
}

impl Awaited {
    pub async fn landed(mut self) {
        let _nothing_is_ever_sent = self.0.changed().await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::feed::list::Family;

    #[test]
    fn a_list_is_on_one_flight_until_that_is_dropped() {
        let (flights, list) = (Flights::default(), Family::All.only());
        let (mut first, mut second) = (flights.depart(Cargo::Runs), flights.depart(Cargo::Runs));
        assert!(first.board(&list).is_none());
        assert!(flights.depart(Cargo::Heads).board(&list).is_none());
        let mut awaited = Box::pin(second.board(&list).unwrap().landed());
        assert_eq!(awaited.as_mut().now_or_never(), None);
        drop(first);
        assert_eq!(awaited.now_or_never(), Some(()));
        assert!(second.board(&list).is_none());
    }
}
