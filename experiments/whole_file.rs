//! Files that appear whole or not at all. Each is written as a hidden draft beside its place, and then renamed.

use std::fs::{File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use tempfile::TempPath;

use crate::failure::{Failure, Result};

/// The sole right to write a file's draft. Dropping it removes the draft.
pub(crate) struct Draft {
    // Declared first, so that the name is gone before the lock is.
    name: TempPath,
    locked: File,
    path: PathBuf,
}

/// The name is fixed, so that the next try clears away a draft that a kill left behind.
fn draft_of(path: &Path) -> PathBuf {
    let mut name = std::ffi::OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ".partial".as_ref()]);
    path.with_file_name(name)
}

/// Opens a draft that this process's parent has claimed.
pub(crate) fn open_draft(path: &Path) -> io::Result<File> {
    File::options().write(true).truncate(true).open(draft_of(path))
}

/// Writes a whole file, in place of any that is there.
pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    Draft::holding(path, content)?.publish(true)
}

/// With its links and its dots resolved, whether or not it exists yet.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_default().components().fold(PathBuf::new(), |mut place, component| {
        match component {
            Component::ParentDir => _ = place.pop(),
            name => place.push(name),
        }
        place.canonicalize().unwrap_or(place)
    })
}

pub(crate) fn exists_already(path: &Path) -> Failure {
    Failure::BadInput(format!("cannot write {}: it exists; pass --overwrite to replace it", path.display()))
}

impl Draft {
    /// Makes an empty draft, unless another run has one.
    pub(crate) fn claim(path: &Path) -> Result<Self> {
        let (name, unwritable) = (draft_of(path), |error| Failure::unwritable(path, error));
        let taken = || {
            let remedy = format!("if none is, remove {}", name.display());
            Failure::BadInput(format!("cannot write {}: another run is writing it; {remedy}", path.display()))
        };
        // A file that was locked only after its owner renamed or removed it is no longer the draft.
        let is_the_draft = |file: &File| {
            let identity = |file: io::Result<Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
            identity(file.metadata()) == identity(name.symlink_metadata())
        };
        if let Ok(earlier) = File::options().write(true).open(&name) {
            if earlier.try_lock().is_err() || !is_the_draft(&earlier) {
                return Err(taken());
            }
            std::fs::remove_file(&name).map_err(unwritable)?;
        }
        let locked = match File::create_new(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(taken()),
            created => created.map_err(unwritable)?,
        };
        // On a file system without locks, having created the file is what keeps other runs away.
        if matches!(locked.try_lock(), Err(TryLockError::WouldBlock)) || !is_the_draft(&locked) {
            return Err(taken());
        }
        Ok(Self { name: TempPath::try_from_path(name).map_err(unwritable)?, locked, path: path.to_owned() })
    }

    pub(crate) fn holding(path: &Path, content: impl AsRef<[u8]>) -> Result<Self> {
        let mut draft = Self::claim(path)?;
        let written = draft.locked.write_all(content.as_ref()).and_then(|()| draft.locked.sync_all());
        written.map(|()| draft).map_err(|error| Failure::unwritable(path, error))
    }

    /// Where it is to appear.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Its size and its date, which publishing keeps.
    pub(crate) fn metadata(&self) -> io::Result<Metadata> {
        self.locked.metadata()
    }

    pub(crate) fn publish(self, may_replace: bool) -> Result<()> {
        let Self { name, locked: _locked, path } = self;
        let published = if may_replace { name.persist(&path) } else { name.persist_noclobber(&path) };
        published.map_err(|refusal| match refusal.error.kind() {
            ErrorKind::AlreadyExists => exists_already(&path),
            _ => Failure::unwritable(&path, refusal.error),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_has_one_owner_and_replaces_nothing_unasked() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rows.csv");
        std::fs::write(draft_of(&path), "left by a kill").unwrap();
        let first = Draft::holding(&path, "first").unwrap();
        assert!(Draft::claim(&path).is_err_and(|failure| failure.to_string().contains("another run is writing it")));
        first.publish(false).unwrap();

        assert_eq!(Draft::holding(&path, "second").unwrap().publish(false), Err(exists_already(&path)));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "first");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
