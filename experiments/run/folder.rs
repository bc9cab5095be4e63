//! The folder that `--out` names.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::record::{Record, SCHEMA};
use crate::failure::{Failure, Result};

pub(super) struct Folder {
    path: PathBuf,
    /// Locked for as long as the run lasts.
    results: File,
}

impl Folder {
    pub(super) fn create(folder: &Path, overwrite: bool, config: &str, settings: &[String]) -> Result<Self> {
        let refused = |cause: &dyn std::fmt::Display| Failure::BadInput(format!("--out {}: {cause}", folder.display()));
        let path = folder.join("results.jsonl");
        let opened =
            std::fs::create_dir_all(folder).and_then(|()| File::options().create(true).append(true).open(&path));
        let results = opened.map_err(|error| refused(&error))?;
        match results.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(refused(&"another run is using it")),
            // Some cluster file systems have no locks, and are no less fit to hold results.
            Ok(()) | Err(TryLockError::Error(_)) => {}
        }
        if !overwrite && results.metadata().map_err(|error| refused(&error))?.len() > 0 {
            return Err(refused(&"it already holds results; pass --overwrite to replace them"));
        }
        let provenance = json!({
            "schema": SCHEMA,
            "version": env!("CARGO_PKG_VERSION"),
            "revision": env!("CROSSLANE_REVISION"),
            "compiler": env!("CROSSLANE_COMPILER"),
            "config": config,
            "set": settings,
        });
        let written = std::fs::write(folder.join("provenance.json"), format!("{provenance:#}\n"))
            .and_then(|()| results.set_len(0));
        written.map_err(|error| refused(&error))?;
        Ok(Self { path, results })
    }

    pub(super) fn append(&mut self, record: &Record) -> Result<()> {
        let line = record.to_json() + "\n";
        self.results
            .write_all(line.as_bytes())
            .map_err(|error| Failure::Failed(format!("{}: {error}", self.path.display())))
    }
}
