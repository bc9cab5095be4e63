//! A file that grows by whole lines of JSON. A kill can tear only its last line, which then does not count.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::failure::{Failure, Result};

pub(super) struct Journal {
    path: PathBuf,
    file: File,
    /// Of the lines that count. Whatever follows them goes before the next is written.
    bytes: u64,
}

/// The whole lines of a file, and their bytes.
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<(Vec<T>, u64)> {
    let bytes =
        std::fs::read(path).map_err(|error| Failure::BadInput(format!("cannot read {}: {error}", path.display())))?;
    let whole = &bytes[..memchr::memrchr(b'\n', &bytes).map_or(0, |last| last + 1)];
    let lines = serde_json::Deserializer::from_slice(whole).into_iter().collect::<Result<_, _>>();
    Ok((
        lines.map_err(|error| Failure::BadInput(format!("{} is damaged: {error}", path.display())))?,
        whole.len() as u64,
    ))
}

impl Journal {
    /// Unless it is [resumed](Journal::resume), its first new line replaces all that it holds.
    pub(super) fn open(path: PathBuf) -> std::io::Result<Self> {
        Ok(Self { file: File::options().create(true).append(true).open(&path)?, path, bytes: 0 })
    }

    /// For as long as it is open. Some cluster file systems have no locks, and are no less fit to hold results.
    pub(super) fn try_lock(&self) -> bool {
        !matches!(self.file.try_lock(), Err(TryLockError::WouldBlock))
    }

    pub(super) fn resume<T: DeserializeOwned>(&mut self) -> Result<Vec<T>> {
        read(&self.path).map(|(lines, bytes)| (lines, self.bytes = bytes).0)
    }

    /// Drops all but the lines that count.
    pub(super) fn trim(&self) -> Result<()> {
        let trimmed = self
            .file
            .metadata()
            .and_then(|now| if now.len() > self.bytes { self.file.set_len(self.bytes) } else { Ok(()) });
        trimmed.map_err(|error| Failure::unwritable(&self.path, error))
    }

    pub(super) fn append(&mut self, line: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(line).expect("it has only text keys") + "\n";
        self.trim()?;
        let written = self.file.write_all(line.as_bytes()).and_then(|()| self.file.sync_data());
        self.bytes += if written.is_ok() { line.len() as u64 } else { 0 };
        written.map_err(|error| Failure::unwritable(&self.path, error)).and(self.trim())
    }
}
