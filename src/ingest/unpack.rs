//! Finds the text inside compressed files and archives, by their first bytes and however they are nested.

use std::{
    cell::Cell,
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;

/// Enough to see a tar's mark.
const HEAD_BYTES: u64 = 512;
const DEPTH: usize = 8;
/// A file may expand to this many times its size, plus [`ALLOWANCE`]. Real posts expand some ten times.
const EXPANSION: u64 = 500;
const ALLOWANCE: u64 = 64 << 20;
const ZIP: &[u8] = b"PK\x03\x04";
/// How the files of a personal archive begin that hold its owner and its posts. The others hold private things.
const SCRIPTS: [&str; 4] = ["window.YTD.account.", "window.YTD.tweet.", "window.YTD.tweets.", "Grailbird.data.tweets_"];

/// What is done with the contents. An error from [`Visitor::fault`] ends the whole walk.
pub trait Visitor {
    /// A text in UTF-8.
    fn text(&mut self, name: &str, text: &mut dyn Read) -> io::Result<()>;
    /// The rest of a file or member cannot be read.
    fn fault(&mut self, name: &str, error: io::Error) -> io::Result<()>;
}

/// Visits a stream. Unless the user `named` it, it is skipped if it does not look like posts.
pub fn visit(visitor: &mut dyn Visitor, name: &str, named: bool, input: &mut dyn Read) -> io::Result<()> {
    let meter = Meter::default();
    Walk { visitor, meter: &meter }.member(name, named, 0, &mut Metered { input, meter: &meter, packed: true })
}

/// The same for a file, which spares a zip the copy that a stream needs.
pub fn visit_file(visitor: &mut dyn Visitor, name: &str, named: bool, file: &mut (impl Read + Seek)) -> io::Result<()> {
    let Ok(size) = file.seek(io::SeekFrom::End(0)) else { return visit(visitor, name, named, file) };
    let mut head = [0; ZIP.len()];
    let is_zip = file.rewind().and_then(|()| file.read_exact(&mut head)).is_ok() && head == ZIP;
    file.rewind()?;
    if !is_zip {
        return visit(visitor, name, named, file);
    }
    let meter = Meter { packed: size.into(), ..Meter::default() };
    Walk { visitor, meter: &meter }.zip(name, 0, file).or_else(|error| visitor.fault(name, error))
}

/// Whether a path inside a folder or an archive is a system's own litter, such as macOS's `._` copies.
pub fn is_hidden(path: &Path) -> bool {
    let hidden = |part: &str| part == "__MACOSX" || (part.starts_with('.') && part != ".");
    path.iter().any(|part| hidden(&part.to_string_lossy()))
}

struct Walk<'a> {
    visitor: &'a mut dyn Visitor,
    meter: &'a Meter,
}

impl Walk<'_> {
    /// A fault ends one member, and not those after it.
    fn member(&mut self, name: &str, named: bool, depth: usize, input: &mut dyn Read) -> io::Result<()> {
        match self.unpack(name, named, depth, input) {
            Err(error) if depth == 0 || self.meter.check().is_ok() => self.visitor.fault(name, error),
            ended => ended,
        }
    }

    fn unpack(&mut self, name: &str, named: bool, depth: usize, input: &mut dyn Read) -> io::Result<()> {
        if depth > DEPTH {
            return Err(io::Error::other(format!("it is packed deeper than the limit of {DEPTH} layers")));
        }
        let (mut input, mut head) = (BufReader::with_capacity(1 << 16, input), Vec::new());
        // A lone short post on a pipe must not wait for more.
        let first = input.fill_buf()?;
        let wanted = if first.starts_with(b"{") { HEAD_BYTES.min(first.len() as u64) } else { HEAD_BYTES };
        input.by_ref().take(wanted).read_to_end(&mut head)?;
        let mut input = head.as_slice().chain(input);
        let mut expand = |input: &mut dyn Read| {
            self.unpack(name, named, depth + 1, &mut Metered { input, meter: self.meter, packed: false })
        };
        match head.as_slice() {
            _ if matches!(head.get(257..265), Some(b"ustar\x0000" | b"ustar  \0")) => self.tar(name, depth, &mut input),
            [0x1F, 0x8B, ..] => expand(&mut flate2::bufread::MultiGzDecoder::new(input)),
            [b'B', b'Z', b'h', ..] => expand(&mut bzip2::bufread::MultiBzDecoder::new(input)),
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
                expand(&mut zstd::Decoder::with_buffer(input)?)
            }
            [0xFD, b'7', b'z', b'X', b'Z', ..] => Err(io::Error::other("xz is not read; pipe it through `xz -dc`")),
            _ if head.starts_with(ZIP) => {
                let mut copy = tempfile::tempfile()?;
                io::copy(&mut input, &mut copy)?;
                self.zip(name, depth, &mut copy)
            }
            _ if looks_like_posts(
                &head,
                named || name.rsplit('/').next().is_some_and(|file| file.contains(".json") || file.contains(".ndjson")),
            ) =>
            {
                self.visitor
                    .text(name, &mut DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input))
            }
            _ => Ok(()),
        }
    }

    fn tar(&mut self, name: &str, depth: usize, input: &mut dyn Read) -> io::Result<()> {
        for member in tar::Archive::new(input).entries()? {
            let mut member = member?;
            let path = member.path()?.into_owned();
            if member.header().entry_type().is_file() && !is_hidden(&path) {
                self.member(&format!("{name}/{}", path.display()), false, depth + 1, &mut member)?;
            }
        }
        Ok(())
    }

    fn zip(&mut self, name: &str, depth: usize, file: &mut (impl Read + Seek)) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(file)?;
        // In this order, an archive's `account.js` comes before its posts.
        let paths = (0..archive.len())
            .filter_map(|index| Some((std::path::PathBuf::from(&*archive.name_for_index(index)?.ok()?), index)));
        for (path, index) in paths.filter(|(path, _)| !is_hidden(path)).sorted() {
            let name = format!("{name}/{}", path.display());
            match archive.by_index(index) {
                Ok(mut member) => self.member(
                    &name,
                    false,
                    depth + 1,
                    &mut Metered { input: &mut member, meter: self.meter, packed: false },
                )?,
                Err(error) => self.visitor.fault(&name, error.into())?,
            }
        }
        Ok(())
    }
}

fn looks_like_posts(head: &[u8], expected: bool) -> bool {
    let head = head.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(head).trim_ascii_start();
    if head.starts_with(b"window.YTD.") {
        return SCRIPTS.iter().any(|script| head.starts_with(script.as_bytes()));
    }
    // Text in UTF-16 starts with a byte-order mark, and then has its brace.
    let wide = matches!(head, [0xFF, 0xFE, b'{' | b'[', ..] | [0xFE, 0xFF, 0, b'{' | b'[', ..]);
    let json = head
        .strip_prefix(b"[")
        .unwrap_or(head)
        .trim_ascii_start()
        .strip_prefix(b"{")
        .is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""));
    expected || wide || json || head.starts_with(SCRIPTS[3].as_bytes())
}

/// The bytes of one file, and of all that has been unpacked from it.
#[derive(Default)]
struct Meter {
    packed: Cell<u64>,
    unpacked: Cell<u64>,
}

impl Meter {
    fn check(&self) -> io::Result<()> {
        if self.unpacked.get() > ALLOWANCE + EXPANSION * self.packed.get() {
            return Err(io::Error::other(format!(
                "it expands past the limit of {EXPANSION} times its size; unpack it first"
            )));
        }
        Ok(())
    }
}

struct Metered<'a> {
    input: &'a mut dyn Read,
    meter: &'a Meter,
    packed: bool,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.meter.check()?;
        let (length, count) =
            (self.input.read(buffer)?, if self.packed { &self.meter.packed } else { &self.meter.unpacked });
        count.update(|count| count + length as u64);
        Ok(length)
    }
}
