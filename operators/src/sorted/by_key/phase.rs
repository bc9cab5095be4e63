//! Reduce and scan as a phase. A morsel is a range of rows, taken as if nothing came before it.

use std::ops::RangeInclusive;

use crosslane_runtime::Result;
use crosslane_runtime::schedule::{CpuTask, Destination, Finished, GpuTask, Needs, Phase, RowRange, Size, Worker};

use super::ends::Ends;
use super::gpu::GpuByKey;
use super::{Mode, cpu};
use crate::gpu::Algorithm;
use crate::morsel::{self, RunRange};
use crate::options::Options;
use crate::source::{Source, scan_morsel_rows};

pub(super) struct ByKeyPhase<'a> {
    pub(super) source: &'a Source<'a>,
    pub(super) algorithm: &'a GpuByKey<'a>,
    pub(super) options: &'a Options,
    /// No morsel has more rows than this.
    pub(super) most_rows: u64,
}

impl<'a> ByKeyPhase<'a> {
    /// What some rows need, for this algorithm or one that [continues](GpuByKey::continuing) it.
    pub(super) fn needs_of(&self, algorithm: &GpuByKey, rows: &RowRange, worker: Worker) -> Result<Needs<'a>> {
        let (widths, length) = (algorithm.input_widths(0), rows.rows.len());
        let columns = self.source.chunks[rows.chunk].iter().zip(widths);
        let inputs = columns.map(|(column, width)| [column.slice(rows.rows.start * width..rows.rows.end * width)]);
        let needs = inputs.fold(Needs::default(), Needs::input).output(algorithm.summary_bytes(), Destination::Host);
        let destination = self.options.destination(self.source, self.source.position(rows));
        let needs = morsel::with_columns(needs, &algorithm.output_widths(), length, &destination);
        morsel::with_scratch(needs, worker, 0, Some(algorithm), &[length])
    }
}

/// Does on a CPU what the algorithm does on a GPU.
pub(super) fn run_on_cpu(GpuByKey { method, carries, .. }: &GpuByKey, mut task: CpuTask) {
    let inputs = &task.inputs.concat();
    let [summary, outputs @ ..] = &mut task.outputs[..] else { unreachable!("there is a summary") };
    let columns = cpu::Columns { method, inputs, outputs };
    let (runs, ends) = if method.mode == Mode::Reduce { columns.reduce() } else { (0, columns.scan(carries)) };
    morsel::set_count(summary, runs);
    summary[Ends::START..].copy_from_slice(bytemuck::cast_slice(&ends));
}

impl Phase for ByKeyPhase<'_> {
    type Morsel = RunRange;
    type Output = Vec<Finished<RunRange>>;

    fn name(&self) -> &'static str {
        self.algorithm.method.mode.phases()[0]
    }

    fn work(&self) -> Vec<RunRange> {
        RunRange::all(self.source)
    }

    fn morsel_rows(&self, work: &RunRange, worker: Worker) -> RangeInclusive<u64> {
        scan_morsel_rows(work.range.location, worker, self.source.row_bytes())
    }

    fn cut(&self, work: &RunRange, mut size: Size) -> Result<(RunRange, Vec<RunRange>)> {
        size.limit = size.limit.min(self.most_rows);
        work.cut(self.source, size, |row| Ok(self.source.key(row - 1)? == self.source.key(row)?))
    }

    fn needs(&self, morsel: &RunRange, worker: Worker) -> Result<Needs<'_>> {
        self.needs_of(self.algorithm, &morsel.range, worker)
    }

    fn run(&self, _: &RunRange, task: CpuTask) -> Result<()> {
        run_on_cpu(self.algorithm, task);
        Ok(())
    }

    fn queue(&self, morsel: &RunRange, task: GpuTask) -> Result<()> {
        morsel::queue(self.algorithm, &task, &[morsel.len()])
    }

    fn combine(&self, finished: Vec<Finished<RunRange>>) -> Result<Self::Output> {
        Ok(finished)
    }
}
