//! Finds the range of a side's keys, and whether they are sorted.

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable, cast_slice};
use crosslane_kernels::SURVEY_KEYS;
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;
use crosslane_runtime::schedule::*;

use crate::cpu::{Core, Isa, Vectorised};
use crate::kernel::Instance;
use crate::order::Natural;
use crate::row::{Word, with_type};
use crate::source::{Source, scan_morsel_rows};

pub(super) const NAME: &str = "survey";

/// Of the keys' ranks. Mirrors `Survey` in kernels/src/survey_keys.cu.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Survey {
    inverted_lowest: u64,
    highest: u64,
    has_descents: u32,
    has_ties: u32,
}

impl Survey {
    /// Of a side with at least one row.
    pub(super) fn of(job: &Job, side: &Source, order: Natural, core: Core) -> Result<Self> {
        let keys = &side.clone().with_columns(1);
        let is_on_host = keys.views().all(|view| view.placement().memory.is_host_accessible());
        job.run_preferring(if is_on_host { Devices::Cpu } else { Devices::CpuAndGpu }, &Surveying { keys, order, core })
    }

    pub(super) fn lowest(self) -> u64 {
        !self.inverted_lowest
    }

    /// From the lowest key to the highest.
    pub(super) fn reach(self) -> u64 {
        self.highest - self.lowest()
    }

    /// The ranks agree above so many low bits.
    pub(super) fn varying_bits(self) -> u32 {
        u64::BITS - (self.highest ^ self.lowest()).leading_zeros()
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

pub(super) fn instance(order: Natural) -> Instance {
    Instance::new(SURVEY_KEYS, format_args!("{}", order.on_gpu().name))
}

impl Phase for Surveying<'_> {
    type Morsel = RowRange;
    type Output = Survey;

    fn name(&self) -> &'static str {
        NAME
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

    fn queue(&self, morsel: &RowRange, task: GpuTask) -> Result<()> {
        const THREADS: usize = 512;
        let (rows, gpu) = (morsel.rows.len(), task.queue.gpu());
        let grid = Grid::new(rows.div_ceil(8 * THREADS).min(4 * gpu.properties().multiprocessors), THREADS);
        task.queue.fill(&task.outputs[0].cast()?, 0)?;
        // SAFETY: the input has so many keys, and the output is a survey.
        unsafe {
            task.queue.launch(
                &instance(self.order).load(gpu)?,
                grid,
                &[&task.inputs[0], &(rows as u32), &task.outputs[0]],
            )
        }
    }

    fn combine(&self, finished: Vec<Finished<RowRange>>) -> Result<Survey> {
        let surveys = finished.iter().map(|morsel| Ok(bytemuck::pod_read_unaligned(morsel.outputs[0].as_slice()?)));
        Ok(surveys.collect::<Result<Vec<_>>>()?.into_iter().reduce(Survey::followed_by).expect("the side has rows"))
    }
}

/// Of at least one key.
pub(super) struct SurveyKeys<'a> {
    pub(super) keys: &'a [u8],
    pub(super) order: Natural,
}

impl Vectorised for SurveyKeys<'_> {
    type Output = Survey;

    #[inline(always)]
    fn run(self, _: impl Isa) -> Survey {
        with_type!(key K = self.order.width, survey::<K>(cast_slice(self.keys), self.order))
    }
}

#[inline(always)]
fn survey<K: Word>(keys: &[K], order: Natural) -> Survey {
    let (mut lowest, mut highest) = (order.encode(keys[0]), order.encode(keys[0]));
    let (mut has_descents, mut has_ties) = (0, 0);
    for (&before, &key) in keys.iter().zip(&keys[1..]) {
        let (before, rank) = (order.encode(before), order.encode(key));
        (lowest, highest) = (lowest.min(rank), highest.max(rank));
        has_descents |= u32::from(rank < before);
        has_ties |= u32::from(rank == before);
    }
    Survey { inverted_lowest: !lowest.widen(), highest: highest.widen(), has_descents, has_ties }
}
