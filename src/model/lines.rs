//! Splits input into JSON lines, in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use super::{Invalid, limits::BODY_BYTES};

/// One line that is not blank.
pub struct Line {
    /// Counted from 1, blank lines included.
    pub number: u64,
    /// The line, unless it is over the limit.
    pub text: Result<Vec<u8>, Invalid>,
}

/// The lines of a file, a pipe or a request's body.
pub struct Lines<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    number: u64,
    /// The last line was reported as too long before its end was read.
    overlong: bool,
}

impl<R: Read> Lines<R> {
    /// Starts at the first line.
    pub fn new(input: R) -> Self {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self { input: BufReader::with_capacity(64 * 1024, text), number: 0, overlong: false }
    }

    fn read(&mut self) -> io::Result<Option<Line>> {
        if std::mem::take(&mut self.overlong) {
            self.input.skip_until(b'\n')?;
        }
        let mut text = Vec::new();
        while text.trim_ascii().is_empty() && !self.overlong {
            text.clear();
            if self.input.by_ref().take(BODY_BYTES as u64 + 1).read_until(b'\n', &mut text)? == 0 {
                return Ok(None);
            }
            self.number += 1;
            self.overlong = text.len() > BODY_BYTES && !text.ends_with(b"\n");
        }
        text.truncate(text.trim_ascii_end().len());
        let too_long = || Invalid(format!("the line is over the limit of {} MB", BODY_BYTES >> 20));
        Ok(Some(Line { number: self.number, text: if self.overlong { Err(too_long()) } else { Ok(text) } }))
    }
}

impl<R: Read> Iterator for Lines<R> {
    type Item = io::Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
