//! The columns that a phase reads by ranges of rows, with their types erased.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};

use crosslane_runtime::Result;
use crosslane_runtime::memory::{Buffer, Location, Memory, Numa, Placement, View};
use crosslane_runtime::schedule::{Needs, RowRange, Worker};

use crate::morsel::Columns;
use crate::row::{Format, Shape};
use crate::{Chunk, Relation, Value};

#[derive(Clone)]
pub(crate) struct Source<'a> {
    /// The bytes in a key, and then in each value.
    pub(crate) widths: Vec<usize>,
    /// Each chunk's keys, and then its values.
    pub(crate) chunks: Vec<Vec<View<'a, u8>>>,
    pub(crate) work: Vec<RowRange>,
    /// See [`Format::is_numbered`].
    pub(crate) is_numbered: bool,
    /// The position of each chunk's first row, and the number of all rows.
    starts: Vec<u64>,
}

/// A chunk's index, and rows within it.
pub(crate) type Segment = (usize, Range<usize>);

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
        let value_widths = values.clone().map(|column| relation.value_types()[column].width());
        let widths = [size_of::<K>()].into_iter().chain(value_widths).collect();
        let source = Self::of_views(widths, relation.chunks().iter().map(columns).collect());
        match size_of::<K>() {
            0 => source,
            _ => Self { work: RowRange::covering(relation.chunks().iter().map(Chunk::keys)), ..source },
        }
    }

    /// Each chunk's work is where its first column of any width is.
    pub(crate) fn of_views(widths: Vec<usize>, chunks: Vec<Vec<View<'a, u8>>>) -> Self {
        let (mut work, mut starts) = (Vec::new(), vec![0]);
        for (chunk, columns) in chunks.iter().enumerate() {
            let filled = columns.iter().zip(&widths).find(|(view, _)| !view.is_empty());
            let rows = filled.map_or(0, |(view, width)| view.len() / width);
            work.extend(filled.map(|(view, _)| RowRange::new(chunk, 0..rows, view.location())));
            starts.push(starts[chunk] + rows as u64);
        }
        Self { widths, chunks, work, is_numbered: false, starts }
    }

    pub(crate) fn of_columns(widths: Vec<usize>, chunks: impl Iterator<Item = &'a Columns>) -> Self {
        Self::of_views(widths, chunks.map(|columns| columns.iter().map(Buffer::view).collect()).collect())
    }

    pub(crate) fn without_keys(mut self) -> Self {
        self.widths[0] = 0;
        self.chunks.iter_mut().for_each(|columns| columns[0] = View::from(&[]));
        Self::of_views(self.widths, self.chunks)
    }

    pub(crate) fn views(&self) -> impl Iterator<Item = View<'a, u8>> {
        self.chunks.iter().flatten().copied()
    }

    pub(crate) fn rows(&self) -> u64 {
        self.starts[self.chunks.len()]
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.widths.iter().sum()
    }

    /// The position of a morsel's first row among all rows.
    pub(crate) fn position(&self, morsel: &RowRange) -> u64 {
        self.starts[morsel.chunk] + morsel.rows.start as u64
    }

    /// The parts of chunks that make up a range of all rows.
    pub(crate) fn segments(&self, rows: Range<u64>) -> impl Iterator<Item = Segment> + use<'_, 'a> {
        let first = self.starts.partition_point(|&start| start <= rows.start) - 1;
        let chunks = self.starts.windows(2).enumerate().skip(first).take_while(move |(_, ends)| ends[0] < rows.end);
        let within =
            move |ends: &[u64]| [rows.start, rows.end].map(|row| (row.clamp(ends[0], ends[1]) - ends[0]) as usize);
        let segments = chunks.map(move |(chunk, ends)| (chunk, within(ends)));
        segments.filter(|(_, [start, end])| start < end).map(|(chunk, [start, end])| (chunk, start..end))
    }

    /// The key at a position among all rows. One on a GPU is fetched.
    pub(crate) fn key(&self, row: u64) -> Result<Cow<'a, [u8]>> {
        let chunk = self.starts.partition_point(|&start| start <= row) - 1;
        let start = (row - self.starts[chunk]) as usize * self.widths[0];
        let key = self.chunks[chunk][0].slice(start..start + self.widths[0]);
        if key.placement().memory.is_host_accessible() {
            key.as_slice().map(Cow::from)
        } else {
            key.to_vec().map(Cow::from)
        }
    }

    /// One input for each column.
    pub(crate) fn inputs(&self, morsel: &RowRange) -> Needs<'a> {
        let columns = self.chunks[morsel.chunk].iter().zip(&self.widths);
        columns
            .map(|(column, width)| [column.slice(morsel.rows.start * width..morsel.rows.end * width)])
            .fold(Needs::default(), Needs::input)
    }

    /// Adds one input for each column, with a piece for each segment.
    pub(crate) fn add_inputs(&self, needs: Needs<'a>, segments: &[Segment]) -> Needs<'a> {
        self.widths.iter().enumerate().fold(needs, |needs, (column, width)| {
            needs.input(
                segments
                    .iter()
                    .map(|(chunk, rows)| self.chunks[*chunk][column].slice(rows.start * width..rows.end * width)),
            )
        })
    }

    /// Where a result goes that is made from these rows, unless the caller says otherwise.
    pub(crate) fn placement_beside(&self, morsel: &RowRange) -> Placement {
        let columns = &self.chunks[morsel.chunk];
        beside(columns.iter().find(|view| !view.is_empty()).unwrap_or(&columns[0]).placement(), morsel.location)
    }

    /// The same for a result that takes the place of this row, or of the last if there is none such.
    pub(crate) fn placement_at(&self, row: u64) -> Placement {
        let following = self.work.partition_point(|piece| self.position(piece) <= row);
        self.placement_beside(&self.work[following - 1])
    }

    /// The stretches of all rows that each have one location.
    pub(crate) fn stretches(&self) -> impl Iterator<Item = (Range<u64>, Location)> {
        self.work.chunk_by(|piece, next| piece.location == next.location).map(|pieces| {
            let (start, rows) = (self.position(&pieces[0]), pieces.iter().map(|piece| piece.rows.len() as u64));
            (start..start + rows.sum::<u64>(), pieces[0].location)
        })
    }

    pub(crate) fn format(&self) -> Format {
        let format = Format::new(self.widths.clone(), self.is_numbered);
        let is_misaligned =
            |columns: &Vec<View<u8>>| columns.get(1).is_some_and(|values| !values.is_aligned_to(self.widths[1]));
        Format { gathers: format.gathers || self.chunks.iter().any(is_misaligned), ..format }
    }

    pub(crate) fn shape(&self) -> Shape {
        self.format().shape()
    }

    /// For rows with at most one value of 4 or 8 bytes.
    pub(crate) fn packed_shape(&self) -> Shape {
        Shape { key: self.widths[0], payload: self.row_bytes() - self.widths[0] }
    }

    /// The pieces of one column.
    pub(crate) fn column(&self, index: usize) -> Vec<View<'a, u8>> {
        self.chunks.iter().map(|columns| columns[index]).filter(|piece| !piece.is_empty()).collect()
    }

    /// Its first so many columns.
    pub(crate) fn with_columns(mut self, count: usize) -> Self {
        self.widths.truncate(count);
        self.chunks.iter_mut().for_each(|columns| columns.truncate(count));
        Self { is_numbered: false, ..self }
    }
}

/// The memory of a chunk's column, narrowed to where one morsel of it is.
fn beside(column: &Placement, location: Location) -> Placement {
    match (column.memory, location) {
        (_, Location::Gpu(gpu)) => Placement::device(gpu),
        (Memory::Hybrid, Location::Node(node)) => Placement::pinned().gpu(column.gpu).numa(Numa::Node(node)),
        (_, Location::Node(node)) => column.clone().numa(Numa::Node(node)),
        _ => column.clone(),
    }
}

/// Morsel sizes for a phase that reads its rows once.
pub(crate) fn scan_morsel_rows(location: Location, worker: Worker, row_bytes: usize) -> RangeInclusive<u64> {
    let rows = |bytes: u64| bytes.div_ceil(row_bytes as u64);
    match worker {
        Worker::Cpu { .. } => rows(256 << 10)..=rows(16 << 20),
        Worker::Gpu(gpu) if location == Location::Gpu(gpu.ordinal()) => u64::MAX..=u64::MAX,
        // Smaller copies fall short of the link's rate.
        Worker::Gpu(_) => rows(8 << 20)..=rows(128 << 20),
    }
}
