//! Reads Parquet, Arrow and CSV files as people really save them, and folders of Parquet parts.
//!
//! Opening settles every column's type, and reading gives rows a piece at a time. `docs/data.md` has the rules.

mod column;
mod csv;
mod hive;
mod ipc;
mod listing;
mod parquet;
mod parquet_types;
mod union;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{ArrayRef, UInt32Array, new_null_array};
use crosslane_operators::query::{ArrowType, Type};
use rayon::prelude::*;

pub use self::column::{Column, Misnamed, Selection};
pub use self::csv::{Declared, Dialect};
pub use self::listing::Listing;
use self::listing::{Stamp, stamps};
use self::union::Origin;
use crate::names::suggestion;
use crate::types;

/// Some rows, as an array for each column.
pub type Batch = Vec<ArrayRef>;

/// What is wrong with a file. Its name is added later.
type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a file cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// It is missing, damaged or ambiguous.
    #[error("{0}")]
    Unreadable(String),
    /// A CSV file's header lacks a selected column.
    #[error("{0}")]
    Misnamed(Misnamed),
    /// It is too large for the memory.
    #[error(transparent)]
    Runtime(crosslane_runtime::Error),
}

impl From<Refusal> for crosslane_runtime::Error {
    fn from(refusal: Refusal) -> Self {
        if let Refusal::Runtime(error) = refusal { error } else { Self::Invalid(refusal.to_string()) }
    }
}

/// The kinds of file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// Apache Parquet.
    Parquet,
    /// Arrow IPC, as a file or as a saved stream.
    Arrow,
    /// CSV or TSV.
    Text {
        /// The one that its name suggests.
        delimiter: u8,
    },
}

impl Format {
    /// The format that a name stands for, in any letter case.
    pub fn of(path: &Path) -> Result<Self, String> {
        Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("parquet" | "parq" | "pq") => Self::Parquet,
            Some("arrow" | "arrows" | "feather" | "ipc") => Self::Arrow,
            Some("csv" | "txt") => Self::Text { delimiter: b',' },
            Some("tsv" | "tab") => Self::Text { delimiter: b'\t' },
            _ => return Err(format!("the name of {} must end in .parquet, .arrow, .csv or .tsv", path.display())),
        })
    }
}

/// The Arrow types in which rows are wanted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Types {
    /// See [`types::held`].
    Held,
    /// Any that give a table's columns the same types.
    ForEngine,
}

/// Reads one file. A column is named by its position there.
trait Reader: Send + Sync {
    /// The rows of each piece that can be read alone.
    fn pieces(&self) -> Vec<u64>;

    /// There is at least one column, and they are in rising order.
    fn read(&self, piece: usize, columns: &[usize]) -> Result<Vec<Batch>, Cause>;

    /// The same in whichever Arrow types for those values the engine takes with the least work.
    fn read_for_engine(&self, piece: usize, columns: &[usize]) -> Result<Vec<Batch>, Cause> {
        self.read(piece, columns)
    }

    /// The bytes of text or of nested values that a column has in a piece, if the file says.
    fn heap_bytes(&self, _piece: usize, _column: usize) -> Option<u64> {
        None
    }

    /// A column's least and greatest value in each piece, if the file has them and they can be trusted.
    fn bounds(&self, _column: usize) -> Option<[ArrayRef; 2]> {
        None
    }
}

/// One file whose columns have been found.
struct Part {
    path: PathBuf,
    columns: Vec<Column>,
    reader: Box<dyn Reader>,
}

/// Rows that can be read alone, such as a row group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Piece {
    part: usize,
    index: usize,
    /// How many there are.
    pub rows: u64,
}

/// A file or a folder of parts, whose columns are known and whose rows are not yet read.
pub struct File {
    listing: Arc<Listing>,
    format: Format,
    columns: Vec<Column>,
    parts: Vec<Part>,
    /// For each part, where it has each column.
    origins: Vec<Vec<Origin>>,
    /// Those of its parts, and of its folders, before any was read.
    stamps: [Vec<Stamp>; 2],
    opened_with: (PathBuf, Dialect, Selection),
}

impl File {
    /// Opens what `name` stands for within a folder. Only the selected columns get their types, and may be read.
    pub fn open(folder: &Path, name: &str, dialect: &Dialect, selection: &Selection) -> Result<Self, Refusal> {
        let path = folder.join(name);
        if let Err(error) = path.metadata() {
            return Err(Refusal::Unreadable(format!("cannot open {}: {error}{}", path.display(), nearest_file(&path))));
        }
        let listing = Listing::of(folder, name).map_err(|cause| refusal(&path, cause))?;
        let format = if path.is_dir() { Format::Parquet } else { Format::of(&path).map_err(Refusal::Unreadable)? };
        let (wanted, stamps) = (selection.wanted(), [stamps(&listing.parts), stamps(&listing.folders)]);
        let open = |part: &PathBuf| {
            let opened = match format {
                Format::Parquet => parquet::open(part, &wanted),
                Format::Arrow => ipc::open(part),
                Format::Text { delimiter } => csv::open(part, dialect.usually_parted_by(delimiter), selection),
            };
            opened.map_err(|cause| refusal(part, cause))
        };
        let parts: Vec<_> = listing.parts.par_iter().map(open).collect::<Result<_, _>>()?;
        let (columns, origins) = union::unite(&parts, hive::columns(&listing));
        let opened_with = (folder.to_owned(), dialect.clone(), selection.clone());
        Ok(Self { listing: Arc::new(listing), format, columns, parts, origins, stamps, opened_with })
    }

    /// Whether any of its parts has been written or removed since it was opened.
    pub(crate) fn has_changed(&self) -> bool {
        stamps(&self.listing.parts) != self.stamps[0]
    }

    /// The file as it is now, if it has changed or may have gained a part.
    pub fn reopened(&self) -> Result<Option<Self>, Refusal> {
        let is_stale = self.has_changed() || stamps(&self.listing.folders) != self.stamps[1];
        let (folder, dialect, selection) = &self.opened_with;
        is_stale.then(|| Self::open(folder, &self.listing.name, dialect, selection)).transpose()
    }

    /// The files that it reads.
    pub fn listing(&self) -> &Arc<Listing> {
        &self.listing
    }

    /// Those of all its parts, and then those that its folders' names give.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// In the order of their rows.
    pub fn pieces(&self) -> Vec<Piece> {
        let of_part = |(part, Part { reader, .. }): (usize, &Part)| {
            reader.pieces().into_iter().enumerate().map(move |(index, rows)| Piece { part, index, rows })
        };
        self.parts.iter().enumerate().flat_map(of_part).collect()
    }

    /// The columns at these positions, of which there must be one or more, each in its [`types::held`] type.
    pub fn read(&self, piece: Piece, columns: &[usize]) -> crosslane_runtime::Result<Vec<Batch>> {
        self.read_as(piece, columns, Types::Held)
    }

    pub(crate) fn read_as(
        &self,
        piece: Piece,
        columns: &[usize],
        types: Types,
    ) -> crosslane_runtime::Result<Vec<Batch>> {
        let unreadable = |cause| refusal(&self.parts[piece.part].path, cause).into();
        self.read_piece(piece, columns, types).map_err(unreadable)
    }

    /// Whether reading so many columns one by one takes no more work than reading them together. It gives the same batches.
    pub(crate) fn decodes_apart(&self, columns: usize) -> bool {
        matches!(self.format, Format::Parquet) && (2..=parquet::MOST_READERS).contains(&columns)
    }

    /// About as many as those columns take once they are read.
    pub(crate) fn bytes(&self, piece: Piece, columns: &[usize]) -> u64 {
        const USUAL_TEXT_BYTES: u64 = 24;
        let bytes = |&column: &usize| match self.columns[column].field.data_type().primitive_width() {
            Some(width) => piece.rows * width as u64,
            None => {
                let stored = self.origins[piece.part][column].stored();
                let heap = stored.and_then(|at| self.parts[piece.part].reader.heap_bytes(piece.index, at));
                piece.rows * 8 + heap.unwrap_or(piece.rows * USUAL_TEXT_BYTES)
            }
        };
        columns.iter().map(bytes).sum()
    }

    fn read_piece(&self, piece: Piece, columns: &[usize], types: Types) -> Result<Vec<Batch>, Cause> {
        const MOST_ROWS: usize = 1 << 20;
        let origins = &self.origins[piece.part];
        let stored = HashSet::<_>::from_iter(columns.iter().filter_map(|&column| origins[column].stored()));
        let mut stored = Vec::from_iter(stored);
        stored.sort_unstable();
        let batches = match stored[..] {
            [] => vec![Batch::new()],
            _ if types == Types::ForEngine => self.parts[piece.part].reader.read_for_engine(piece.index, &stored)?,
            _ => self.parts[piece.part].reader.read(piece.index, &stored)?,
        };
        // Columns that a part does not store come in the same batches as those that it does.
        let most_rows = if stored.is_empty() { parquet::BATCH_ROWS } else { MOST_ROWS };
        let slices = batches.into_par_iter().flat_map(|batch| {
            let rows = batch.first().map_or(piece.rows as usize, |first| first.len());
            (0..rows)
                .into_par_iter()
                .step_by(most_rows)
                .map(move |start| (batch.clone(), start, most_rows.min(rows - start)))
        });
        let arrange = |(batch, start, rows): (Batch, usize, usize)| -> Result<Batch, Cause> {
            let array = |&column: &usize| match origins[column] {
                Origin::Stored(at) => {
                    let array = batch[stored.partition_point(|&other| other < at)].slice(start, rows);
                    let [own, wanted] =
                        [array.data_type(), self.columns[column].field.data_type()].map(ArrowType::column_type);
                    let is_taken = types == Types::ForEngine && own == wanted && !matches!(own, Type::Carried(_));
                    if is_taken { Ok(array) } else { self.held(column, &array) }
                }
                ref constant => self.repeated(column, constant, rows),
            };
            columns.iter().map(array).collect()
        };
        slices.map(arrange).collect()
    }

    fn held(&self, column: usize, array: &ArrayRef) -> Result<ArrayRef, Cause> {
        let Column { field, .. } = &self.columns[column];
        let misfit = |error| format!("in the column `{}`: {error}", field.name()).into();
        types::cast(array, &types::held(field.data_type())).map_err(misfit)
    }

    /// A column that a part does not store has one value in all of its rows.
    fn repeated(&self, column: usize, origin: &Origin, rows: usize) -> Result<ArrayRef, Cause> {
        let Origin::Folder(value) = origin else {
            return Ok(new_null_array(&types::held(self.columns[column].field.data_type()), rows));
        };
        Ok(arrow_select::take::take(&self.held(column, value)?, &UInt32Array::from_value(0, rows), None)?)
    }

    /// A column's least and greatest value in each piece, with null where that is not known.
    pub(crate) fn bounds(&self, column: usize) -> Option<[ArrayRef; 2]> {
        let of_part = |(Part { reader, .. }, origins): (&Part, &Vec<Origin>)| {
            let stored = origins[column].stored().and_then(|at| reader.bounds(at));
            let bound = |end: usize| match &stored {
                Some(bounds) => self.held(column, &bounds[end]).ok(),
                None => self.repeated(column, &origins[column], reader.pieces().len()).ok(),
            };
            bound(0).zip(bound(1))
        };
        let (least, greatest): (Vec<_>, Vec<_>) =
            self.parts.iter().zip(&self.origins).map(of_part).collect::<Option<_>>()?;
        let whole =
            |parts: Vec<ArrayRef>| arrow_select::concat::concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref))).ok();
        Some([whole(least)?, whole(greatest)?])
    }
}

impl std::fmt::Debug for File {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("File").field(&self.listing.path).finish()
    }
}

fn refusal(path: &Path, cause: Cause) -> Refusal {
    let unreadable = |cause| Refusal::Unreadable(format!("cannot read {}: {cause}", path.display()));
    cause.downcast::<Refusal>().map_or_else(unreadable, |refusal| *refusal)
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
