//! Files that appear whole or not at all. Each is written as a hidden draft beside its place, and then renamed.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::failure::{Failure, Result};

/// The name is fixed, so that the next try replaces a draft that a kill left behind.
fn draft_of(path: &Path) -> PathBuf {
    let mut name = std::ffi::OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ".partial".as_ref()]);
    path.with_file_name(name)
}

pub(crate) fn write_draft<E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&File) -> Result<(), E>,
) -> Result<(), E> {
    discard(path);
    let file = File::create_new(draft_of(path))?;
    write(&file).and_then(|()| Ok(file.sync_all()?)).inspect_err(|_| discard(path))
}

pub(crate) fn publish(path: &Path) -> Result<()> {
    std::fs::rename(draft_of(path), path).map_err(|error| Failure::unwritable(path, error))
}

pub(crate) fn discard(path: &Path) {
    let _ = std::fs::remove_file(draft_of(path));
}

pub(crate) fn draft(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write_draft(path, |mut file| file.write_all(content.as_ref())).map_err(|error| Failure::unwritable(path, error))
}

pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    draft(path, content).and_then(|()| publish(path))
}
