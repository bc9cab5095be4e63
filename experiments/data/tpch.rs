//! TPC-H tables, generated in memory.

use arrow_array::{ArrayRef, RecordBatchReader};
use arrow_schema::SchemaRef;
use crosslane_runtime::Error;
use rayon::prelude::*;
use tpchgen::generators::*;
use tpchgen_arrow::*;

use crate::config::Keys;
use crate::failure::Result;

/// Below this there is not one supplier for each of a part's four offers.
const SCALES: std::ops::RangeInclusive<f64> = 0.001..=100_000.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Table {
    pub(crate) schema: fn() -> SchemaRef,
    /// Takes the scale, a part counted from 1, and the number of parts.
    open: fn(f64, i32, i32) -> Box<dyn RecordBatchReader>,
    /// At scale 1. Zero for the two tables that do not scale.
    rows: u64,
}

macro_rules! tables {
    ($($name:literal: $reader:ident, $generator:ident, $rows:literal;)+) => {
        pub(crate) const TABLES: &[(&str, Table)] = &[$((
            $name,
            Table {
                schema: $reader::schema_ref,
                open: |scale, part, parts| Box::new($reader::new($generator::new(scale, part, parts))),
                rows: $rows,
            },
        )),+];
    };
}

tables! {
    "customer": CustomerArrow, CustomerGenerator, 150_000;
    "lineitem": LineItemArrow, LineItemGenerator, 6_000_000;
    "nation": NationArrow, NationGenerator, 0;
    "orders": OrderArrow, OrderGenerator, 1_500_000;
    "part": PartArrow, PartGenerator, 200_000;
    "partsupp": PartSuppArrow, PartSuppGenerator, 800_000;
    "region": RegionArrow, RegionGenerator, 0;
    "supplier": SupplierArrow, SupplierGenerator, 10_000;
}

pub(crate) fn parse_scale(keys: &Keys) -> Result<f64> {
    let scale = keys.get("scale")?.unwrap_or(1.0);
    let wrong = || keys.error("scale", format!("must be from {} to {}", SCALES.start(), SCALES.end()));
    SCALES.contains(&scale).then_some(scale).ok_or_else(wrong)
}

impl Table {
    /// Within a percent for `lineitem`.
    pub(crate) fn estimated_rows(&self, scale: f64) -> u64 {
        (self.rows as f64 * scale) as u64
    }

    /// Batches of the columns with these indices, each passed through `convert` as it is made.
    pub(crate) fn batches<T: Send>(
        &self,
        scale: f64,
        columns: &[usize],
        convert: impl Fn(Vec<ArrayRef>) -> T + Sync,
    ) -> Result<Vec<T>, Error> {
        const PART_ROWS: u64 = 250_000;
        let parts = self.estimated_rows(scale).div_ceil(PART_ROWS).max(1) as i32;
        let batches = (1..=parts).into_par_iter().flat_map_iter(|part| (self.open)(scale, part, parts));
        let converted = batches.map(|batch| {
            let batch = batch.map_err(|error| Error::Evaluation(format!("generating TPC-H: {error}")))?;
            Ok(convert(columns.iter().map(|&column| batch.column(column).clone()).collect()))
        });
        converted.collect()
    }
}
