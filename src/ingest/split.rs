//! Finds the records in a text, whether they are lines, items of an array, or printed over many lines.
//!
//! Between records it skips what only joins them. After a broken one it looks for the next line that begins like it.

use std::{iter::from_fn, ops::Range};

use memchr::{memchr, memchr_iter, memmem, memrchr};
use serde::de::{Deserialize, IgnoredAny};
use serde_json::{
    StreamDeserializer,
    de::{Read, SliceRead, StrRead},
};
use simdutf8::compat::from_utf8;

use super::{
    Batch, Hints,
    format::{Fault, Fields},
};
use crate::model::limits::BODY_BYTES;

/// Records in a chunk, unless a page brings more at once.
pub(super) const CHUNK: usize = 256;
/// A record that is unfinished at this size is tried again only as it grows by a quarter, so that time stays linear.
const SMALL_BYTES: usize = 64 * 1024;
/// The most that is checked for UTF-8 for one chunk.
const SWEEP_BYTES: usize = 2 << 20;
/// The longest `NAME =` before the array of a script, and the deepest indent of a record.
const LEAD_BYTES: usize = 100;

/// Takes a text in pieces of any size, and gives what is in it.
pub struct Splitter {
    name: String,
    buffer: Vec<u8>,
    /// Where the unread part of the buffer starts, on which line, and after how much white space on that line.
    start: usize,
    line: u64,
    indent: usize,
    /// The unread size below which there is no use in trying.
    wait_for: usize,
    /// The indent of a broken record, whose end is being looked for.
    lost: Option<usize>,
    ended: bool,
}

impl Splitter {
    /// `name` is what faults call the text.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            buffer: Vec::new(),
            start: 0,
            line: 1,
            indent: 0,
            wait_for: 0,
            lost: None,
            ended: false,
        }
    }

    /// Adds the next piece, and says whether it is the last.
    pub fn push(&mut self, piece: &[u8], last: bool) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(piece);
        self.ended = last;
    }

    /// The next few records, of those that are complete.
    pub fn chunk(&mut self, hints: &mut Hints) -> Option<Batch> {
        let buffer = std::mem::take(&mut self.buffer);
        let chunk = self.chunk_of(&buffer, hints);
        self.buffer = buffer;
        chunk
    }

    /// Adds a piece, which is empty at the end, and gives the records that are then complete. What was `scouted` in it
    /// stands for that stretch if no record is open there and no archive has named its owner.
    pub(super) fn read(&mut self, piece: &[u8], scouted: Option<Scouted>, hints: &mut Hints) -> Vec<Batch> {
        let (mut chunks, mut from) = (Vec::new(), 0);
        if let Some(Scouted { span, lines, chunks: found }) = scouted {
            self.push(&piece[..span.start], false);
            chunks.extend(from_fn(|| self.chunk(hints)));
            from = span.start;
            if self.start == self.buffer.len() && self.lost.is_none() && hints.owner.is_none() {
                chunks.extend(found);
                (self.line, from) = (self.line + lines, span.end);
            }
        }
        self.push(&piece[from..], piece.is_empty());
        chunks.extend(from_fn(|| self.chunk(hints)));
        chunks
    }

    fn chunk_of(&mut self, buffer: &[u8], hints: &mut Hints) -> Option<Batch> {
        let (mut batch, from) = (Batch::default(), self.start);
        let checked = utf8_start(&buffer[from..]);
        while batch.len() < CHUNK {
            let rest = Rest { bytes: &buffer[self.start..], text: checked.get(self.start - from..).unwrap_or("") };
            let Some(length) = self.step(rest, hints, &mut batch) else { break };
            // The faults inside a page do not know where the page is.
            for fault in batch.unreadable.iter_mut().rev().take_while(|fault| fault.place.is_empty()) {
                fault.place = self.place();
            }
            let passed = &rest.bytes[..length];
            self.line += memchr_iter(b'\n', passed).count() as u64;
            self.indent = match passed {
                [.., b'\n'] => 0,
                [b' ' | b'\t'] => self.indent + 1,
                _ => self.indent,
            };
            (self.start, self.wait_for) = (self.start + length, 0);
        }
        (batch.len() > 0).then_some(batch)
    }

    /// Deals with what comes next and gives its length, or `None` if more must arrive first.
    fn step(&mut self, unread: Rest<'_>, hints: &mut Hints, batch: &mut Batch) -> Option<usize> {
        let rest = unread.bytes;
        if let Some(indent) = self.lost {
            let found = next_record(rest, indent);
            self.lost = self.lost.filter(|_| found.is_none());
            return found.or(Some(rest.len().saturating_sub(2 * LEAD_BYTES)).filter(|length| *length > 0));
        }
        let cause = match rest.first()? {
            b' ' | b'\t' | b'\r' | b'\n' | b',' | b';' | b'[' | b']' => return Some(1),
            b'{' if !self.ended && rest.len() < self.wait_for && !rest.trim_ascii_end().ends_with(b"}") => return None,
            b'{' => match record(unread, hints, batch) {
                Ok((length, Ok(()))) => return Some(length),
                Ok((length, Err(cause))) => {
                    self.fault(batch, cause);
                    return Some(length);
                }
                Err(error) if !error.is_eof() => format!("it is not JSON: {}", without_place(&error)),
                Err(_) if rest.len() > BODY_BYTES => format!("the record is over the limit of {} MB", BODY_BYTES >> 20),
                Err(_) if self.ended => "the record is cut off".into(),
                Err(_) => {
                    self.wait_for = if rest.len() < SMALL_BYTES { 0 } else { (rest.len() / 4 * 5).min(BODY_BYTES + 1) };
                    return None;
                }
            },
            _ => {
                let lead = &rest[..rest.len().min(LEAD_BYTES)];
                let line = memchr(b'\n', lead).map(|end| &lead[..end]);
                let is_script = lead.starts_with(b"window.YTD.") || lead.starts_with(b"Grailbird.data.");
                match (memchr(b'=', lead), line) {
                    (Some(end), _) if is_script => return Some(end + 1),
                    // A stream that was asked for with `delimited=length`.
                    (_, Some(line)) if line.trim_ascii().iter().all(u8::is_ascii_digit) => return Some(line.len()),
                    (_, None) if !self.ended && lead.len() < LEAD_BYTES => return None,
                    _ => "it is not a JSON object".into(),
                }
            }
        };
        self.fault(batch, cause);
        self.lost = Some(self.indent.min(LEAD_BYTES));
        Some(1)
    }

    fn fault(&self, batch: &mut Batch, cause: String) {
        batch.unreadable.push(Fault { place: self.place(), cause });
    }

    fn place(&self) -> String {
        format!("{}:{}", self.name, self.line)
    }
}

/// The records of the whole lines in a piece, which were read with no knowledge of what comes before it.
pub(super) struct Scouted {
    span: Range<usize>,
    lines: u64,
    chunks: Vec<Batch>,
}

impl Scouted {
    /// Finds nothing if the lines have a fault or name an owner, since those bear on what follows.
    pub(super) fn find(piece: &[u8], hints: &Hints) -> Option<Self> {
        let span = memmem::find(piece, b"\n{")? + 1..memrchr(b'\n', piece)? + 1;
        let (mut splitter, mut hints) = (Splitter { ended: true, ..Splitter::new("") }, hints.clone());
        let chunks = from_fn(|| splitter.chunk_of(&piece[span.clone()], &mut hints));
        let chunks = chunks.map(|chunk| chunk.unreadable.is_empty().then_some(chunk)).collect::<Option<_>>()?;
        hints.owner.is_none().then_some(Self { span, lines: splitter.line - 1, chunks })
    }
}

/// What is unread, and the start of that as text. Checking UTF-8 in one sweep spares the parser a fifth of its time.
#[derive(Clone, Copy)]
struct Rest<'a> {
    bytes: &'a [u8],
    text: &'a str,
}

fn utf8_start(bytes: &[u8]) -> &str {
    let bytes = &bytes[..bytes.len().min(SWEEP_BYTES)];
    from_utf8(bytes).or_else(|error| from_utf8(&bytes[..error.valid_up_to()])).unwrap_or_default()
}

/// Reads the object that `rest` begins with. Gives its length, and why it was of no use if it was not.
fn record(rest: Rest<'_>, hints: &mut Hints, batch: &mut Batch) -> serde_json::Result<(usize, Result<(), String>)> {
    // The parser takes a number that is cut off after one of these for a wrong one, and not for an unfinished one.
    let cut = rest.bytes.iter().rev().take(2).take_while(|byte| b"-+.eE".contains(byte)).count();
    let text = &rest.bytes[..rest.bytes.len() - cut];
    let fields = first::<Fields>(StrRead::new(rest.text)).or_else(|_| first(SliceRead::new(text)));
    let (length, read) = match fields {
        Ok((fields, length)) => (length, fields.read(&text[..length], hints, batch)),
        Err(error) if error.is_eof() => return Err(error),
        Err(error) => (first::<IgnoredAny>(SliceRead::new(text))?.1, Err(named(&error, text))),
    };
    let describe = |error: anyhow::Error| error.downcast_ref().map_or_else(|| format!("{error:#}"), without_place);
    Ok((length, read.map_err(|error| format!("{:.300}", describe(error)))))
}

/// Puts the field at fault before an error of the one scan. Tracking that on every record would slow it down.
fn named(error: &serde_json::Error, text: &[u8]) -> anyhow::Error {
    let tracked = serde_path_to_error::deserialize::<_, Fields>(&mut serde_json::Deserializer::from_slice(text));
    let field = tracked.err().and_then(|tracked| Some(format!("`{}`: ", tracked.path().iter().next()?)));
    anyhow::anyhow!("{}{}", field.unwrap_or_default(), without_place(error))
}

fn first<'a, T: Deserialize<'a>>(text: impl Read<'a>) -> serde_json::Result<(T, usize)> {
    let mut values = StreamDeserializer::new(text);
    let value = values.next().unwrap_or_else(|| Err(serde::de::Error::custom("it is empty")))?;
    Ok((value, values.byte_offset()))
}

/// The parser counts from where it began, which is not where the file does.
pub(super) fn without_place(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).into()
}

/// The first brace that opens a line at no more than `indent`, or that follows the end of an item there.
fn next_record(text: &[u8], indent: usize) -> Option<usize> {
    memchr_iter(b'\n', text).find_map(|end| {
        let line = &text[end + 1..];
        let depth = line.iter().take(indent).take_while(|byte| b" \t".contains(byte)).count();
        let opening = [&b"{"[..], b"}, {", b"},{"].into_iter().find(|opening| line[depth..].starts_with(opening))?;
        // A record that opens its line is left with its indent, for that to be counted.
        Some(if opening.len() == 1 { end + 1 } else { end + depth + opening.len() })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scouts_change_nothing_that_is_read() {
        let post = r#"{"id_str": "1", "text": "é", "created_at": "2020-01-01T00:00:00Z"}"#;
        let others = [
            "{\"statuses\": [\n{\"id_str\": \"2\", \"text\": \"\", \"created_at\": \"2020-01-01T00:00:00Z\"}\n]}",
            r#"{"account": {"accountId": "7"}}"#,
            r#"{"delete": {"status": {"id": 1}}}"#,
            r#"{"text": "cut"#,
            r#"  {"a": oops}"#,
            "nonsense",
            "",
        ];
        let (mut rng, mut scouted) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..2_000 {
            let lines = (0..20).map(|_| others.get(rng.usize(..4 * others.len())).copied().unwrap_or(post));
            let (text, size) = (lines.collect::<Vec<_>>().join("\n"), rng.usize(50..500));
            let [alone, helped] = [false, true].map(|is_helped| {
                let (mut splitter, mut hints) = (Splitter::new("text"), Hints::default());
                let chunks = text.as_bytes().chunks(size).chain([&[][..]]).flat_map(|piece| {
                    let found = Scouted::find(piece, &Hints::default()).filter(|_| is_helped);
                    scouted += found.as_ref().map_or(0, |found| found.lines);
                    splitter.read(piece, found, &mut hints)
                });
                format!("{:?}", chunks.collect::<Batch>())
            });
            assert_eq!(helped, alone, "{size} {text}");
        }
        assert!(scouted > 10_000, "{scouted}");
    }
}
