//! Work that one GPU does in one morsel, and whose results it keeps.

use std::ops::RangeInclusive;

use crosslane_runtime::Result;
use crosslane_runtime::memory::View;
use crosslane_runtime::schedule::{CpuTask, Destination, Finished, GpuTask, Needs, Phase, RowRange, Size, Worker};

use super::stored::numbers;
use super::{Context, MOST_TINY_ROWS};
use crate::table::{Bytes, Chunk, Column, Encoding, Table, Type};

const GATHER: &str = "gather";

/// Whether a GPU should do a step on some rows, for which it needs so many bytes. The CPUs do what it has no room for, and
/// it then reads their result over the link.
pub(crate) fn suits_gpu(context: &Context, rows: usize, is_on_host: bool, bytes: usize) -> bool {
    let unused = context.job.unused_gpu_bytes(&[context.phase]);
    let fits = unused.is_some_and(|unused| bytes as u64 + context.headroom() <= unused) && rows <= 1 << 31;
    fits && (!is_on_host || context.job.cpus(context.phase).is_empty() && rows as u64 > MOST_TINY_ROWS)
}

#[derive(Default)]
pub(crate) struct Step<'a> {
    pub(crate) rows: usize,
    /// The pieces of each input, which the GPU gets end to end.
    pub(crate) inputs: Vec<Vec<View<'a, u8>>>,
    /// The sizes of the outputs that stay, and of a last one that goes to the host.
    pub(crate) outputs: Vec<usize>,
    pub(crate) summary: Option<usize>,
    pub(crate) scratch: usize,
}

impl<'a> Step<'a> {
    /// One that reads these, and has no outputs yet.
    pub(crate) fn reading(rows: usize, inputs: impl IntoIterator<Item = &'a Bytes>) -> Self {
        Self { rows, inputs: inputs.into_iter().map(|input| vec![input.view()]).collect(), ..Self::default() }
    }

    /// One that has an input and an output for each column of a table of numbers without nulls.
    pub(crate) fn moving(table: &'a Table) -> Self {
        let pieces = |column| Vec::from_iter(table.column(column).flat_map(Column::parts).map(Bytes::view));
        Self::joining(table.rows() as usize, (0..table.fields.len()).map(pieces).collect())
    }

    /// One that has an output as large as each input.
    pub(crate) fn joining(rows: usize, inputs: Vec<Vec<View<'a, u8>>>) -> Self {
        let outputs = inputs.iter().map(|pieces| pieces.iter().map(View::len).sum()).collect();
        Self { rows, inputs, outputs, ..Self::default() }
    }

    pub(crate) fn suits_gpu(&self, context: &Context) -> bool {
        let (views, outputs) = (self.inputs.iter().flatten(), self.outputs.iter().sum::<usize>());
        let is_on_host = views.clone().all(|view| view.placement().memory.is_host_accessible());
        suits_gpu(context, self.rows, is_on_host, views.map(View::len).sum::<usize>() + outputs + self.scratch)
    }

    /// Runs it as the context's phase, and gives its outputs.
    pub(crate) fn run(&self, context: &Context, queue: impl Fn(GpuTask) -> Result<()> + Sync) -> Result<Vec<Bytes>> {
        context.job.run_on_gpus(&Running { name: context.phase, step: self, queue: &queue })
    }

    /// Runs it so that each output is a copy of its input.
    pub(crate) fn copy(&self, context: &Context) -> Result<Vec<Bytes>> {
        self.run(context, |task| {
            task.inputs.iter().zip(&task.outputs).try_for_each(|(from, to)| task.queue.copy(from, to))
        })
    }
}

impl Table {
    /// The same rows in at most one chunk, and on a GPU if some are there. Its columns must be numbers without nulls,
    /// each in one frame.
    pub(crate) fn gathered(&self, context: &Context) -> Result<Self> {
        let has_parts = self.chunks.len() > 1 && !self.fields.is_empty();
        match has_parts.then(|| Step::moving(self)).filter(|step| step.suits_gpu(context)) {
            Some(step) => Ok(self.moved([step.copy(context)?])),
            None => self.contiguous(context.job.runtime(), &context.host_memory()),
        }
    }

    /// The same for a table that CPUs and a GPU have written together, if that has room. Later phases would otherwise
    /// send it each of the CPUs' many small chunks in a morsel of its own.
    pub(super) fn gathered_if_shared(self, context: &Context) -> Result<Self> {
        let (step, context) = (Step::moving(&self), &context.in_phase(GATHER));
        let is_on_host = |piece: &View<u8>| piece.placement().memory.is_host_accessible();
        let is_mixed = step.inputs.iter().any(|pieces| pieces.iter().any(is_on_host) && !pieces.iter().all(is_on_host));
        if is_mixed && context.may_choose() && step.suits_gpu(context) { self.gathered(context) } else { Ok(self) }
    }

    /// Some rows of such a table that have been moved, as the memory of each column in each new chunk.
    pub(super) fn moved(&self, chunks: impl IntoIterator<Item = Vec<Bytes>>) -> Self {
        let bounds = Vec::from_iter((0..self.fields.len()).map(|column| self.statistics(column).bounds));
        let column = |(index, bytes): (usize, Bytes)| {
            let (frame, _) = numbers(&self.chunks[0].columns[index]);
            Column::bounded(Type::UInt64, bytes.len() / frame.width, Encoding::Numbers(frame, bytes), bounds[index])
        };
        let chunks = chunks.into_iter().map(|all| Vec::from_iter(all.into_iter().enumerate().map(column)));
        Self::of_chunks(self.fields.clone(), chunks.map(|columns| Chunk { rows: columns[0].rows, columns }).collect())
    }
}

struct Running<'a> {
    name: &'static str,
    step: &'a Step<'a>,
    queue: &'a (dyn Fn(GpuTask) -> Result<()> + Sync),
}

impl Phase for Running<'_> {
    type Morsel = RowRange;
    type Output = Vec<Bytes>;

    fn name(&self) -> &'static str {
        self.name
    }

    fn work(&self) -> Vec<RowRange> {
        vec![RowRange::new(0, 0..self.step.rows, self.step.inputs[0][0].location())]
    }

    fn morsel_rows(&self, _: &RowRange, _: Worker) -> RangeInclusive<u64> {
        self.step.rows as u64..=self.step.rows as u64
    }

    fn cut(&self, work: &RowRange, _: Size) -> Result<(RowRange, Vec<RowRange>)> {
        Ok((work.clone(), Vec::new()))
    }

    fn needs(&self, _: &RowRange, _: Worker) -> Result<Needs<'_>> {
        let Step { inputs, outputs, summary, scratch, .. } = self.step;
        let needs = inputs.iter().cloned().fold(Needs::default(), Needs::input).scratch(*scratch).alone(true);
        let needs =
            outputs.iter().fold(needs, |needs, &bytes| needs.output(bytes, Destination::Worker { headroom: 0 }));
        Ok(summary.iter().fold(needs, |needs, &bytes| needs.output(bytes, Destination::Host)))
    }

    fn run(&self, _: &RowRange, _: CpuTask) -> Result<()> {
        unreachable!("only GPUs are given this phase")
    }

    fn queue(&self, _: &RowRange, task: GpuTask) -> Result<()> {
        (self.queue)(task)
    }

    fn combine(&self, finished: Vec<Finished<RowRange>>) -> Result<Vec<Bytes>> {
        Ok(finished.into_iter().flat_map(|morsel| morsel.outputs).map(Bytes::from).collect())
    }
}
