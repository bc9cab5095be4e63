//! Finds the range of a side's keys, and whether they are sorted.

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};
use crosslane_runtime::Result;
use crosslane_runtime::schedule::*;

use super::cpu::SurveyKeys;
use crate::cpu::Core;
use crate::order::Natural;
use crate::pipeline::Context;
use crate::source::{Source, scan_morsel_rows};

/// Of the keys' ranks. Mirrors `Survey` in kernels/src/survey_keys.cu.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Survey {
    pub(super) inverted_lowest: u64,
    pub(crate) highest: u64,
    pub(super) has_descents: u32,
    pub(super) has_ties: u32,
}

impl Survey {
    /// Of a side with at least one row.
    pub(crate) fn of(context: &Context, side: &Source, order: Natural) -> Result<Self> {
        let (keys, Context { job, core, .. }) = (&side.clone().with_columns(1), *context);
        let is_on_host = keys.views().all(|view| view.placement().memory.is_host_accessible());
        job.run_preferring(if is_on_host { Devices::Cpu } else { Devices::CpuAndGpu }, &Surveying { keys, order, core })
    }

    pub(crate) fn lowest(self) -> u64 {
        !self.inverted_lowest
    }

    pub(super) fn is_sorted(self) -> bool {
        self.has_descents == 0
    }

    pub(super) fn rises_strictly(self) -> bool {
        self.is_sorted() && self.has_ties == 0
    }

    fn followed_by(self, next: Self) -> Self {
        Self {
            inverted_lowest: self.inverted_lowest.max(next.inverted_lowest),
            highest: self.highest.max(next.highest),
            has_descents: self.has_descents | next.has_descents | u32::from(next.lowest() < self.highest),
            has_ties: self.has_ties | next.has_ties | u32::from(next.lowest() == self.highest),
        }
    }
}

struct Surveying<'a> {
    keys: &'a Source<'a>,
    order: Natural,
    core: Core,
}

impl Phase for Surveying<'_> {
    type Morsel = RowRange;
    type Output = Survey;

    fn name(&self) -> &'static str {
        crate::join::phase::SURVEY
    }

    fn work(&self) -> Vec<RowRange> {
        self.keys.work.clone()
    }

    fn morsel_rows(&self, work: &RowRange, worker: Worker) -> RangeInclusive<u64> {
        scan_morsel_rows(work.location, worker, self.order.width)
    }

    fn cut(&self, work: &RowRange, size: Size) -> Result<(RowRange, Vec<RowRange>)> {
        Ok(work.cut(size))
    }

    fn needs(&self, morsel: &RowRange, _: Worker) -> Result<Needs<'_>> {
        Ok(self.keys.inputs(morsel).output(size_of::<Survey>(), Destination::Host))
    }

    fn run(&self, _: &RowRange, mut task: CpuTask) -> Result<()> {
        let survey = self.core.instructions.run(SurveyKeys { keys: task.inputs[0][0], order: self.order });
        task.outputs[0].copy_from_slice(bytemuck::bytes_of(&survey));
        Ok(())
    }

    fn queue(&self, _: &RowRange, task: GpuTask) -> Result<()> {
        super::gpu::queue(&task, self.order)
    }

    fn combine(&self, finished: Vec<Finished<RowRange>>) -> Result<Survey> {
        let surveys = finished.iter().map(|morsel| Ok(bytemuck::pod_read_unaligned(morsel.outputs[0].as_slice()?)));
        Ok(surveys.collect::<Result<Vec<_>>>()?.into_iter().reduce(Survey::followed_by).expect("the side has rows"))
    }
}
