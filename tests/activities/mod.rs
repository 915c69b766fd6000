//! `platform activities`. The tests in `shared` run once on each store.

mod kinds;
mod workshop;

#[path = "."]
mod embedded {
    const STORE: crate::support::Store = crate::support::Store::Embedded;

    #[expect(clippy::duplicate_mod, reason = "one body for both stores")]
    mod shared;
}

#[path = "."]
mod on_servers {
    const STORE: crate::support::Store = crate::support::Store::Servers;

    mod own_servers;
    mod redis;
    mod shared;
}
