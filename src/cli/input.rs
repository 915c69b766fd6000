//! Files named on the command line, read behind a progress bar.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

/// A bar for all of `files`, each of which is checked before any is read.
pub fn progress(files: &[PathBuf]) -> Result<ProgressBar> {
    let mut total = 0;
    for file in files.iter().filter(|file| *file != Path::new("-")) {
        let metadata = file.metadata().with_context(|| format!("cannot read {}", file.display()))?;
        ensure!(!metadata.is_dir(), "{} is a folder; name the files in it", file.display());
        total += metadata.len();
    }
    bar(total)
}

/// A bar for this many bytes, or a spinner for none.
pub fn bar(total: u64) -> Result<ProgressBar> {
    let template = if total == 0 {
        "{spinner} {bytes}, {bytes_per_sec}"
    } else {
        "{wide_bar} {bytes} of {total_bytes}, {eta} left"
    };
    Ok(ProgressBar::new(total).with_style(ProgressStyle::with_template(template)?))
}

/// The file, or standard input for `-`.
pub fn open(file: &Path, progress: &ProgressBar) -> Result<Box<dyn Read + Send>> {
    if file == Path::new("-") {
        return Ok(Box::new(progress.wrap_read(std::io::stdin())));
    }
    Ok(Box::new(progress.wrap_read(File::open(file).with_context(|| format!("cannot read {}", file.display()))?)))
}
