//! Planning as a phase. A morsel has all the operations on some records of one table.

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};
use crosslane_runtime::Result;
use crosslane_runtime::memory::Location;
use crosslane_runtime::schedule::*;

use super::gpu::GpuPlan;
use super::{Operations, VersionPlan, Versions, cpu};
use crate::cpu::Core;
use crate::source::{Segment, Source};
use crate::{Tuning, morsel};

pub(super) const NAME: &str = "plan";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Summary {
    pub(super) slots: u32,
    pub(super) has_faults: u32,
}

pub(super) struct Group<'a> {
    pub(super) table: &'a Operations<'a>,
    pub(super) source: &'a Source<'a>,
    /// In serial order.
    pub(super) segments: Vec<Segment>,
    pub(super) destination: Destination,
}

impl<'a> Group<'a> {
    pub(super) fn whole(table: &'a Operations) -> Self {
        let (source, destination) = (&table.source, Destination::Placed(table.placement.clone()));
        Self { table, source, segments: source.segments(0..source.rows()).collect(), destination }
    }
}

#[derive(Clone)]
pub(super) struct Part {
    group: usize,
    rows: usize,
    location: Location,
}

impl Morsel for Part {
    fn rows(&self) -> u64 {
        self.rows as u64
    }

    fn location(&self) -> Location {
        self.location
    }

    fn position(&self) -> impl Ord + use<> {
        self.group
    }
}

pub(super) struct PlanPhase<'a> {
    pub(super) groups: Vec<&'a Group<'a>>,
    pub(super) core: Core,
    pub(super) tuning: &'a Tuning,
}

impl PlanPhase<'_> {
    fn on_gpu(&self, part: &Part) -> GpuPlan<'_> {
        GpuPlan::new(self.groups[part.group].table, self.tuning)
    }
}

impl Phase for PlanPhase<'_> {
    type Morsel = Part;
    /// For each group, with none where an operation is faulty.
    type Output = Vec<Option<VersionPlan>>;

    fn name(&self) -> &'static str {
        NAME
    }

    fn work(&self) -> Vec<Part> {
        let part = |(group, Group { source, segments, .. }): (usize, &Group)| {
            let location = source.chunks[segments.first()?.0][0].location();
            Some(Part { group, rows: segments.iter().map(|(_, rows)| rows.len()).sum(), location })
        };
        self.groups.iter().copied().enumerate().filter_map(part).collect()
    }

    fn morsel_rows(&self, work: &Part, _: Worker) -> RangeInclusive<u64> {
        work.rows()..=work.rows()
    }

    fn cut(&self, work: &Part, _: Size) -> Result<(Part, Vec<Part>)> {
        Ok((work.clone(), Vec::new()))
    }

    fn needs(&self, part: &Part, worker: Worker) -> Result<Needs<'_>> {
        let Group { source, segments, destination, .. } = self.groups[part.group];
        let needs = source.add_inputs(Needs::default(), segments).output(size_of::<Summary>(), Destination::Host);
        let needs = needs.output(part.rows * size_of::<Versions>(), destination.clone()).alone(self.groups.len() == 1);
        let on_cpu = cpu::scratch(source.widths[0], part.rows)[3].end;
        morsel::with_scratch(needs, worker, on_cpu, Some(&self.on_gpu(part)), &[part.rows])
    }

    fn run(&self, part: &Part, mut task: CpuTask) -> Result<()> {
        let (table, plan) = (self.groups[part.group].table, bytemuck::cast_slice_mut(task.outputs[1]));
        let summary = cpu::plan(table, self.core, &task.inputs, plan, task.scratch);
        task.outputs[0].copy_from_slice(bytemuck::bytes_of(&summary));
        Ok(())
    }

    fn queue(&self, part: &Part, task: GpuTask) -> Result<()> {
        morsel::queue(&self.on_gpu(part), &task, &[part.rows])
    }

    fn combine(&self, finished: Vec<Finished<Part>>) -> Result<Self::Output> {
        let empty = |_| Some(VersionPlan { versions: Vec::new().into(), slots: 0 });
        let mut plans = Vec::from_iter(self.groups.iter().map(empty));
        for Finished { morsel, mut outputs, .. } in finished {
            let Summary { slots, has_faults } = bytemuck::pod_read_unaligned(outputs[0].as_slice()?);
            let plan = VersionPlan { versions: outputs.remove(1).cast()?, slots: slots.into() };
            plans[morsel.group] = Some(plan).filter(|_| has_faults == 0);
        }
        Ok(plans)
    }
}
