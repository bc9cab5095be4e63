//! Rows in a form that compares quickly: a hash of each one's exact columns, and its floats.

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{ArrowError, DataType};
use crosslane_runtime::Result;
use datafusion::arrow::compute::is_null;
use datafusion::arrow::row::{RowConverter, SortField};
use rayon::prelude::*;
use twox_hash::XxHash3_64;

use crate::types::{cast, plain};

pub(super) struct Digest {
    hashes: Vec<u64>,
    floats: Vec<Floats>,
}

/// One column. Its nulls are in the hashes, and are zeros here.
struct Floats {
    values: Vec<f64>,
    tolerance: f64,
}

impl Digest {
    pub(super) fn of(batches: &[RecordBatch], columns: &[usize]) -> Result<Self> {
        let hashes = batches
            .par_iter()
            .map(|batch| hashes(batch, columns))
            .collect::<Result<Vec<_>, _>>()
            .map_err(super::unhashable)?;
        let mut floats = Vec::new();
        for &column in columns {
            let Some(own) =
                batches.first().map(|first| plain(first.column(column).data_type())).filter(DataType::is_floating)
            else {
                continue;
            };
            let mut values = Vec::new();
            for batch in batches {
                let wide = cast(batch.column(column), &DataType::Float64).map_err(super::unhashable)?;
                values.extend(wide.as_primitive::<Float64Type>().iter().map(Option::unwrap_or_default));
            }
            floats.push(Floats { values, tolerance: if own == DataType::Float64 { 1e-8 } else { 1e-5 } });
        }
        Ok(Self { hashes: hashes.concat(), floats })
    }

    pub(super) fn len(&self) -> usize {
        self.hashes.len()
    }

    pub(super) fn checksum(&self) -> u64 {
        self.hashes.iter().copied().fold(0, u64::wrapping_add)
    }

    fn agrees(&self, row: usize, other: &Self, other_row: usize) -> bool {
        let is_close = |(own, other): (&Floats, &Floats)| {
            let (a, b) = (own.values[row], other.values[other_row]);
            // A sum may cancel to almost nothing, and its rounding error does not shrink with it.
            a == b
                || (a.is_nan() && b.is_nan())
                || ((a - b).is_finite() && (a - b).abs() <= own.tolerance * a.abs().max(1.0))
        };
        self.hashes[row] == other.hashes[other_row] && self.floats.iter().zip(&other.floats).all(is_close)
    }

    /// The first row that differs from the other's in its place.
    pub(super) fn first_difference(&self, other: &Self) -> Option<usize> {
        (0..self.len()).into_par_iter().find_first(|&row| !self.agrees(row, other, row))
    }

    /// A row that the other lacks, or has less often.
    pub(super) fn first_missing_in(&self, other: &Self) -> Option<usize> {
        if self.floats.is_empty() && self.len() == other.len() && self.checksum() == other.checksum() {
            return None;
        }
        let (own_rows, mut other_rows, mut unmatched) = (self.sorted_rows(), other.sorted_rows(), 0);
        own_rows.into_iter().find(|&row| {
            unmatched +=
                other_rows[unmatched..].partition_point(|&candidate| other.hashes[candidate] < self.hashes[row]);
            let mut alike =
                other_rows[unmatched..].iter().take_while(|&&candidate| other.hashes[candidate] == self.hashes[row]);
            let Some(offset) = alike.position(|&candidate| self.agrees(row, other, candidate)) else { return true };
            other_rows[unmatched..=unmatched + offset].rotate_right(1);
            unmatched += 1;
            false
        })
    }

    fn sorted_rows(&self) -> Vec<usize> {
        let mut rows = Vec::from_iter(0..self.len());
        rows.par_sort_unstable_by(|&a, &b| {
            let by_floats = self.floats.iter().map(|floats| floats.values[a].total_cmp(&floats.values[b]));
            by_floats.fold(self.hashes[a].cmp(&self.hashes[b]), std::cmp::Ordering::then)
        });
        rows
    }
}

fn hashes(batch: &RecordBatch, columns: &[usize]) -> Result<Vec<u64>, ArrowError> {
    let exact = |&column: &usize| -> Result<ArrayRef, ArrowError> {
        let column = batch.column(column);
        Ok(if plain(column.data_type()).is_floating() {
            std::sync::Arc::<BooleanArray>::new(is_null(column)?)
        } else {
            column.clone()
        })
    };
    let columns = columns.iter().map(exact).collect::<Result<Vec<_>, _>>()?;
    if columns.is_empty() {
        return Ok(vec![0; batch.num_rows()]);
    }
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    Ok(converter.convert_columns(&columns)?.iter().map(|row| XxHash3_64::oneshot(row.data())).collect())
}
