//! Keeps cubins on disk. A file holds a checksum, the kernel's symbol, a zero and the image.
//!
//! The cache only saves time: a damaged entry is compiled again, and an unwritable folder is
//! done without.

use std::ffi::CStr;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::compile::{Cubin, Digest, hash};
use crate::Result;

/// Where Crosslane keeps what it can make again. `scripts/setup.sh` follows the same rule.
pub(super) fn folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    variable("CROSSLANE_CACHE_DIR").or_else(|| Some(user_cache()?.join("crosslane")))
}

pub(super) fn get_or_insert(
    folder: Option<&Path>,
    key: &Digest,
    compile: impl FnOnce() -> Result<Cubin>,
) -> Result<Cubin> {
    let Some(folder) = folder else { return compile() };
    let path = path_of(folder, key);
    if let Some(cubin) = read(&path) {
        return Ok(cubin);
    }
    let cubin = compile()?;
    if let Err(error) = write(folder, &path, &cubin) {
        tracing::debug!("could not cache a kernel in {}: {error}", folder.display());
    }
    Ok(cubin)
}

pub(super) fn has(folder: &Path, key: &Digest) -> bool {
    path_of(folder, key).exists()
}

fn path_of(folder: &Path, key: &Digest) -> PathBuf {
    folder.join(key.map(|byte| format!("{byte:02x}")).concat())
}

fn read(path: &Path) -> Option<Cubin> {
    let bytes = std::fs::read(path).ok()?;
    let (checksum, body) = bytes.split_first_chunk()?;
    let symbol = CStr::from_bytes_until_nul(body).ok().filter(|_| hash([body]) == *checksum)?;
    Some(Cubin { symbol: symbol.to_owned(), image: body[symbol.count_bytes() + 1..].to_vec() })
}

/// Renames a finished file into place, so that other processes see all of it or none.
fn write(folder: &Path, path: &Path, cubin: &Cubin) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let body = [cubin.symbol.as_bytes_with_nul(), &cubin.image].concat();
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&hash([&body]))?;
    file.write_all(&body)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cubin() -> Cubin {
        Cubin { symbol: c"kernel".to_owned(), image: (0..100_000).map(|i| i as u8).collect() }
    }

    fn get(folder: &Path) -> Cubin {
        get_or_insert(Some(folder), &[7; 32], || Ok(cubin())).unwrap()
    }

    #[test]
    fn a_damaged_entry_is_compiled_again_and_mended() {
        let folder = tempfile::tempdir().unwrap();
        get(folder.path());
        let entry = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
        for len in [0, 10, 32, 36, 50_000] {
            std::fs::File::options().write(true).open(&entry).unwrap().set_len(len).unwrap();
            assert_eq!(get(folder.path()), cubin());
            assert_eq!(get_or_insert(Some(folder.path()), &[7; 32], || panic!("not cached")), Ok(cubin()));
        }
    }

    #[test]
    fn an_unwritable_folder_is_done_without() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(get(&file.path().join("not a folder")), cubin());
    }

    #[test]
    fn racing_writers_leave_one_whole_entry() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert_eq!(get(folder.path()), cubin()));
            }
        });
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
