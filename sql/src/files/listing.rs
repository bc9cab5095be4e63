//! The files that a source's `file` stands for.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Cause, Format};

/// A file, or a folder of Parquet parts.
pub struct Listing {
    /// As the user gives it.
    pub name: String,
    /// The same within its folder.
    pub path: PathBuf,
    /// In the order in which they are read, with `part-2` before `part-10`.
    pub parts: Vec<PathBuf>,
    /// Those in which a new part would be read too, with their links resolved. A file has none.
    pub folders: BTreeSet<PathBuf>,
}

impl Listing {
    pub(super) fn of(folder: &Path, name: &str) -> Result<Self, Cause> {
        let path = folder.join(name);
        let mut listing = Self { name: name.to_owned(), path: path.clone(), parts: vec![], folders: BTreeSet::new() };
        if !path.is_dir() {
            return Ok(Self { parts: vec![path], ..listing });
        }
        let root = path.canonicalize()?;
        // A table's partitions and its `data` folder hold its old files too.
        let is_within_table = |folder: &&Path| name_of(folder).contains('=') || name_of(folder) == "data";
        root.ancestors().take_while(is_within_table).filter_map(Path::parent).try_for_each(refuse_table)?;
        listing.add_folder(&path, &root)?;
        listing.parts.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
        // A link such as `latest` beside what it leads to must not double any rows.
        let mut seen = BTreeSet::new();
        listing.parts.retain(|part| seen.insert(part.canonicalize().unwrap_or_else(|_| part.clone())));
        if listing.parts.is_empty() { Err("it is a folder with no .parquet files".into()) } else { Ok(listing) }
    }

    /// The files of an input that is only to be kept from harm, and so need not be readable.
    pub fn leniently(folder: &Path, name: &str) -> Self {
        Self::of(folder, name).unwrap_or_else(|_| {
            let path = folder.join(name);
            Self { name: name.to_owned(), folders: path.canonicalize().into_iter().collect(), parts: Vec::new(), path }
        })
    }

    fn add_folder(&mut self, folder: &Path, root: &Path) -> Result<(), Cause> {
        let real = folder.canonicalize()?;
        if real != root && root.starts_with(&real) {
            return Err(format!("{} is a link to a folder above it", folder.display()).into());
        }
        if !self.folders.insert(real) {
            return Ok(());
        }
        refuse_table(folder)?;
        let entries = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<BTreeSet<_>>>()?;
        for entry in entries.into_iter().filter(|entry| !is_hidden(entry)) {
            let named = |error| format!("{}: {error}", entry.display());
            let target = entry.metadata().map_err(named)?;
            if target.is_dir() {
                self.add_folder(&entry, root)?;
            } else if target.is_file() && is_parquet(&entry).map_err(named)? {
                self.parts.push(entry);
            }
        }
        Ok(())
    }
}

/// The inode, the size and the time of the last write. A file that is missing has none.
pub(super) type Stamp = Option<(u64, u64, i64, i64)>;

pub(super) fn stamps<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<Stamp> {
    let stamp = |path: &PathBuf| path.metadata().ok().map(|it| (it.ino(), it.size(), it.mtime(), it.mtime_nsec()));
    paths.into_iter().map(stamp).collect()
}

fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// Writers mark their own files with a dot or an underscore. A partition such as `_year=2024` is none of those.
fn is_hidden(path: &Path) -> bool {
    name_of(path).starts_with('.') || (name_of(path).starts_with('_') && !name_of(path).contains('='))
}

/// Hive and others give their parts no extension, so the first bytes count as well as the name. A part that
/// is damaged, encrypted or compressed as a whole counts too, so that it is an error and no lost rows.
fn is_parquet(path: &Path) -> std::io::Result<bool> {
    let is_compressed =
        path.extension().is_some_and(|last| ["gz", "gzip", "zst", "bz2", "xz"].iter().any(|&it| last == it));
    if Format::of(&if is_compressed { path.with_extension("") } else { path.to_owned() }) == Ok(Format::Parquet) {
        return Ok(true);
    }
    let mut magic = Vec::new();
    File::open(path)?.take(4).read_to_end(&mut magic)?;
    Ok(magic == b"PAR1" || magic == b"PARE")
}

/// Only such a table's log knows which of its files are current, and which of their rows are deleted.
fn refuse_table(folder: &Path) -> Result<(), Cause> {
    let mut metadata = folder.join("metadata").read_dir().into_iter().flatten().flatten();
    let format = match () {
        () if folder.join("_delta_log").is_dir() => "a Delta Lake",
        () if folder.join(".hoodie").is_dir() => "a Hudi",
        () if metadata.any(|entry| name_of(&entry.path()).contains(".metadata.json")) => "an Iceberg",
        () => return Ok(()),
    };
    let remedy = "export its current rows to plain Parquet files";
    Err(format!("{} is {format} table, whose files also hold old and deleted rows; {remedy}", folder.display()).into())
}
