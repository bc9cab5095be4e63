//! The sources of an experiment's relations.

pub(crate) mod columns;
mod generate;
mod parquet;
pub(crate) mod random;
pub(crate) mod tpch;

use std::path::Path;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, SchemaRef};
use crosslane_operators::{Chunk, Key, Relation};
use crosslane_runtime::memory::Memory;
use crosslane_runtime::{Error, Runtime};
use rayon::prelude::*;

use self::generate::Generator;
pub(crate) use self::generate::{Defaults, low_bits};
use self::parquet::ParquetFile;
use crate::config::{Common, Keys, PLACEMENT_KEYS, PlacementKeys};
use crate::failure::{Failure, Result, suggestion};

const FILE_KEYS: &[&str] = &["file", "key", "values"];
const TPCH_KEYS: &[&str] = &["tpch", "scale", "key", "values"];
/// The keys of each kind of source. The first names the kind.
pub(crate) const SOURCE_KEYS: [&[&str]; 3] = [generate::KEYS, FILE_KEYS, TPCH_KEYS];
const MOST_CHUNKS: u64 = 4096;

/// Evaluates an expression with `$name` standing for a key type. The command's only such dispatch.
macro_rules! with_key_type {
    ($name:ident = $key_type:expr, $body:expr) => {
        $crate::data::with_key_type!($name = $key_type, $body, Int32 => i32, UInt32 => u32, Int64 => i64, UInt64 => u64)
    };
    ($name:ident = $key_type:expr, $body:expr, $($variant:ident => $key:ty),+) => {
        match $key_type {
            $(arrow_schema::DataType::$variant => {
                type $name = $key;
                $body
            })+
            other => unreachable!("{other} is no key type"),
        }
    };
}
pub(crate) use with_key_type;

#[derive(Clone, Debug)]
enum Origin {
    Generated(Generator),
    Tpch { table: tpch::Table, scale: f64, columns: Vec<usize> },
    File { file: ParquetFile, columns: Vec<usize> },
}

/// A relation that is described and checked, but not yet loaded.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    origin: Origin,
    /// The key, and then the values.
    pub(crate) fields: Vec<Field>,
    pub(crate) key_type: DataType,
    placement: PlacementKeys,
    chunks: usize,
    /// Equal for two sources that load the same data to the same place.
    pub(crate) identity: String,
}

impl Source {
    pub(crate) fn parse(keys: &Keys, common: &Common, folder: &Path, defaults: Defaults) -> Result<Self> {
        keys.allow(&[&SOURCE_KEYS.concat(), PLACEMENT_KEYS, &["chunks"]], &[])?;
        let named = SOURCE_KEYS.into_iter().filter_map(|own| Some((keys.node.get(own[0])?.layer, own)));
        let (_, own) = named
            .max_by_key(|named| named.0)
            .ok_or_else(|| keys.error("generate", "a source needs this, `file` or `tpch`"))?;
        keys.allow(&[own, PLACEMENT_KEYS, &["chunks"]], &SOURCE_KEYS)?;

        let select = |schema: SchemaRef| -> Result<(Vec<usize>, Vec<Field>)> {
            let columns = select_columns(keys, &schema)?;
            Ok((columns.clone(), columns.into_iter().map(|column| schema.field(column).clone()).collect()))
        };
        let (origin, fields) = match own[0] {
            "generate" => Generator::parse(keys, defaults)
                .map(|generator| (Origin::Generated(generator.clone()), generator.fields()))?,
            "file" => {
                let file = ParquetFile::open(&folder.join(keys.require::<String>("file")?))
                    .map_err(|error| keys.error("file", error))?;
                select(file.schema()).map(|(columns, fields)| (Origin::File { file, columns }, fields))?
            }
            _ => {
                let table = keys.choice("tpch", tpch::TABLES)?.ok_or_else(|| keys.missing("tpch"))?;
                let scale = tpch::parse_scale(keys)?;
                select((table.schema)()).map(|(columns, fields)| (Origin::Tpch { table, scale, columns }, fields))?
            }
        };
        let (name, stored) = (fields[0].name(), fields[0].data_type());
        let key_type = columns::key_type(stored).ok_or_else(|| {
            keys.error("key", format!("`{name}` holds {stored}, and a key must be an integer or a date"))
        })?;
        let chunks = keys.positive("chunks")?.unwrap_or(1);
        if chunks > MOST_CHUNKS {
            return Err(keys.error("chunks", format!("must be at most {MOST_CHUNKS}")));
        }
        let placement = PlacementKeys::parse(keys, common)?;
        let identity = format!("{} {defaults:?} {placement:?}", keys.node.to_json());
        Ok(Self { origin, fields, key_type, placement, chunks: chunks as usize, identity })
    }

    pub(crate) fn estimated_rows(&self) -> u64 {
        match &self.origin {
            Origin::Generated(generator) => generator.rows,
            Origin::Tpch { table, scale, .. } => table.estimated_rows(*scale),
            Origin::File { file, .. } => file.rows(),
        }
    }

    /// Refuses sources that cannot all be loaded, before any time goes into one of them.
    pub(crate) fn check_room(runtime: &Runtime, sources: &[&Self], key_type: &DataType) -> Result<()> {
        let (mut placed, mut largest) = (0u64, 0);
        for source in sources {
            let types =
                source.fields[1..].iter().map(|field| columns::value_type(field.data_type())).chain([key_type.clone()]);
            let row_bytes: usize = types.filter_map(|moved| moved.primitive_width()).sum();
            let (bytes, placement) =
                (source.estimated_rows().saturating_mul(row_bytes as u64), source.placement.resolve(runtime));
            runtime.buffer::<u8>(0, &placement)?;
            placed = placed.saturating_add(if placement.memory.is_host_accessible() { bytes } else { 0 });
            // Each source passes through Arrow arrays on its way.
            largest = largest.max(bytes);
        }
        let (needed, free) = (placed.saturating_add(largest), runtime.free_host_memory());
        if needed > free { Err(Error::out_of_memory(Memory::Pageable, needed, free).into()) } else { Ok(()) }
    }

    /// The relation with keys of `key_type`, which `K` must be, and the number of rows that were
    /// left out for having no key.
    pub(crate) fn load<K: Key>(&self, runtime: &Runtime, key_type: &DataType) -> Result<(Relation<K>, u64)> {
        let stored = match &self.origin {
            Origin::Generated(generator) => vec![generator.columns()],
            Origin::Tpch { table, scale, columns } => table.batches(*scale, columns, Ok)?,
            Origin::File { file, columns } => file.batches(columns)?,
        };
        let (stored_rows, starts) = starts_of(&stored);
        let converted =
            stored.into_par_iter().zip(starts).map(|(batch, start)| columns::convert(&batch, start, key_type));
        let batches: Vec<_> =
            converted.collect::<Result<_, _>>().map_err(|error| Failure::BadInput(error.to_string()))?;

        let ((rows, starts), placement) = (starts_of(&batches), self.placement.resolve(runtime));
        let chunk = |index: usize| -> Result<Chunk<K>> {
            let wanted = rows * index / self.chunks..rows * (index + 1) / self.chunks;
            let parts = |column: usize| -> Vec<ArrayRef> {
                let parts = batches.iter().zip(&starts).map(|(batch, &start)| {
                    let [begin, end] =
                        [wanted.start, wanted.end].map(|row| row.saturating_sub(start).min(batch[0].len()));
                    (begin < end).then(|| batch[column].slice(begin, end - begin))
                });
                parts.flatten().collect()
            };
            let values = self.fields.iter().enumerate().skip(1);
            let values = values.map(|(column, field)| {
                columns::place_column(runtime, &placement, &parts(column), &columns::value_type(field.data_type()))
            });
            Ok(Chunk::new(columns::place(runtime, &placement, &parts(0))?, values.collect::<Result<Vec<_>>>()?)?)
        };
        Ok((Relation::new((0..self.chunks).map(chunk).collect::<Result<Vec<_>>>()?)?, (stored_rows - rows) as u64))
    }
}

/// The total rows, and the first row of each batch.
fn starts_of(batches: &[Vec<ArrayRef>]) -> (usize, Vec<usize>) {
    let mut rows = 0;
    let starts = batches.iter().map(|batch| (rows, rows += batch[0].len()).0).collect();
    (rows, starts)
}

/// The indices of the key and then of the values.
fn select_columns(keys: &Keys, schema: &SchemaRef) -> Result<Vec<usize>> {
    let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let key = find_column(&keys.require::<String>("key")?, &names).map_err(|error| keys.error("key", error))?;
    let values = match keys.get::<Vec<String>>("values")?.unwrap_or_default() {
        all if all == ["*"] => (0..names.len()).filter(|&column| column != key).collect(),
        named => (named.iter().map(|name| find_column(name, &names)).collect::<Result<Vec<_>, _>>())
            .map_err(|error| keys.error("values", error))?,
    };
    Ok(std::iter::once(key).chain(values).collect())
}

/// An exact name wins. Failing that, letter case and spaces around a name do not count.
pub(crate) fn find_column(wanted: &str, names: &[&str]) -> Result<usize, String> {
    let matching =
        |fold: fn(&str) -> String| Vec::from_iter((0..names.len()).filter(|&index| fold(names[index]) == fold(wanted)));
    let exact = matching(str::to_owned);
    match if exact.is_empty() { matching(|name| name.trim().to_lowercase()) } else { exact }[..] {
        [only] => Ok(only),
        [] => Err(format!("there is no column `{wanted}`; {}", suggestion(wanted, names.iter().copied()))),
        [first, second, ..] => Err(format!("`{wanted}` could be the column `{}` or `{}`", names[first], names[second])),
    }
}
