//! Feeds. The tests in `shared` run once on each store.

mod access;
mod limits;
mod model;
mod readme;
mod sqlite;

#[path = "."]
mod embedded {
    const STORE: crate::support::Store = crate::support::Store::Embedded;

    #[expect(clippy::duplicate_mod, reason = "one body for both stores")]
    mod shared;
}

#[path = "."]
mod on_servers {
    const STORE: crate::support::Store = crate::support::Store::Servers;

    mod cassandra;
    mod cold;
    mod keyspace;
    mod outages;
    mod overlap;
    mod own_servers;
    mod shared;
}
