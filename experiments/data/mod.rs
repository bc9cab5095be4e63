//! The sources of an experiment's relations.

pub(crate) mod columns;
mod generate;
mod load;
mod null_keys;
mod number;
mod parquet;
pub(crate) mod random;
pub(crate) mod tpch;

use std::path::Path;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, SchemaRef};

use self::generate::Generator;
pub(crate) use self::generate::{Defaults, low_bits, zipf_keys};
pub(crate) use self::load::Ordered;
pub(crate) use self::number::{Number, with_integer, with_number};
use self::parquet::ParquetFile;
use crate::config::{Common, Keys, PLACEMENT_KEYS, PlacementKeys};
use crate::failure::{Result, suggestion};

const FILE_KEYS: &[&str] = &["file", "key", "values"];
const TPCH_KEYS: &[&str] = &["tpch", "scale", "key", "values"];
/// The keys of each kind of source. The first names the kind.
pub(crate) const SOURCE_KEYS: [&[&str]; 3] = [generate::KEYS, FILE_KEYS, TPCH_KEYS];
const MOST_CHUNKS: u64 = 4096;

/// Some rows: their keys, and then their values.
type Batch = Vec<ArrayRef>;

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
        let floats = (defaults.takes_floats && stored.is_floating()).then(|| columns::value_type(stored));
        let key_type = columns::key_type(stored).or(floats).ok_or_else(|| {
            let kind = if defaults.takes_floats { "an integer, a float" } else { "an integer" };
            let key = if own[0] == "generate" { "type" } else { "key" };
            keys.error(key, format!("`{name}` holds {stored}, and this operator's key must be {kind} or a date"))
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
