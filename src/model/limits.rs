//! The stated limits. `docs/feeds.md` lists them for users.

/// Bytes of UTF-8 in a key, a kind, a role or a timeline's name.
pub const KEY_BYTES: usize = 512;
/// Bytes in `data`, not counting white space between values.
pub const DATA_BYTES: usize = 256 * 1024;
/// Levels of nesting in `data`.
pub const DATA_DEPTH: usize = 64;
/// Names in each of an event's `timelines`, `subscribers`, `parents`, `objects` and `mentions`.
pub const NAMES: usize = 5_000;
/// Subscriptions of one timeline.
pub const SUBSCRIPTIONS: u64 = 100_000;
/// Items in a page.
pub const PAGE: usize = 1_000;
/// A page ends early, with a cursor, once it has this many bytes.
pub const PAGE_BYTES: usize = 16 << 20;
/// Operations in a batch.
pub const BATCH_OPERATIONS: usize = 10_000;
/// Bytes in a request's body or in one line of a file.
pub const BODY_BYTES: usize = 16 << 20;
/// Events that a filter may turn down in one request. The page then ends early, with a cursor.
pub const EXAMINED: usize = 2_000;
/// Events that are counted as unread.
pub const UNREAD: usize = 1_000;
/// Events that are folded into groups.
pub const WINDOW: usize = 10_000;
