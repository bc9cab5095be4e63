//! The columns that a phase reads by ranges of rows, with their types erased.

use std::ops::RangeInclusive;

use crosslane_runtime::memory::{Location, View};
use crosslane_runtime::schedule::{Morsel, Needs, RowRange, Worker};

use crate::row::Shape;
use crate::{Chunk, Relation, Value};

pub(crate) struct Source<'a> {
    /// The bytes in a key, and then in each value.
    pub(crate) widths: Vec<usize>,
    /// Each chunk's keys, and then its values.
    pub(crate) chunks: Vec<Vec<View<'a, u8>>>,
    pub(crate) work: Vec<RowRange>,
}

impl<'a> Source<'a> {
    /// The keys of a relation, with these of its value columns.
    pub(crate) fn new<K: Value>(
        relation: &'a Relation<K>,
        values: impl IntoIterator<Item = usize, IntoIter: Clone>,
    ) -> Self {
        let values = values.into_iter();
        let columns = |chunk: &'a Chunk<K>| {
            let values = values.clone().map(|column| chunk.values()[column].bytes().view());
            [chunk.keys().view().as_bytes()].into_iter().chain(values).collect()
        };
        Self {
            widths: [size_of::<K>()]
                .into_iter()
                .chain(values.clone().map(|column| relation.value_types()[column].width()))
                .collect(),
            chunks: relation.chunks().iter().map(columns).collect(),
            work: RowRange::covering(relation.chunks().iter().map(Chunk::keys)),
        }
    }

    pub(crate) fn rows(&self) -> u64 {
        self.work.iter().map(Morsel::rows).sum()
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.widths.iter().sum()
    }

    /// One input for each column.
    pub(crate) fn inputs(&self, morsel: &RowRange) -> Needs<'a> {
        let columns = self.chunks[morsel.chunk].iter().zip(&self.widths);
        columns
            .map(|(column, width)| [column.slice(morsel.rows.start * width..morsel.rows.end * width)])
            .fold(Needs::default(), Needs::input)
    }

    /// Whether values move by row index, since they are not one column that can ride with the keys.
    pub(crate) fn gathers(&self) -> bool {
        match self.widths[1..] {
            [] => false,
            [width @ (4 | 8)] => self.chunks.iter().any(|columns| !columns[1].is_aligned_to(width)),
            _ => true,
        }
    }

    pub(crate) fn shape(&self) -> Shape {
        Shape {
            key: self.widths[0],
            payload: if self.gathers() { 4 } else { self.widths.get(1).copied().unwrap_or(0) },
        }
    }
}

/// Morsel sizes for a phase that reads its rows once and writes next to nothing.
pub(crate) fn scan_morsel_rows(work: &RowRange, worker: Worker, row_bytes: usize) -> RangeInclusive<u64> {
    let rows = |bytes: u64| bytes.div_ceil(row_bytes as u64);
    match worker {
        Worker::Cpu { .. } => rows(256 << 10)..=rows(16 << 20),
        Worker::Gpu(gpu) if work.location == Location::Gpu(gpu.ordinal()) => u64::MAX..=u64::MAX,
        // Smaller copies fall short of the link's rate.
        Worker::Gpu(_) => rows(8 << 20)..=rows(128 << 20),
    }
}
