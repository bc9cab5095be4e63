//! Cuts sorted runs at common pivots, into slices that follow each other in the result.
//!
//! Ties go by run, so any number of equal keys can be cut. Whatever the order does, every row ends
//! up in one slice.

use crosslane_runtime::Result;
use crosslane_runtime::memory::Location;
use crosslane_runtime::schedule::{Morsel, Size};

use super::phase::{Cutter, Place, Sorted};
use super::plan::Method;
use crate::morsel;
use crate::sorted::merge::path::partition_point;
use crate::source::{Segment, Source};

pub(super) struct Runs<'a> {
    /// Of each run.
    keys: Vec<&'a [u8]>,
    key_width: usize,
    work: Vec<Slice>,
    method: &'a Method<'a>,
}

/// Rows of some runs, none of them empty, in the runs' order.
#[derive(Clone)]
pub(super) struct Slice {
    segments: Vec<Segment>,
    first_row: u64,
}

impl Morsel for Slice {
    fn rows(&self) -> u64 {
        self.segments.iter().map(|(_, rows)| rows.len() as u64).sum()
    }

    fn location(&self) -> Location {
        Location::Host
    }

    fn position(&self) -> impl Ord + use<> {
        self.first_row
    }
}

impl<'a> Runs<'a> {
    /// The source has one chunk for each run.
    pub(super) fn new(source: &Source<'a>, runs: &[Sorted], method: &'a Method) -> Result<Self> {
        let keys = source.chunks.iter().map(|columns| columns[0].as_slice()).collect::<Result<_>>()?;
        let mut segments = source.segments(0..source.rows());
        let slice = |group: &[Sorted]| Slice {
            segments: segments.by_ref().take(group.len()).collect(),
            first_row: group[0].first_row,
        };
        let work = runs.chunk_by(|run, next| run.group_start == next.group_start).map(slice).collect();
        Ok(Self { keys, key_width: source.widths[0], work, method })
    }

    /// How many rows of each segment are among the first of all: `wanted` at most, and some three
    /// quarters of that at least.
    fn first_rows(&self, segments: &[Segment], wanted: usize) -> Vec<usize> {
        let key = |(segment, row): (usize, usize)| {
            let (run, rows) = &segments[segment];
            &self.keys[*run][(rows.start + row) * self.key_width..][..self.key_width]
        };
        let precedes = |a: (usize, usize), b: (usize, usize)| match a.0 < b.0 {
            true => !self.method.is_less(key(b), key(a)),
            false => self.method.is_less(key(a), key(b)),
        };
        // Blocks of rows are merged by their last keys. Each segment then has less than a block left before the pivot.
        let block = (wanted / (4 * segments.len())).max(1);
        let block_end = |segment: usize, taken: usize| segments[segment].1.len().min(taken + block);
        let (mut taken, mut total) = (vec![0; segments.len()], 0);
        let offer = |lasts: &mut Vec<_>, segment, taken| {
            let last = (segment, block_end(segment, taken) - 1);
            lasts.insert(lasts.partition_point(|&other| precedes(last, other)), last);
        };
        let (mut descending_lasts, mut pivot) = (Vec::new(), (0, 0));
        (0..segments.len()).for_each(|segment| offer(&mut descending_lasts, segment, 0));
        while total < wanted - segments.len() * (block - 1)
            && let Some((segment, last)) = descending_lasts.pop()
        {
            total += last + 1 - std::mem::replace(&mut taken[segment], last + 1);
            pivot = (segment, last);
            if last + 1 < segments[segment].1.len() {
                offer(&mut descending_lasts, segment, last + 1);
            }
        }
        for (segment, last) in descending_lasts.into_iter().filter(|&(segment, _)| segment != pivot.0) {
            taken[segment] = partition_point(taken[segment]..last, |row| precedes((segment, row), pivot));
        }
        taken
    }
}

impl Cutter for Runs<'_> {
    type Morsel = Slice;
    const NAME: &'static str = "merge";

    fn work(&self) -> Vec<Slice> {
        self.work.clone()
    }

    fn cut(&self, work: &Slice, size: Size) -> (Slice, Vec<Slice>) {
        let wanted = morsel::wanted_rows(size);
        if wanted >= work.rows() {
            return (work.clone(), Vec::new());
        }
        let (mut first, mut rest) = (work.clone(), work.clone());
        for (segment, taken) in self.first_rows(&work.segments, wanted as usize).into_iter().enumerate() {
            rest.segments[segment].1.start += taken;
            first.segments[segment].1.end = rest.segments[segment].1.start;
        }
        [&mut first, &mut rest].into_iter().for_each(|slice| slice.segments.retain(|(_, rows)| !rows.is_empty()));
        rest.first_row += first.rows();
        (first, vec![rest])
    }

    fn place(&self, slice: &Slice) -> Place {
        Place { first_row: slice.first_row, group_start: None }
    }

    fn groups(&self, slice: &Slice) -> Vec<Vec<Segment>> {
        vec![slice.segments.clone()]
    }
}
