//! The outputs and traces that a folder's runs have written. A resumed run may replace these, and no other file.
//!
//! Each is noted before it appears, so that it is known even if a kill comes before its point is saved.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::journal::Journal;
use crate::failure::{Failure, Result};
use crate::whole_file::Draft;

/// A file as it was written. It has no folder, since a project may move with its results.
#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Stamp {
    name: String,
    bytes: u64,
    /// In seconds and nanoseconds since 1970.
    modified: (i64, i64),
}

impl Stamp {
    fn new(path: &Path, file: &Metadata) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { name, bytes: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

pub(super) struct Written {
    path: PathBuf,
    /// It is opened for the first stamp, so that a run that writes no files has none.
    journal: Option<Journal>,
    stamps: HashSet<Stamp>,
}

impl Written {
    pub(super) fn open(path: PathBuf, is_resumed: bool) -> Result<Self> {
        let mut written = Self { path, journal: None, stamps: HashSet::new() };
        if is_resumed && written.path.exists() {
            written.stamps = written.journal()?.resume()?.into_iter().collect();
        }
        Ok(written)
    }

    fn journal(&mut self) -> Result<&mut Journal> {
        let journal = self.journal.take().map_or_else(|| Journal::open(self.path.clone()), Ok);
        Ok(self.journal.insert(journal.map_err(|error| Failure::unwritable(&self.path, error))?))
    }

    /// Whether the file is just as this run, or one that it resumes, wrote it.
    pub(super) fn contains(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|file| self.stamps.contains(&Stamp::new(path, &file)))
    }

    pub(super) fn note(&mut self, draft: &Draft) -> Result<()> {
        let file = draft.metadata().map_err(|error| Failure::unwritable(draft.path(), error))?;
        let stamp = Stamp::new(draft.path(), &file);
        self.journal()?.append(&stamp).map(|()| _ = self.stamps.insert(stamp))
    }
}
