//! The kinds of source: generated rows, a table of TPC-H, a file, and rows that a program gives.

use std::sync::Arc;

use arrow_schema::Field;
use crosslane_sql::Rows;
use crosslane_sql::files::{Column, File, Selection};
use rayon::prelude::*;

use super::generate::{self, Defaults, Generator};
use super::{Batch, Listing, files, tpch};
use crate::config::{Common, Keys, PLACEMENT_KEYS};
use crate::failure::Result;

const TPCH_KEYS: &[&str] = &["tpch", "scale", "key", "values"];
/// The keys of each kind. The first names the kind.
pub(super) const KEYS: [&[&str]; 3] = [generate::KEYS, files::KEYS, TPCH_KEYS];
const MOST_CHUNKS: u64 = 4096;

#[derive(Clone)]
pub(super) enum Origin {
    Generated(Generator),
    Tpch { table: tpch::Table, scale: f64 },
    File(Arc<File>),
    Given(Rows),
}

impl Origin {
    /// Checks a source's keys. `select` gives the wanted columns of one that is not generated.
    pub(super) fn parse(
        keys: &Keys,
        common: &Common,
        defaults: Defaults,
        select: impl Fn() -> Result<Selection>,
    ) -> Result<Self> {
        keys.allow(&[&KEYS.concat(), PLACEMENT_KEYS, &["chunks"]], &[])?;
        let named = KEYS.into_iter().filter_map(|own| Some((keys.node.get(own[0])?.layer, own)));
        let (_, own) = named
            .max_by_key(|named| named.0)
            .ok_or_else(|| keys.error("generate", "a source needs this, `file` or `tpch`"))?;
        keys.allow(&[own, PLACEMENT_KEYS, &["chunks"]], &KEYS)?;
        Ok(if own == generate::KEYS {
            Self::Generated(Generator::parse(keys, defaults)?)
        } else if own == TPCH_KEYS {
            let table = keys.choice("tpch", tpch::TABLES)?.ok_or_else(|| keys.missing("tpch"))?;
            Self::Tpch { table, scale: tpch::parse_scale(keys)? }
        } else {
            Self::File(files::open(keys, common, &select()?)?)
        })
    }

    pub(super) fn columns(&self) -> Vec<Column> {
        match self {
            Self::Generated(generator) => generator.fields().into_iter().map(Column::from).collect(),
            Self::Tpch { table, .. } => {
                (table.schema)().fields().iter().map(|field| Field::clone(field).into()).collect()
            }
            Self::File(file) => file.columns().to_vec(),
            Self::Given(rows) => rows.plain_schema().fields().iter().map(|field| Field::clone(field).into()).collect(),
        }
    }

    /// The file or the folder of parts that it reads.
    pub(super) fn listing(&self) -> Option<&Arc<Listing>> {
        if let Self::File(file) = self { Some(file.listing()) } else { None }
    }

    pub(super) fn estimated_rows(&self) -> u64 {
        match self {
            Self::Generated(generator) => generator.rows,
            Self::Tpch { table, scale } => table.estimated_rows(*scale),
            Self::File(file) => file.pieces().iter().map(|piece| piece.rows).sum(),
            Self::Given(rows) => rows.count(),
        }
    }

    /// The columns at these positions, of which there is at least one, in batches that are not too long for one thread.
    pub(super) fn read(&self, columns: &[usize]) -> crosslane_runtime::Result<Vec<Batch>> {
        const MOST_ROWS: usize = 1 << 20;
        Ok(match self {
            Self::Generated(generator) => {
                let (all, rows) = (generator.columns(), generator.rows as usize);
                let slice = |start| {
                    columns.iter().map(|&column| all[column].slice(start, MOST_ROWS.min(rows - start))).collect()
                };
                (0..rows).step_by(MOST_ROWS).map(slice).collect()
            }
            Self::Tpch { table, scale } => table.batches(*scale, columns, |batch| batch)?,
            Self::File(file) => file
                .pieces()
                .into_par_iter()
                .map(|piece| file.read(piece, columns))
                .collect::<Result<Vec<_>, _>>()?
                .concat(),
            Self::Given(rows) => {
                rows.select(columns)?.plain_batches()?.into_iter().map(|batch| batch.into_parts().1).collect()
            }
        })
    }
}

pub(super) fn parse_chunks(keys: &Keys) -> Result<usize> {
    match keys.positive("chunks")?.unwrap_or(1) {
        chunks @ ..=MOST_CHUNKS => Ok(chunks as usize),
        _ => Err(keys.error("chunks", format!("must be at most {MOST_CHUNKS}"))),
    }
}

/// Of a value in an Arrow array.
pub(super) fn estimated_bytes(column: &Column) -> usize {
    const SHORT_TEXT: usize = 32;
    super::types::plain(column.field.data_type()).primitive_width().unwrap_or(SHORT_TEXT)
}
