//! Where one relation's rows come from.

use std::sync::Arc;

use rayon::prelude::*;

use super::files::{self, File, Listing};
use super::generate::{self, Defaults, Generator};
use super::selection::Selection;
use super::{Attribute, Batch, columns, tpch, types};
use crate::config::{Common, Keys, PLACEMENT_KEYS, PlacementKeys};
use crate::failure::{Failure, Result};

const TPCH_KEYS: &[&str] = &["tpch", "scale", "key", "values"];
/// The keys of each kind of source. The first names the kind.
const SOURCE_KEYS: [&[&str]; 3] = [generate::KEYS, files::KEYS, TPCH_KEYS];
const MOST_CHUNKS: u64 = 4096;

#[derive(Clone)]
enum Origin {
    Generated(Generator),
    Tpch { table: tpch::Table, scale: f64 },
    File(Arc<File>),
}

/// A relation that is described and checked, but not yet loaded.
#[derive(Clone)]
pub(super) struct Source {
    /// The key that describes it, such as `left`.
    pub(super) name: &'static str,
    origin: Origin,
    /// The key's columns, and then the values.
    pub(super) attributes: Vec<Attribute>,
    key_columns: usize,
    /// For each attribute, its place in the batches that the origin gives.
    order: Vec<usize>,
    pub(super) placement: PlacementKeys,
    pub(super) chunks: usize,
    description: String,
}

/// The `input` of an operator that makes its own rows. Among the defaults it may be another operator's source.
pub(crate) fn input_placement(keys: &Keys, common: &Common) -> Result<Option<PlacementKeys>> {
    let Some(input) = keys.table("input")? else { return Ok(None) };
    input.allow(&[PLACEMENT_KEYS], &[&SOURCE_KEYS.concat(), &["chunks"]])?;
    let places = PLACEMENT_KEYS.iter().any(|key| input.node.get(key).is_some());
    places.then(|| PlacementKeys::parse(&input, common)).transpose()
}

impl Source {
    pub(super) fn parse(name: &'static str, keys: &Keys, common: &Common, defaults: Defaults) -> Result<Self> {
        let keys = &keys.require_table(name)?;
        keys.allow(&[&SOURCE_KEYS.concat(), PLACEMENT_KEYS, &["chunks"]], &[])?;
        let named = SOURCE_KEYS.into_iter().filter_map(|own| Some((keys.node.get(own[0])?.layer, own)));
        let (_, own) = named
            .max_by_key(|named| named.0)
            .ok_or_else(|| keys.error("generate", "a source needs this, `file` or `tpch`"))?;
        keys.allow(&[own, PLACEMENT_KEYS, &["chunks"]], &SOURCE_KEYS)?;

        let (attributes, key_columns, origin): (Vec<_>, _, _) = if own == generate::KEYS {
            let generator = Generator::parse(keys, defaults)?;
            let fields = generator.fields().into_iter().zip(0..);
            (fields.map(|(field, position)| Attribute::new(field, position)).collect(), 1, Origin::Generated(generator))
        } else if own == TPCH_KEYS {
            let (table, selection) = (keys.choice("tpch", tpch::TABLES)?, Selection::parse(keys)?);
            let (table, scale) = (table.ok_or_else(|| keys.missing("tpch"))?, tpch::parse_scale(keys)?);
            (selection.among(&(table.schema)())?, selection.key.len(), Origin::Tpch { table, scale })
        } else {
            let selection = Selection::parse(keys)?;
            let file = File::open(keys, &common.folder, &selection)?;
            (file.attributes.clone(), selection.key.len(), Origin::File(file))
        };
        let chunks = keys.positive("chunks")?.unwrap_or(1);
        if chunks > MOST_CHUNKS {
            return Err(keys.error("chunks", format!("must be at most {MOST_CHUNKS}")));
        }
        let placement = PlacementKeys::parse(keys, common)?;
        let defaults = matches!(origin, Origin::Generated(_)).then_some(defaults);
        let description = format!("{} {defaults:?} {placement:?}", keys.node.to_json());
        Ok(Self {
            name,
            origin,
            order: (0..attributes.len()).collect(),
            attributes,
            key_columns,
            placement,
            chunks: chunks as usize,
            description,
        })
    }

    /// Equal for two sources that load the same data to the same place.
    pub(super) fn identity(&self) -> String {
        let types = Vec::from_iter(self.attributes.iter().map(|column| (column.data_type(), column.aggregated)));
        format!("{} {types:?} {:?}", self.description, self.order)
    }

    pub(super) fn keys(&self) -> &[Attribute] {
        &self.attributes[..self.key_columns]
    }

    pub(super) fn values(&self) -> &[Attribute] {
        &self.attributes[self.key_columns..]
    }

    pub(super) fn values_mut(&mut self) -> &mut [Attribute] {
        &mut self.attributes[self.key_columns..]
    }

    /// Makes the value at `order[n]` its n-th.
    pub(super) fn reorder_values(&mut self, order: &[usize]) {
        let all = Vec::from_iter((0..self.key_columns).chain(order.iter().map(|value| self.key_columns + value)));
        self.attributes = all.iter().map(|&column| self.attributes[column].clone()).collect();
        self.order = all.iter().map(|&column| self.order[column]).collect();
    }

    /// The file or the folder of parts that it reads.
    pub(super) fn listing(&self) -> Option<&Arc<Listing>> {
        if let Origin::File(file) = &self.origin { Some(&file.listing) } else { None }
    }

    pub(super) fn estimated_rows(&self) -> u64 {
        match &self.origin {
            Origin::Generated(generator) => generator.rows,
            Origin::Tpch { table, scale } => table.estimated_rows(*scale),
            Origin::File(file) => file.rows,
        }
    }

    /// Of a row in Arrow arrays.
    pub(super) fn estimated_row_bytes(&self) -> usize {
        const SHORT_TEXT: usize = 32;
        let width = |column: &Attribute| types::plain(column.data_type()).primitive_width().unwrap_or(SHORT_TEXT);
        self.attributes.iter().map(width).sum()
    }

    /// Batches in the attributes' types, none too long for one thread.
    pub(super) fn read(&self) -> Result<Vec<Batch>> {
        const MOST_ROWS: usize = 1 << 20;
        let batches = match &self.origin {
            Origin::Generated(generator) => vec![generator.columns()],
            Origin::Tpch { table, scale } => {
                table.batches(*scale, &Vec::from_iter(self.attributes.iter().map(|column| column.position)), Ok)?
            }
            Origin::File(file) => file.batches()?,
        };
        let slices = batches.into_par_iter().flat_map(|batch| {
            (0..batch[0].len()).into_par_iter().step_by(MOST_ROWS).map(move |start| {
                let rows = MOST_ROWS.min(batch[0].len() - start);
                let columns = self.order.iter().map(|&column| batch[column].slice(start, rows));
                columns.zip(&self.attributes).map(|(column, to)| columns::cast(&column, to.data_type())).collect()
            })
        });
        slices.collect::<Result<_, _>>().map_err(|error| self.refuse(error))
    }

    pub(super) fn refuse(&self, error: arrow_schema::ArrowError) -> Failure {
        Failure::BadInput(format!("in `{}`: {error}", self.name))
    }
}
