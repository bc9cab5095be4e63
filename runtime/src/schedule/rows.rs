//! The commonest morsel: a range of rows in one chunk.

use std::ops::Range;

use super::{Morsel, Size};
use crate::Pod;
use crate::memory::{Buffer, Location};

/// A range of rows in one chunk of a phase's input.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowRange {
    /// The chunk's index.
    pub chunk: usize,
    /// The rows within the chunk.
    pub rows: Range<usize>,
    /// Where they are.
    pub location: Location,
}

impl RowRange {
    /// These rows of one chunk.
    pub fn new(chunk: usize, rows: Range<usize>, location: Location) -> Self {
        Self { chunk, rows, location }
    }

    /// All the rows of these chunks, split where their location changes.
    pub fn covering<'a, T: Pod>(chunks: impl IntoIterator<Item = &'a Buffer<T>>) -> Vec<Self> {
        let runs = chunks.into_iter().map(Buffer::locations).enumerate();
        runs.flat_map(|(chunk, runs)| runs.into_iter().map(move |(rows, location)| Self { chunk, rows, location }))
            .collect()
    }

    /// An implementation of [`Phase::cut`](super::Phase::cut).
    pub fn cut(&self, size: Size) -> (Self, Vec<Self>) {
        // Whole multiples of this keep every column of a morsel aligned for vector loads.
        const ROUND_ROWS: usize = 256;
        let wanted = size.target.min(size.limit).clamp(1, self.rows().max(1)) as usize;
        if wanted >= self.rows.len() {
            return (self.clone(), Vec::new());
        }
        let middle = self.rows.start + if wanted < ROUND_ROWS { wanted } else { wanted / ROUND_ROWS * ROUND_ROWS };
        let part = |rows| Self { rows, ..*self };
        (part(self.rows.start..middle), vec![part(middle..self.rows.end)])
    }
}

impl Morsel for RowRange {
    fn rows(&self) -> u64 {
        self.rows.len() as u64
    }

    fn location(&self) -> Location {
        self.location
    }

    fn position(&self) -> impl Ord + use<> {
        (self.chunk, self.rows.start)
    }
}
