//! The sink for keys with few possible values. A key is its group's number, and each worker's state has all groups.

use crosslane_kernels::GROUP_DENSE;
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;
use crosslane_runtime::schedule::{GpuTask, Needs, Progress, Worker};

use super::slots::{FoldAll, States};
use super::{Fold, Grouping, Groups, Slots, gpu};
use crate::expression::Register;
use crate::kernel::Hardware;
use crate::pipeline::{Context, Flow, Launch, Rows, Sink, SinkKernel, SinkMemory, Slice, scan};
use crate::table::typed_mut;

/// The slots of all groups. So many fit a CPU's L1 cache, and any GPU's shared memory.
const MOST_WORDS: usize = 4096;

const THREADS: usize = 256;

/// Where a GPU keeps the groups. Mirrors kernels/src/group_dense.cu.
#[derive(Clone, Copy, Debug)]
enum Sharing {
    /// There is one group.
    Registers,
    /// Each thread has all groups in shared memory, and so needs no atomics.
    PerThread,
    PerBlock,
}

/// The number of possible keys, if this sink is the one for them.
pub(super) fn groups(grouping: &Grouping, has_no_keys: bool) -> Option<usize> {
    let [only] = grouping.words[..] else { return None };
    let groups = usize::try_from(only.bounds.max + 1).ok()?;
    (has_no_keys || groups <= MOST_WORDS / (1 + grouping.slots.folds.len())).then_some(groups)
}

pub(super) fn run(
    context: &Context,
    flow: &Flow,
    grouping: &Grouping,
    groups: usize,
    keeps_empty: bool,
) -> Result<Groups> {
    // The first slot counts the rows, which tells the groups that exist.
    let (mut slots, own) = (Slots::default(), &grouping.slots);
    slots.add(&[(Fold::Add, Register::ONE)]);
    let is_count = |slot: usize| own.folds[slot] == Fold::Add && own.inputs[slot].is(Register::ONE);
    let place = |slot: usize| {
        if !is_count(slot) {
            slots.folds.push(own.folds[slot]);
            slots.inputs.push(own.inputs[slot]);
        }
        if is_count(slot) { 0 } else { slots.folds.len() - 1 }
    };
    let places = Vec::from_iter((0..own.folds.len()).map(place));
    let (folds, outputs) = (&slots.folds[..], [&grouping.words[..], &slots.inputs].concat());
    let finished =
        scan(context, flow, &flow.program.clone().compile(outputs, grouping.fault), &Dense { folds, groups })?;

    let mut all = States { folds, words: &mut vec![0; groups * folds.len()], stride: folds.len() };
    for state in finished.iter().filter_map(|morsel| morsel.state.as_ref()) {
        let words = state.view().cast::<u64>()?.to_vec()?;
        // A GPU has each slot's groups side by side, and a CPU each group's slots.
        let [per_group, per_slot] = if state.as_slice().is_ok() { [folds.len(), 1] } else { [1, groups] };
        for slot in 0..folds.len() {
            all.fold(
                slot,
                0..groups,
                &Vec::from_iter((0..groups).map(|group| words[group * per_group + slot * per_slot])),
            );
        }
    }
    let slot = |group: u64, slot: usize| all.words[group as usize * folds.len() + slot];
    let keys = Vec::from_iter((0..groups as u64).filter(|&group| keeps_empty || slot(group, 0) > 0));
    let slots = places.into_iter().map(|place| Vec::from_iter(keys.iter().map(|&group| slot(group, place))).into());
    Ok(Groups { slots: slots.collect(), keys: keys.into() })
}

struct Dense<'a> {
    folds: &'a [Fold],
    groups: usize,
}

impl Dense<'_> {
    fn state_bytes(&self) -> usize {
        8 * self.groups * self.folds.len()
    }

    /// The way of sharing, and the shared memory that it takes.
    fn sharing(&self, hardware: Hardware) -> (Sharing, usize) {
        match self.state_bytes() * THREADS {
            _ if self.groups == 1 => (Sharing::Registers, 0),
            // With fewer than two blocks, a multiprocessor would have too few loads in flight.
            bytes if bytes <= hardware.shared_bytes / 2 - 1024 => (Sharing::PerThread, bytes),
            _ => (Sharing::PerBlock, self.state_bytes()),
        }
    }

    fn items(&self) -> usize {
        (32 / (1 + self.folds.len())).clamp(1, 8)
    }
}

impl Sink for Dense<'_> {
    fn counts(&self) -> usize {
        0
    }

    fn needs<'a>(&self, needs: Needs<'a>, _: &Slice, _: Worker, _: usize) -> Needs<'a> {
        needs.state(self.state_bytes())
    }

    fn run(&self, mut rows: Rows, memory: SinkMemory) -> Result<()> {
        let states = &mut States { folds: self.folds, words: typed_mut(memory.state), stride: self.folds.len() };
        while rows.next_vector()?.is_some() {
            for slot in 0..self.folds.len() {
                let inputs = rows.output(1 + slot);
                match self.groups {
                    1 => rows.instructions().run(FoldAll { states, slot, inputs }),
                    _ => states.fold(slot, rows.output::<u64>(0).iter().map(|&group| group as usize), inputs),
                }
            }
        }
        Ok(())
    }

    fn kernel(&self, hardware: Hardware) -> Result<SinkKernel, String> {
        let template_arguments = format!("{}, {}, {THREADS}", gpu::folds(self.folds)?, self.sharing(hardware).0 as u32);
        Ok(SinkKernel { file: GROUP_DENSE, template_arguments, items: self.items(), addresses: 0 })
    }

    fn queue<'s>(&self, morsel: &Slice, task: &GpuTask<'s>, launch: Launch<'_, 's>) -> Result<()> {
        /// The registers of a generated kernel are not known here. Blocks that do not fit at once run in turn.
        const FEWEST_REGISTERS: usize = 32;
        let hardware = Hardware::of(task.queue.gpu());
        let (shared_bytes, tiles) =
            (self.sharing(hardware).1, morsel.range.rows.len().div_ceil(THREADS * self.items()));
        let blocks = hardware.multiprocessors * hardware.resident_blocks(THREADS, FEWEST_REGISTERS, shared_bytes)?;
        launch(
            Grid::new(tiles.min(blocks), THREADS).shared_bytes(shared_bytes),
            &[],
            &[&(self.groups as u32), &task.state],
        )
    }

    fn progress(&self, _: &Slice, _: &[u64], _: &[usize]) -> Progress<Slice> {
        Progress::filled([])
    }
}

/// One for each way of sharing.
#[cfg(test)]
pub(super) fn kernels(slots: &Slots, hardware: Hardware) -> [SinkKernel; 3] {
    [1, 2, 500].map(|groups| Dense { folds: &slots.folds, groups }.kernel(hardware).unwrap())
}
