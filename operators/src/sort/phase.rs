//! Sorting as a phase. A morsel is some rows in any number of pieces, which it sorts as one sequence.

use std::ops::RangeInclusive;

use bytemuck::{cast_slice, cast_slice_mut};
use crosslane_runtime::Result;
use crosslane_runtime::schedule::{CpuTask, Destination, Finished, GpuTask, Morsel, Needs, Phase, Size, Worker};

use super::cpu_radix::RadixSort;
use super::plan::{Method, Plan};
use crate::cpu::Core;
use crate::gather;
use crate::morsel::{self, Columns};
use crate::row::Format;
use crate::scratch::{Layout, split};
use crate::source::{Segment, Source};

/// Sharing fewer rows among threads would take longer than sorting them.
pub(super) const ONE_THREAD_ROWS: u64 = 1 << 16;

/// Cuts a source into morsels that can be sorted each by itself.
pub(super) trait Cutter: Sync {
    type Morsel: Morsel;
    const NAME: &str;

    fn work(&self) -> Vec<Self::Morsel>;
    fn cut(&self, work: &Self::Morsel, size: Size) -> (Self::Morsel, Vec<Self::Morsel>);
    fn place(&self, morsel: &Self::Morsel) -> Place;

    /// A morsel's rows, in groups whose keys do not overlap, ascending.
    fn groups(&self, morsel: &Self::Morsel) -> Vec<Vec<Segment>>;
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    /// Where its rows stand in the result, or would if they were not to be merged.
    pub(super) first_row: u64,
    /// For a run, the first row of all that it is to be merged with.
    pub(super) group_start: Option<u64>,
}

pub(super) struct Sorted {
    pub(super) first_row: u64,
    pub(super) group_start: Option<u64>,
    pub(super) columns: Columns,
}

pub(super) struct SortPhase<'a, C> {
    pub(super) plan: &'a Plan<'a>,
    pub(super) core: Core,
    pub(super) threads: usize,
    /// The operator's own, beside which the result goes.
    pub(super) input: &'a Source<'a>,
    pub(super) source: &'a Source<'a>,
    /// The source's, which takes a look at every chunk to find.
    pub(super) format: Format,
    pub(super) cutter: C,
}

fn rows_in(group: &[Segment]) -> usize {
    group.iter().map(|(_, rows)| rows.len()).sum()
}

impl<C: Cutter> SortPhase<'_, C> {
    /// Whether a CPU moves values by row index.
    fn gathers(&self) -> bool {
        match self.plan.method {
            Method::Radix(_) => self.format.gathers,
            Method::Compare(_) => self.format.is_numbered || self.format.widths.len() > 1,
        }
    }

    /// For a CPU: the row indices, one column in one piece, and the radix sort's own.
    fn scratch(&self, rows: usize, pieces: usize) -> [std::ops::Range<usize>; 3] {
        let widest = self.source.widths[1..].iter().max().unwrap_or(&0);
        let [indices, column] =
            if self.gathers() { [4 * rows, morsel::joining_bytes(pieces, rows * widest)] } else { [0; 2] };
        let is_radix = matches!(self.plan.method, Method::Radix(_));
        let mut layout = Layout::default();
        [indices, column, if is_radix { RadixSort::scratch_bytes(self.format.shape(), rows) } else { 0 }]
            .map(|bytes| layout.take(bytes))
    }

    fn sort_group(&self, inputs: &[&[&[u8]]], outputs: &mut [&mut [u8]], first_row: u64, scratch: [&mut [u8]; 3]) {
        let ([indices, column, scratch], [keys, values @ ..]) = (scratch, outputs) else {
            unreachable!("there are keys")
        };
        let (gathers, shape) = (self.gathers(), self.format.shape());
        match &self.plan.method {
            &Method::Radix(order) => {
                let payloads = inputs.get(1).copied().filter(|_| !gathers);
                let output =
                    [&mut **keys, if let ([values], false) = (&mut *values, gathers) { values } else { indices }];
                let Core { cache_bytes, instructions } = self.core;
                instructions.run(RadixSort { order, shape, cache_bytes, keys: inputs[0], payloads, output, scratch });
            }
            Method::Compare(comparator) => {
                morsel::concatenate(inputs[0], keys);
                comparator.sort(keys, gathers.then(|| cast_slice_mut(indices)));
            }
        }
        if self.source.is_numbered {
            gather::positions(first_row, cast_slice(indices), values[0]);
        } else if gathers {
            for ((output, pieces), &width) in values.iter_mut().zip(&inputs[1..]).zip(&self.source.widths[1..]) {
                gather::on_cpu::<u32>(morsel::joined(pieces, &mut &mut *column), width, cast_slice(indices), output);
            }
        }
    }
}

impl<C: Cutter> Phase for SortPhase<'_, C> {
    type Morsel = C::Morsel;
    type Output = Vec<Sorted>;

    fn name(&self) -> &'static str {
        C::NAME
    }

    fn work(&self) -> Vec<C::Morsel> {
        self.cutter.work()
    }

    fn morsel_rows(&self, _: &C::Morsel, worker: Worker) -> RangeInclusive<u64> {
        match worker {
            // A morsel's scratch is twice its rows, so that of all threads stays within a tenth of the input.
            Worker::Cpu { .. } => {
                ONE_THREAD_ROWS..=(self.input.rows() / (20 * self.threads as u64)).max(ONE_THREAD_ROWS)
            }
            Worker::Gpu(_) => 1 << 22..=u64::MAX,
        }
    }

    fn cut(&self, work: &C::Morsel, size: Size) -> Result<(C::Morsel, Vec<C::Morsel>)> {
        Ok(self.cutter.cut(work, size))
    }

    fn needs(&self, morsel: &C::Morsel, worker: Worker) -> Result<Needs<'_>> {
        let (groups, place) = (self.cutter.groups(morsel), self.cutter.place(morsel));
        let destination = match place.group_start {
            None => self.plan.options.destination(self.input, place.first_row),
            Some(_) => Destination::Host,
        };
        // Nothing reads the count, so it stays where it is.
        let needs = self.source.add_inputs(Needs::default(), &groups.concat());
        let needs = needs.output(4, Destination::Worker { headroom: 0 });
        let needs = morsel::with_columns(needs, &self.format.output_widths(), morsel.rows() as usize, &destination);
        let on_cpu = groups.iter().map(|group| self.scratch(rows_in(group), group.len())[2].end).max().unwrap_or(0);
        let on_gpu = self.plan.on_gpu(self.format.clone(), 0).ok();
        let needs = morsel::with_scratch(needs, worker, on_cpu, on_gpu.as_ref(), &[morsel.rows() as usize])?;
        Ok(needs.alone(morsel.rows() == self.input.rows()))
    }

    fn run(&self, morsel: &C::Morsel, mut task: CpuTask) -> Result<()> {
        let widths = self.format.output_widths();
        let (first_row, mut row, mut piece) = (self.cutter.place(morsel).first_row, 0, 0);
        for group in self.cutter.groups(morsel) {
            let rows = rows_in(&group);
            let inputs: Vec<_> = task.inputs.iter().map(|pieces| &pieces[piece..piece + group.len()]).collect();
            let outputs = task.outputs[1..].iter_mut().zip(&widths);
            let mut outputs: Vec<_> =
                outputs.map(|(column, width)| &mut column[row * width..(row + rows) * width]).collect();
            self.sort_group(&inputs, &mut outputs, first_row, split(task.scratch, self.scratch(rows, group.len())));
            (row, piece) = (row + rows, piece + group.len());
        }
        Ok(())
    }

    fn queue(&self, morsel: &C::Morsel, task: GpuTask) -> Result<()> {
        let algorithm = self.plan.on_gpu(self.format.clone(), self.cutter.place(morsel).first_row)?;
        morsel::queue(&algorithm, &task, &[morsel.rows() as usize])
    }

    fn combine(&self, finished: Vec<Finished<C::Morsel>>) -> Result<Vec<Sorted>> {
        let sorted = |mut done: Finished<_>| {
            let Place { first_row, group_start } = self.cutter.place(&done.morsel);
            Sorted { first_row, group_start, columns: done.outputs.split_off(1) }
        };
        Ok(finished.into_iter().map(sorted).collect())
    }
}
