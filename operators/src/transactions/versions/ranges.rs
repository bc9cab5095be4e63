//! Cuts a table's operations into ranges of records, and puts their plans back in serial order.

use std::ops::RangeInclusive;
use std::sync::Mutex;

use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::*;
use crosslane_runtime::{Error, Result};

use super::gpu::GpuPlan;
use super::phase::{self, Group};
use super::{Operations, VersionPlan, Versions};
use crate::Tuning;
use crate::cpu::{BATCH, Core};
use crate::morsel::typed;
use crate::partition::phase::{self as partition, PartitionPhase, Piece, Target};
use crate::partition::radix::Digits;
use crate::row::{Word, with_type};
use crate::sort::key_ranges::{GPU_GROUP_ROWS, KeyRanges};
use crate::source::Source;

pub(super) const RESTORE: &str = "restore";

/// So many operations and their sort fit a cache, and an epoch has several such groups for each thread.
const CPU_GROUP_ROWS: u64 = 1 << 14;

/// A table's operations, as chunks that are each partitioned by range.
pub(super) struct Ranges {
    ranges: KeyRanges,
    pieces: Vec<Piece>,
}

impl Ranges {
    /// `None` if one worker should plan the whole table.
    pub(super) fn partition(job: &Job, table: &Operations, core: Core, tuning: &Tuning) -> Result<Option<Self>> {
        let (source, budget) = (&table.source, job.unused_gpu_bytes(&[phase::NAME]));
        let gpu_rows = budget.map(|bytes| bytes / GpuPlan::row_bytes(table));
        let is_for_gpu = job.cpus(phase::NAME).is_empty() || source.views().any(|view| view.as_slice().is_err());
        let fits_gpu = gpu_rows.is_some_and(|rows| is_for_gpu && source.rows() <= rows);
        if fits_gpu || [partition::NAME, RESTORE].iter().any(|phase| job.cpus(phase).is_empty()) {
            return Ok(None);
        }
        // A GPU overlaps four groups, and they differ in size.
        let group_rows = gpu_rows.map_or(CPU_GROUP_ROWS, |rows| (rows / 8).clamp(1, GPU_GROUP_ROWS));
        let Some(ranges) = KeyRanges::sample(source, table.order(), core, group_rows, tuning)? else { return Ok(None) };
        let beside = source.placement_at(0);
        let on_host = (!beside.memory.is_host_accessible()).then(|| Placement::pinned().gpu(beside.gpu));
        let phase = PartitionPhase::new(source, ranges.digits(), Target::Columns(on_host.as_ref()), core, tuning);
        let pieces = job.run_preferring(Devices::Cpu, &phase)?;
        Ok(Some(Self { ranges, pieces }))
    }

    pub(super) fn source(&self, table: &Operations) -> Source<'_> {
        Source::of_columns(table.source.widths.clone(), self.pieces.iter().map(|piece| &piece.columns))
    }

    fn bounds(&self) -> impl Iterator<Item = &[u32]> + Clone {
        self.pieces.iter().map(|piece| piece.bounds.as_slice().expect("bounds are on the host"))
    }

    /// One for each range, out of [`Ranges::source`].
    pub(super) fn groups<'a>(&self, table: &'a Operations, source: &'a Source) -> Vec<Group<'a>> {
        let group = |range: usize| {
            let segments = self.bounds().map(|bounds| bounds[range] as usize..bounds[range + 1] as usize).enumerate();
            let segments = segments.filter(|(_, rows)| !rows.is_empty()).collect();
            Group { table, source, segments, destination: Destination::Host }
        };
        (0..self.ranges.digits().fanout()).map(group).collect()
    }

    /// From the plan of each group.
    pub(super) fn restore(&self, job: &Job, table: &Operations, plans: &[VersionPlan]) -> Result<VersionPlan> {
        let (runtime, is_for_host) = (job.runtime(), table.placement.memory.is_host_accessible());
        let placement = if is_for_host { &table.placement } else { &Placement::pinned().gpu(table.placement.gpu) };
        let (mut versions, mut slots) = (runtime.buffer(table.source.rows() as usize, placement)?, 0);
        let mut groups = Vec::new();
        for plan in plans {
            groups.push((plan.versions.as_slice()?, slots as u32));
            slots += plan.slots;
        }

        let (mut rest, mut first, mut pieces) = (versions.as_mut_slice()?, 0, Vec::new());
        for bounds in self.bounds() {
            let rows = bounds[plans.len()] as usize;
            let (chunk, range) = table.source.segments(first..first + rows as u64).next().expect("a piece has rows");
            let morsel = RowRange::new(chunk, range, table.source.chunks[chunk][0].location());
            pieces.push((morsel, Mutex::new((groups.clone(), rest.split_off_mut(..rows).expect("pieces cover all")))));
            groups
                .iter_mut()
                .zip(bounds.windows(2))
                .for_each(|((plan, _), ends)| *plan = &plan[(ends[1] - ends[0]) as usize..]);
            first += rows as u64;
        }
        let keys = table.source.clone().with_columns(1);
        job.run_preferring(Devices::Cpu, &Restore { keys, ranges: &self.ranges, pieces })?;
        let versions =
            if is_for_host { versions } else { runtime.buffer_from(versions.as_slice()?, &table.placement)? };
        Ok(VersionPlan { versions, slots })
    }
}

/// What is left of a group's plan, and the slots of all groups before it.
type Unread<'a> = (&'a [Versions], u32);

/// A piece's plans in each group, and its part of the result.
type Share<'a> = (Vec<Unread<'a>>, &'a mut [Versions]);

/// Partitioning is stable, so going through the records again meets each group's plans in their order.
struct Restore<'a> {
    keys: Source<'a>,
    ranges: &'a KeyRanges,
    /// The rows that became each piece.
    pieces: Vec<(RowRange, Mutex<Share<'a>>)>,
}

impl Restore<'_> {
    fn interleave<K: Word>(&self, records: &[K], groups: &mut [Unread], output: &mut [Versions]) {
        let mut digits = [0; BATCH];
        for (records, output) in records.chunks(BATCH).zip(output.chunks_mut(BATCH)) {
            self.ranges.digits().fill(&mut digits, records.iter().copied());
            for (place, &digit) in output.iter_mut().zip(&digits) {
                let (plans, slots) = &mut groups[digit as usize];
                let Versions { source, version } = plans.split_off_first().expect("every operation has a plan");
                *place = Versions { source: source.after_slots(*slots), version: version.after_slots(*slots) };
            }
        }
    }
}

impl Phase for Restore<'_> {
    type Morsel = RowRange;
    type Output = ();

    fn name(&self) -> &'static str {
        RESTORE
    }

    fn work(&self) -> Vec<RowRange> {
        self.pieces.iter().map(|(morsel, _)| morsel.clone()).collect()
    }

    fn morsel_rows(&self, work: &RowRange, _: Worker) -> RangeInclusive<u64> {
        work.rows()..=work.rows()
    }

    fn cut(&self, work: &RowRange, _: Size) -> Result<(RowRange, Vec<RowRange>)> {
        Ok((work.clone(), Vec::new()))
    }

    fn needs(&self, morsel: &RowRange, _: Worker) -> Result<Needs<'_>> {
        Ok(self.keys.inputs(morsel))
    }

    fn run(&self, morsel: &RowRange, task: CpuTask) -> Result<()> {
        let piece = self.pieces.partition_point(|(earlier, _)| earlier.position() < morsel.position());
        let (groups, output) = &mut *self.pieces[piece].1.lock().expect("only this morsel locks it");
        with_type!(key K = self.keys.widths[0], self.interleave::<K>(typed(task.inputs[0][0]), groups, output));
        Ok(())
    }

    fn queue(&self, _: &RowRange, _: GpuTask) -> Result<()> {
        Err(Error::Invalid("only CPUs put plans back in serial order".to_owned()))
    }

    fn combine(&self, _: Vec<Finished<RowRange>>) -> Result<()> {
        Ok(())
    }
}
