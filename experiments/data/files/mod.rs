//! A file, or a folder of parts, as a source.

mod csv;
mod ipc;
mod listing;
mod parquet;
mod parquet_types;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use arrow_array::ArrayRef;
use rayon::prelude::*;

pub(crate) use self::listing::Listing;
use super::selection::Selection;
use super::{Attribute, Batch, types};
use crate::config::Keys;
use crate::failure::{Failure, Result, suggestion};

pub(super) const KEYS: &[&str] = &[
    "file",
    "key",
    "values",
    "delimiter",
    "header",
    "skip_rows",
    "skip_after_header",
    "skip_footer",
    "null",
    "types",
    "quote",
    "decimal",
    "date_format",
];
const DIALECT_KEYS: &[&str] = KEYS.split_at(3).1;

/// What is wrong with a file. Its name is added later.
pub(super) type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Parquet,
    Arrow,
    /// With the delimiter that its name suggests.
    Text {
        delimiter: u8,
    },
}

impl Format {
    pub(crate) fn of(path: &Path) -> Result<Self, String> {
        Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("parquet" | "parq" | "pq") => Self::Parquet,
            Some("arrow" | "arrows" | "feather" | "ipc") => Self::Arrow,
            Some("csv" | "txt") => Self::Text { delimiter: b',' },
            Some("tsv" | "tab") => Self::Text { delimiter: b'\t' },
            _ => return Err(format!("the name of {} must end in .parquet, .arrow, .csv or .tsv", path.display())),
        })
    }
}

/// One file whose columns have been found.
struct Part {
    attributes: Vec<Attribute>,
    rows: u64,
    read: Box<dyn Fn() -> Result<Vec<Batch>, Cause> + Send + Sync>,
}

pub(super) struct File {
    pub(super) listing: Arc<Listing>,
    pub(super) attributes: Vec<Attribute>,
    pub(super) rows: u64,
    parts: Vec<(PathBuf, Part)>,
}

impl File {
    /// Every point of a sweep opens its files, and to open text is to read it all. So they are remembered.
    pub(super) fn open(keys: &Keys, folder: &Path, selection: &Selection) -> Result<Arc<Self>> {
        static OPENED: LazyLock<Mutex<HashMap<String, Arc<File>>>> = LazyLock::new(Mutex::default);
        let given = Vec::from_iter(KEYS.iter().map(|key| keys.node.get(key).map(|node| node.to_json())));
        let (identity, opened) = (format!("{folder:?} {given:?}"), || OPENED.lock().expect("no holder panics"));
        if let Some(file) = opened().get(&identity) {
            return Ok(file.clone());
        }
        let file = Arc::new(Self::open_parts(keys, folder, selection)?);
        opened().insert(identity, file.clone());
        Ok(file)
    }

    fn open_parts(keys: &Keys, folder: &Path, selection: &Selection) -> Result<Self> {
        let refuse = |cause| keys.error("file", cause);
        let name = keys.require::<String>("file")?;
        let path = folder.join(&name);
        if let Err(error) = path.metadata() {
            return Err(refuse(format!("cannot open {}: {error}{}", path.display(), nearest_file(&path))));
        }
        let listing = Listing::of(folder, &name).map_err(|cause| refuse(unreadable(&path, cause)))?;
        let open = |part: PathBuf| {
            let opened =
                match if listing.folders.is_empty() { Format::of(&part).map_err(refuse)? } else { Format::Parquet } {
                    Format::Text { delimiter } => csv::open(&part, csv::Dialect::parse(keys, delimiter)?, selection),
                    binary => {
                        if let Some(key) = DIALECT_KEYS.iter().find(|key| keys.is_own(key)) {
                            return Err(keys.error(key, "only CSV and TSV files take this"));
                        }
                        if binary == Format::Parquet {
                            parquet::open(&part, selection)
                        } else {
                            ipc::open(&part, selection)
                        }
                    }
                };
            match opened.map_err(|cause| cause.downcast::<Failure>()) {
                Ok(opened) => Ok((part, opened)),
                Err(Ok(failure)) => Err(failure.with_context(format_args!("in {}", part.display()))),
                Err(Err(cause)) => Err(refuse(unreadable(&part, cause))),
            }
        };
        let parts: Vec<_> = listing.parts.par_iter().cloned().map(open).collect::<Result<_>>()?;
        let attributes = common_attributes(&parts).map_err(refuse)?;
        Ok(Self { listing: Arc::new(listing), attributes, rows: parts.iter().map(|(_, part)| part.rows).sum(), parts })
    }

    /// The types may differ from part to part.
    pub(super) fn batches(&self) -> Result<Vec<Batch>> {
        let read =
            |(path, part): &(PathBuf, Part)| (part.read)().map_err(|cause| Failure::BadInput(unreadable(path, cause)));
        Ok(self.parts.par_iter().map(read).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

fn unreadable(path: &Path, cause: Cause) -> String {
    format!("cannot read {}: {cause}", path.display())
}

fn common_attributes(parts: &[(PathBuf, Part)]) -> Result<Vec<Attribute>, String> {
    let (first, mut common) = (parts[0].0.display(), parts[0].1.attributes.clone());
    for (path, part) in &parts[1..] {
        let names = |columns: &[Attribute]| Vec::from_iter(columns.iter().map(Attribute::name)).join("`, `");
        let (path, found, expected) = (path.display(), names(&part.attributes), names(&common));
        if found != expected {
            return Err(format!("{path} has the columns `{found}`, and {first} `{expected}`; name them in `values`"));
        }
        for (common, column) in common.iter_mut().zip(&part.attributes) {
            let both = types::common(common.data_type(), column.data_type());
            common.field.set_data_type(both.ok_or_else(|| format!("in {path} {column}, and in {first} {common}"))?);
            common.unwritable_type = common.unwritable_type.or(column.unwritable_type);
        }
    }
    Ok(common)
}

/// Readers give each wanted column once, in the file's order.
#[derive(Clone)]
struct Projection {
    stored: Vec<usize>,
    wanted: Vec<usize>,
}

impl Projection {
    fn new(attributes: &[Attribute]) -> Self {
        let wanted = Vec::from_iter(attributes.iter().map(|column| column.position));
        Self { stored: BTreeSet::from_iter(wanted.iter().copied()).into_iter().collect(), wanted }
    }

    fn arrange(&self, stored: &[ArrayRef]) -> Batch {
        self.wanted.iter().map(|wanted| stored[self.stored.partition_point(|other| other < wanted)].clone()).collect()
    }
}

/// A hint at the most similar file beside a missing one.
fn nearest_file(path: &Path) -> String {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let files = folder.read_dir().into_iter().flatten().flatten().filter(|entry| Format::of(&entry.path()).is_ok());
    let names = Vec::from_iter(files.map(|entry| entry.file_name().to_string_lossy().into_owned()));
    match path.file_name().filter(|_| !names.is_empty()) {
        Some(wanted) => format!("; {}", suggestion(&wanted.to_string_lossy(), names.iter().map(String::as_str))),
        None => String::new(),
    }
}
