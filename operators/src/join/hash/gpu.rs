//! Builds a table on one GPU, which keeps it.

use bytemuck::{Pod, Zeroable};
use crosslane_kernels::{COUNT_MEMBERS, File, INSERT_KEYS, INSERT_PARTITIONS, LIST_MEMBERS};
use crosslane_runtime::Result;
use crosslane_runtime::gpu::{Grid, Launchable};
use crosslane_runtime::schedule::GpuTask;

use super::{Keys, Layout};
use crate::gpu::{Launcher, Length, PrefixSums};
use crate::kernel::Instance;
use crate::pipeline::{Context, Step};
use crate::row::cuda_word;
use crate::scratch;
use crate::table::{Bytes, typed};

/// Of `insert_partitions`. A block then takes a partition of about 4096 rows in one round.
const THREADS: usize = 512;
const ITEMS: usize = 9;

/// Mirrors `TableParts` in kernels/src/thread/join_table.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RawTable {
    parts: [u64; 2],
    part_words: [u64; 2],
    wide_keys: u64,
    seed: u64,
}

/// A table and its words, by their addresses.
pub(crate) struct OnGpu {
    pub(in crate::join) layout: Layout,
    pub(crate) parts: [u64; 2],
    pub(crate) words: u64,
    pub(crate) width: usize,
    pub(crate) length: Length,
    pub(crate) seed: u64,
    /// The `Found` of each row, if `insert_partitions` has run. Else it is null.
    pub(crate) found: u64,
}

impl OnGpu {
    pub(crate) fn raw(&self) -> RawTable {
        let (part_words, wide_keys) =
            (self.layout.bytes().map(|bytes| bytes as u64 / 8), if self.width == 8 { self.words } else { 0 });
        RawTable { parts: self.parts, part_words, wide_keys, seed: self.seed }
    }

    /// Enters the rows that are not in it yet.
    ///
    /// # Safety
    /// The memory must be what the layout asks for, and be empty or have only the found rows. There must be more slots than rows.
    pub(crate) unsafe fn insert(&self, launcher: &mut Launcher, has_repeats: u64) -> Result<()> {
        // Blocks that stride would leave the cached part of a partitioned table. They pay where nearly all rows are done.
        let (instance, rows) = (on_table(INSERT_KEYS, self.layout, self.width), self.length.capacity());
        let grid = if self.found == 0 { Grid::new(rows.div_ceil(256), 256) } else { launcher.strided(rows) };
        // SAFETY: passed on to the caller.
        unsafe { launcher.launch(instance, grid, &[&self.words, &self.length, &self.found, &self.raw(), &has_repeats]) }
    }

    /// Gives the address of each row's representative, which is in the scratch.
    ///
    /// # Safety
    /// The table must have every key. There must be room for a member for each row, and for one start more.
    pub(crate) unsafe fn list_members(&self, launcher: &mut Launcher, [starts, members]: [u64; 2]) -> Result<u64> {
        let (rows, length) = (self.length.capacity(), &self.length);
        let (counts, representatives, ranks) =
            (launcher.zeroed(4 * rows)?, launcher.scratch(4 * rows)?, launcher.scratch(4 * rows)?);
        let (counting, grid) = (on_table(COUNT_MEMBERS, self.layout, self.width), launcher.strided(rows));
        // SAFETY: every representative is a row, and their counts add up to fewer than the rows.
        unsafe {
            launcher.launch(
                counting,
                grid,
                &[&self.words, length, &self.found, &self.raw(), &counts, &representatives, &ranks],
            )?;
            PrefixSums { counts: rows, sum_width: 4 }.launch(launcher, counts, starts)?;
            let listing = Instance::new(LIST_MEMBERS, format_args!("u32"));
            launcher.launch(listing, grid, &[&representatives, &ranks, length, &starts, &members])?;
        }
        Ok(representatives)
    }
}

impl Keys {
    fn at(&self, words: u64, [first, second, found]: [u64; 3]) -> OnGpu {
        let (layout, length) = (self.layout, Length::exactly(self.rows()));
        OnGpu { layout, parts: [first, second], words, width: self.width, length, seed: self.seed, found }
    }
}

fn on_table(file: File, layout: Layout, key_width: usize) -> Instance {
    let table = match layout {
        Layout::Direct { .. } => "DirectTable",
        Layout::Linear { .. } => "LinearTable",
        Layout::Chained { .. } => "ChainedTable",
    };
    Instance::new(file, format_args!("{table}, {}", cuda_word(key_width)))
}

fn in_shared_memory(key_width: usize, blocks: usize) -> Instance {
    Instance::new(INSERT_PARTITIONS, format_args!("{}, {THREADS}, {ITEMS}, {blocks}", cuda_word(key_width)))
}

/// Gives the table's parts, what has been found of each row's representative, and whether any key repeats.
pub(super) fn insert(context: &Context, keys: &Keys, bounds: Option<&Bytes>) -> Result<([Bytes; 3], bool)> {
    let found_bytes = bounds.map_or(0, |_| (2 * keys.rows()).next_multiple_of(4));
    let step = Step::reading(keys.rows(), [&keys.words].into_iter().chain(bounds));
    let step = Step { outputs: [&keys.layout.bytes()[..], &[found_bytes]].concat(), summary: Some(4), ..step };
    let outputs = step.run(context, |GpuTask { queue, inputs, outputs, scratch, .. }| {
        let zeroed =
            outputs[..if bounds.is_some() { 0 } else { keys.layout.zeroed_parts() }].iter().chain(&outputs[2..]);
        zeroed.filter(|part| !part.is_empty()).try_for_each(|part| queue.fill(&part.cast()?, 0))?;
        let (mut launcher, has_repeats) = (Launcher::on(queue, scratch), outputs[3].address());
        let table = keys.at(inputs[0].address(), [0, 1, 2].map(|part| address(&outputs[part])));
        if let Some(bounds) = inputs.get(1) {
            let (partitions, shared_bytes) = (bounds.len() / 4 - 1, outputs[0].len() / (bounds.len() / 4 - 1));
            let (grid, blocks) = (
                Grid::new(partitions, THREADS).shared_bytes(shared_bytes),
                launcher.hardware.resident_blocks(THREADS, 40, 32 << 10)?,
            );
            // SAFETY: the bounds are those of these words, and the blocks' stretches make up the slots.
            unsafe {
                launcher.launch(
                    in_shared_memory(keys.width, blocks),
                    grid,
                    &[&table.words, bounds, &table.raw(), &table.found, &has_repeats],
                )
            }?;
        }
        // SAFETY: the outputs are the layout's parts, which have just been cleared or filled.
        unsafe { table.insert(&mut launcher, has_repeats) }
    })?;
    Ok(([0, 1, 2].map(|part| outputs[part].clone()), typed::<u32>(outputs[3].host())[0] != 0))
}

fn address<Mode>(part: &Launchable<u8, Mode>) -> u64 {
    if part.is_empty() { 0 } else { part.address() }
}

pub(super) fn list_members(context: &Context, keys: &Keys, parts: &[Bytes; 3]) -> Result<[Bytes; 2]> {
    let rows = keys.rows();
    let scratch = scratch::Layout::total([4 * rows; 3]) + PrefixSums { counts: rows, sum_width: 4 }.scratch_bytes();
    let step = Step {
        outputs: vec![4 * (rows + 1), 4 * rows],
        scratch,
        ..Step::reading(rows, [&keys.words].into_iter().chain(parts))
    };
    let outputs = step.run(context, |task: GpuTask| {
        let table = keys.at(task.inputs[0].address(), [1, 2, 3].map(|part| address(&task.inputs[part])));
        let (launcher, outputs) =
            (&mut Launcher::on(task.queue, task.scratch), [0, 1].map(|index| task.outputs[index].address()));
        // SAFETY: the table was built from these words, and the outputs have those sizes.
        unsafe { table.list_members(launcher, outputs) }.map(drop)
    })?;
    Ok([outputs[0].clone(), outputs[1].clone()])
}

/// A join on a stream has the others.
#[cfg(test)]
pub(crate) fn instances() -> Vec<Instance> {
    let tables = [(Layout::Direct { range: 1, has_rows: true }, 4), (Layout::Chained { rows: 1 }, 8)];
    let on_tables =
        [INSERT_KEYS, COUNT_MEMBERS].map(|file| tables.map(|(layout, width)| on_table(file, layout, width)));
    on_tables.into_iter().flatten().chain([in_shared_memory(8, 1)]).collect()
}
