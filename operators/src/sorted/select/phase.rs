//! Select and unique as a phase. A morsel is a range of rows, which knows whether it starts a run.

use std::ops::RangeInclusive;

use crosslane_runtime::Result;
use crosslane_runtime::schedule::{CpuTask, Destination, Finished, GpuTask, Needs, Phase, Size, Worker};

use super::cpu::{self, Test};
use super::gpu::GpuSelect;
use crate::morsel::{self, Columns, RunRange};
use crate::options::Options;
use crate::source::{Source, scan_morsel_rows};

pub(super) struct SelectPhase<'a> {
    pub(super) name: &'static str,
    pub(super) source: &'a Source<'a>,
    pub(super) test: &'a dyn Test,
    pub(super) on_gpu: Option<GpuSelect<'a>>,
    pub(super) options: &'a Options,
}

impl Phase for SelectPhase<'_> {
    type Morsel = RunRange;
    type Output = Vec<Columns>;

    fn name(&self) -> &'static str {
        self.name
    }

    fn work(&self) -> Vec<RunRange> {
        RunRange::all(self.source)
    }

    fn morsel_rows(&self, work: &RunRange, worker: Worker) -> RangeInclusive<u64> {
        scan_morsel_rows(work.range.location, worker, self.source.row_bytes())
    }

    fn cut(&self, work: &RunRange, size: Size) -> Result<(RunRange, Vec<RunRange>)> {
        work.cut(self.source, size, |row| match self.test.equality() {
            Some(equality) => Ok(equality.holds(&self.source.key(row - 1)?, &self.source.key(row)?)),
            None => Ok(false),
        })
    }

    fn needs(&self, morsel: &RunRange, worker: Worker) -> Result<Needs<'_>> {
        let destination = self.options.destination(self.source, self.source.position(&morsel.range));
        let needs = self.source.inputs(&morsel.range).output(4, Destination::Host);
        let needs = morsel::with_columns(needs, &self.source.widths, morsel.len(), &destination);
        morsel::with_scratch(needs, worker, 0, self.on_gpu.as_ref(), &[morsel.len()])
    }

    fn run(&self, morsel: &RunRange, mut task: CpuTask) -> Result<()> {
        let (inputs, widths) = (task.inputs.concat(), &self.source.widths);
        let rows = cpu::select(self.test, morsel.continues, widths, &inputs, &mut task.outputs[1..]);
        morsel::set_count(task.outputs[0], rows);
        Ok(())
    }

    fn queue(&self, morsel: &RunRange, task: GpuTask) -> Result<()> {
        let algorithm = GpuSelect { continues: morsel.continues, ..morsel::gpu_code(self.on_gpu.clone())? };
        morsel::queue(&algorithm, &task, &[morsel.len()])
    }

    fn combine(&self, finished: Vec<Finished<RunRange>>) -> Result<Vec<Columns>> {
        morsel::counted(finished, &self.source.widths)
    }
}
