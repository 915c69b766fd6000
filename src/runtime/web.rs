//! What the clients of other people's web servers share.

use std::time::Duration;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use reqwest::header::{HeaderMap, RETRY_AFTER};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `text` as one part of a URL, with all but RFC 3986's unreserved characters escaped.
pub fn escape(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, RESERVED)
}

/// The wait that `Retry-After` asks for, in seconds or as a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until = || Timestamp::now().duration_until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp()).try_into().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

/// The error of a server that has been silent for `stall`.
pub fn stalled(stall: Duration) -> anyhow::Error {
    anyhow::anyhow!("the server sent nothing for {stall:?}")
}
