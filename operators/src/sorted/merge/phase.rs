//! Merge and the set operations as a phase. A morsel is a slice of both inputs, between two cuts.

use std::ops::{Range, RangeInclusive};

use crosslane_runtime::Result;
use crosslane_runtime::memory::Location;
use crosslane_runtime::schedule::{CpuTask, Destination, Finished, GpuTask, Morsel, Needs, Phase, Size, Worker};

use super::capacity;
use super::cpu::CpuMerge;
use super::gpu::GpuMerge;
use super::path::{self, Place};
use crate::morsel::{self, Columns};
use crate::options::Options;
use crate::order::Probe;
use crate::source::{Segment, Source, scan_morsel_rows};

pub(super) const NAME: &str = "merge";

pub(super) struct MergePhase<'a> {
    pub(super) sides: [&'a Source<'a>; 2],
    pub(super) on_cpu: CpuMerge<'a>,
    pub(super) only_counts: bool,
    pub(super) on_gpu: Option<GpuMerge<'a>>,
    pub(super) options: &'a Options,
    pub(super) work: Vec<Slice>,
}

/// The rows of each side.
#[derive(Clone, Debug)]
pub(super) struct Slice {
    rows: [Range<u64>; 2],
    location: Location,
}

impl Slice {
    fn lengths(&self) -> [usize; 2] {
        self.rows.clone().map(|rows| (rows.end - rows.start) as usize)
    }
}

impl Morsel for Slice {
    fn rows(&self) -> u64 {
        self.lengths().iter().sum::<usize>() as u64
    }

    fn location(&self) -> Location {
        self.location
    }

    fn position(&self) -> impl Ord + use<> {
        self.rows[0].start + self.rows[1].start
    }
}

impl MergePhase<'_> {
    /// The work, cut about where the longer side's location changes.
    pub(super) fn stretches(&self) -> Result<Vec<Slice>> {
        let ([left, right], longer) = (self.sides, self.sides[self.longer()]);
        let total = left.rows() + right.rows();
        let (mut all, mut rest) =
            (Vec::new(), Slice { rows: [0..left.rows(), 0..right.rows()], location: Location::Host });
        for (rows, location) in longer.stretches() {
            let after = u128::from(longer.rows() - rows.end) * u128::from(total) / u128::from(longer.rows());
            let (stretch, others) = self.split(&rest, rest.rows().saturating_sub(after as u64))?;
            all.extend(Some(Slice { location, ..stretch }).filter(|stretch| stretch.rows() > 0));
            rest = others;
        }
        Ok(all)
    }

    fn split(&self, slice: &Slice, rows: u64) -> Result<(Slice, Slice)> {
        let (probe, [left, right]) = (Probe::new(self.on_cpu.order), slice.rows.clone());
        let key = |place| match place {
            Place::Left(row) => self.sides[0].key(left.start + row as u64),
            Place::Right(row) => self.sides[1].key(right.start + row as u64),
        };
        let cut =
            path::cut(slice.lengths(), rows as usize, self.on_cpu.kept.is_some(), |a, b| probe.holds(key(a), key(b)));
        let (middle, part) =
            ([left.start + cut[0] as u64, right.start + cut[1] as u64], |rows| Slice { rows, ..*slice });
        probe.finish((
            part([left.start..middle[0], right.start..middle[1]]),
            part([middle[0]..left.end, middle[1]..right.end]),
        ))
    }

    fn widths(&self) -> &[usize] {
        &self.sides[0].widths
    }

    fn longer(&self) -> usize {
        usize::from(self.sides[1].rows() > self.sides[0].rows())
    }

    fn segments(&self, slice: &Slice) -> [Vec<Segment>; 2] {
        [0, 1].map(|side| self.sides[side].segments(slice.rows[side].clone()).collect())
    }
}

impl Phase for MergePhase<'_> {
    type Morsel = Slice;
    /// The number of rows, and their chunks unless it only counts.
    type Output = (u64, Vec<Columns>);

    fn name(&self) -> &'static str {
        NAME
    }

    fn work(&self) -> Vec<Slice> {
        self.work.clone()
    }

    fn morsel_rows(&self, work: &Slice, worker: Worker) -> RangeInclusive<u64> {
        scan_morsel_rows(work.location, worker, self.sides[0].row_bytes())
    }

    fn cut(&self, work: &Slice, size: Size) -> Result<(Slice, Vec<Slice>)> {
        // A balanced cut may add a row.
        let (first, rest) = self.split(work, morsel::wanted_rows(size).min(size.limit - 1).max(1))?;
        Ok((first, Vec::from_iter((rest.rows() > 0).then_some(rest))))
    }

    fn needs(&self, slice: &Slice, worker: Worker) -> Result<Needs<'_>> {
        let (mut needs, mut scratch) = (Needs::default(), 0);
        for ((side, segments), rows) in self.sides.iter().zip(self.segments(slice)).zip(slice.lengths()) {
            needs = side.add_inputs(needs, &segments);
            scratch +=
                side.widths.iter().map(|width| morsel::joining_bytes(segments.len(), rows * width)).sum::<usize>();
        }
        let destination = self.options.destination(self.sides[self.longer()], slice.rows[self.longer()].start);
        let (widths, rows) =
            (if self.only_counts { &[0] } else { self.widths() }, capacity(self.on_cpu.kept, slice.lengths()));
        let needs = morsel::with_columns(needs.output(4, Destination::Host), widths, rows, &destination);
        morsel::with_scratch(needs, worker, scratch, self.on_gpu.as_ref(), &slice.lengths())
    }

    fn run(&self, _: &Slice, mut task: CpuTask) -> Result<()> {
        let inputs: Vec<_> = task.inputs.iter().map(|pieces| morsel::joined(pieces, &mut task.scratch)).collect();
        let (left, right) = inputs.split_at(self.widths().len());
        let right = right.iter().copied().chain(std::iter::repeat(&[][..]));
        let inputs: Vec<_> = left.iter().zip(right).map(|(&left, right)| [left, right]).collect();
        let outputs = if self.only_counts { &mut [] } else { &mut task.outputs[1..] };
        let rows = self.on_cpu.run(self.widths(), &inputs, outputs);
        morsel::set_count(task.outputs[0], rows);
        Ok(())
    }

    fn queue(&self, slice: &Slice, task: GpuTask) -> Result<()> {
        morsel::queue(morsel::gpu_code(self.on_gpu.as_ref())?, &task, &slice.lengths())
    }

    fn combine(&self, finished: Vec<Finished<Slice>>) -> Result<Self::Output> {
        let rows = finished.iter().map(|done| Ok(morsel::count(&done.outputs[0])? as u64)).sum::<Result<_>>()?;
        let written = finished.into_iter().filter(|_| !self.only_counts);
        Ok((rows, morsel::counted(written, self.widths())?))
    }
}
