//! The shapes of the grouping kernels, and the limits of what they can take.

use crosslane_kernels::{GROUP_HASHED, MERGE_GROUPS};

use super::records::Format;
use super::{Fold, Grouping};
use crate::kernel::{Hardware, Instance, list};
use crate::pipeline::SinkKernel;

/// A thread holds a row's key and slots in registers. Mirrors kernels/src/merge_groups.cu.
pub(super) const MOST_SLOTS: usize = 64;
const MOST_KEY_WORDS: usize = 32;

pub(super) const THREADS: usize = 512;

/// Of two bytes each, in a table's index. Mirrors kernels/src/block/group_table.cuh.
const PLACES_PER_GROUP: usize = 4;

/// What a kernel has in shared memory beside its table: the sketch, or the runs of a partition.
const OTHER_BYTES: usize = 4096;

pub(super) fn folds(folds: &[Fold]) -> Result<String, String> {
    match folds.len() <= MOST_SLOTS {
        true => Ok(list(folds.iter().map(|&fold| fold as u32))),
        false => Err(format!("its aggregates take more than {MOST_SLOTS} words")),
    }
}

/// What the hashing kernels and their CPU twins agree on.
pub(super) struct Layout {
    pub(super) keys: usize,
    pub(super) folds: Vec<Fold>,
    /// Of rows, and of states.
    pub(super) formats: [Format; 2],
}

/// A block's table, with the number of blocks that share a multiprocessor.
#[derive(Clone, Copy)]
pub(super) struct TableShape {
    /// The most groups that it takes.
    pub(super) room: usize,
    pub(super) shared_bytes: usize,
    pub(super) resident_blocks: usize,
}

impl Layout {
    pub(super) fn new(grouping: &Grouping) -> Self {
        let formats = [Format::of_rows(grouping), Format::of_states(grouping)];
        Self { keys: grouping.words.len(), folds: grouping.slots.folds.clone(), formats }
    }

    pub(super) fn words(&self) -> usize {
        self.keys + self.folds.len()
    }

    /// The rows that each thread takes at once.
    pub(super) fn items(&self) -> usize {
        (12 / self.words()).clamp(1, 4)
    }

    /// Two blocks hide each other's barriers, if each still has a large table and enough registers.
    pub(super) fn table(&self, hardware: Hardware) -> TableShape {
        const LEAST_BYTES: usize = 96 << 10;
        const DRIVER_BYTES: usize = 2048;
        let resident_blocks = if hardware.shared_bytes >= 2 * LEAST_BYTES && self.words() <= 8 { 2 } else { 1 };
        let (shared_bytes, group_bytes) =
            (hardware.shared_bytes / resident_blocks - DRIVER_BYTES, 8 * self.words() + 2 * PLACES_PER_GROUP);
        TableShape { room: (shared_bytes - OTHER_BYTES) / group_bytes, shared_bytes, resident_blocks }
    }

    fn template_arguments(&self) -> Result<String, String> {
        if self.keys > MOST_KEY_WORDS {
            return Err(format!("its key takes more than {MOST_KEY_WORDS} words"));
        }
        let [rows, states] = self.formats.each_ref().map(Format::cuda_type);
        Ok(format!("{}, {}, {rows}, {states}, {THREADS}", self.keys, folds(&self.folds)?))
    }

    pub(super) fn hashed(&self, hardware: Hardware) -> Result<SinkKernel, String> {
        let template_arguments = format!("{}, {}", self.template_arguments()?, self.table(hardware).resident_blocks);
        Ok(SinkKernel { file: GROUP_HASHED, template_arguments, items: self.items(), addresses: 0 })
    }

    pub(super) fn merge(&self, hardware: Hardware) -> Result<(Instance, TableShape), String> {
        let (common, table) = (self.template_arguments()?, self.table(hardware));
        Ok((Instance::new(MERGE_GROUPS, format_args!("{common}, {}, {}", self.items(), table.resident_blocks)), table))
    }
}
