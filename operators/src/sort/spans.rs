//! Cuts the rows that are to be sorted first: into whole groups where it can, and else into runs.

use std::ops::Range;

use crosslane_runtime::memory::Location;
use crosslane_runtime::schedule::{Morsel, Size};

use super::phase::{Cutter, Place};
use crate::gpu::MOST_ROWS;
use crate::morsel;
use crate::source::{Segment, Source};

pub(super) struct Spans<'a> {
    source: &'a Source<'a>,
    /// Where each group starts in each chunk, and the last one ends. None if all rows are one group.
    bounds: Option<Vec<&'a [u32]>>,
    /// The same in the result.
    starts: Vec<u64>,
}

/// A range of the rows, taken group by group and within a group chunk by chunk.
#[derive(Clone)]
pub(super) struct Span {
    rows: Range<u64>,
    location: Location,
}

impl Morsel for Span {
    fn rows(&self) -> u64 {
        self.rows.end - self.rows.start
    }

    fn location(&self) -> Location {
        self.location
    }

    fn position(&self) -> impl Ord + use<> {
        self.rows.start
    }
}

impl<'a> Spans<'a> {
    pub(super) fn ungrouped(source: &'a Source) -> Self {
        Self { source, bounds: None, starts: vec![0, source.rows()] }
    }

    pub(super) fn grouped(source: &'a Source, bounds: Vec<&'a [u32]>) -> Self {
        let mut starts = vec![0; bounds[0].len()];
        bounds
            .iter()
            .for_each(|chunk| starts.iter_mut().zip(*chunk).for_each(|(start, &bound)| *start += u64::from(bound)));
        Self { source, bounds: Some(bounds), starts }
    }

    fn group_of(&self, row: u64) -> usize {
        self.starts.partition_point(|&start| start <= row) - 1
    }

    /// Up to this size a group is sorted whole, whatever that does to the balance, since runs cost a further pass.
    fn whole_group_rows(&self) -> u64 {
        self.bounds.as_ref().map_or(0, |_| 4 * self.source.rows().div_ceil(self.starts.len() as u64 - 1))
    }
}

impl Cutter for Spans<'_> {
    type Morsel = Span;
    const NAME: &'static str = "sort";

    fn work(&self) -> Vec<Span> {
        let stretches = Vec::from_iter(self.source.stretches().map(|(rows, location)| Span { rows, location }));
        let is_spread =
            self.bounds.is_some() || stretches.iter().all(|span| !matches!(span.location, Location::Gpu(_)));
        // Every group has rows in every chunk, and runs cost more than reading from another node does.
        if is_spread && stretches.len() > 1 {
            vec![Span { rows: 0..self.source.rows(), location: Location::Host }]
        } else {
            stretches
        }
    }

    fn cut(&self, work: &Span, size: Size) -> (Span, Vec<Span>) {
        let Range { start, end } = work.rows;
        let (group, reach) = (self.group_of(start), end.min(start + morsel::wanted_rows(size)));
        let (group_start, group_end) = (self.starts[group], self.starts[group + 1]);
        let middle = match start == group_start {
            true if group_end <= reach => self.starts[self.group_of(reach)],
            true if group_end - start <= self.whole_group_rows().min(size.limit).min(MOST_ROWS as u64) => group_end,
            _ => group_end.min(reach),
        };
        let part = |rows| Span { rows, ..*work };
        (part(start..middle), Vec::from_iter((middle < end).then(|| part(middle..end))))
    }

    fn place(&self, span: &Span) -> Place {
        let [first, last] = [span.rows.start, span.rows.end].map(|row| self.starts[self.group_of(row)]);
        Place { first_row: span.rows.start, group_start: (span.rows != (first..last)).then_some(first) }
    }

    fn groups(&self, span: &Span) -> Vec<Vec<Segment>> {
        let Some(bounds) = &self.bounds else { return vec![self.source.segments(span.rows.clone()).collect()] };
        let segments = |group: usize| {
            let mut position = self.starts[group];
            let in_chunk = |(chunk, bounds): (usize, &&[u32])| {
                let (first, start) = (bounds[group] as usize, position);
                position += u64::from(bounds[group + 1] - bounds[group]);
                let within = |row: u64| first + (row.clamp(start, position) - start) as usize;
                (chunk, within(span.rows.start)..within(span.rows.end))
            };
            Vec::from_iter(bounds.iter().enumerate().map(in_chunk).filter(|(_, rows)| !rows.is_empty()))
        };
        (self.group_of(span.rows.start)..=self.group_of(span.rows.end - 1))
            .map(segments)
            .filter(|group| !group.is_empty())
            .collect()
    }
}
