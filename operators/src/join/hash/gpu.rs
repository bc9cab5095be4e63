//! Builds a table on one GPU, which keeps it.

use bytemuck::{Pod, Zeroable};
use crosslane_kernels::{COUNT_MEMBERS, File, INSERT_KEYS, LIST_MEMBERS, PREFIX_SUMS};
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;
use crosslane_runtime::schedule::{Destination, Devices, GpuTask, Needs};

use super::table::{Keys, Layout, Members, PHASE};
use crate::gpu::{Launcher, STATUS_BYTES};
use crate::kernel::Instance;
use crate::pipeline::Context;
use crate::row::cuda_word;
use crate::scratch;
use crate::table::{Bytes, typed};
use crate::whole::{GpuStep, Whole};

const SUM_THREADS: usize = 256;
const SUM_ITEMS: usize = 8;

const KEPT: Destination = Destination::Worker { headroom: 0 };

/// Mirrors `TableParts` in kernels/src/thread/join_table.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawTable {
    parts: [u64; 2],
    part_words: [u64; 2],
    wide_keys: u64,
    seed: u64,
}

impl Keys {
    /// From the addresses of the words, and of the table's two parts.
    fn raw(&self, words: u64, parts: [u64; 2]) -> RawTable {
        let part_words = self.layout.bytes().map(|bytes| bytes as u64 / 8);
        RawTable { parts, part_words, wide_keys: if self.width == 8 { words } else { 0 }, seed: self.seed }
    }
}

fn on_table(file: File, layout: Layout, key_width: usize) -> Instance {
    let table = if matches!(layout, Layout::Direct { .. }) { "DirectTable" } else { "HashedTable" };
    Instance::new(file, format_args!("{table}, {}", cuda_word(key_width)))
}

fn listing() -> Instance {
    Instance::new(LIST_MEMBERS, format_args!("u32"))
}

fn summing(sum_width: usize) -> Instance {
    Instance::new(PREFIX_SUMS, format_args!("{}, {SUM_THREADS}, {SUM_ITEMS}", cuda_word(sum_width)))
}

/// Runs one morsel, which reads `input` and whatever else it needs, and gives its outputs.
fn step<'a, const N: usize>(
    context: &Context,
    (input, rows): (&'a Bytes, usize),
    needs: impl Fn(Needs<'a>) -> Needs<'a> + Sync,
    queue: impl Fn(GpuTask) -> Result<()> + Sync,
) -> Result<[Bytes; N]> {
    let whole = Whole { rows: rows as u64, location: input.view().location() };
    let needs = || needs(Needs::default().input([input.view()]));
    let outputs =
        context.job.run_preferring(Devices::Gpu, &GpuStep { name: PHASE, whole, needs: &needs, queue: &queue })?;
    let mut outputs = outputs.into_iter().map(Bytes::from);
    Ok(std::array::from_fn(|_| outputs.next().expect("the step has so many outputs")))
}

/// Gives the table's memory, and whether any key repeats.
pub(super) fn insert(context: &Context, keys: &Keys) -> Result<([Bytes; 2], bool)> {
    let (rows, [first, second]) = (keys.rows(), keys.layout.bytes());
    let queue = |task: GpuTask| {
        let (words, [has_repeats, first, second]) = (task.inputs[0], [0, 1, 2].map(|index| task.outputs[index]));
        let zeroed = &task.outputs[..1 + keys.layout.zeroed_parts()];
        zeroed.iter().filter(|part| !part.is_empty()).try_for_each(|part| task.queue.fill(&part.cast()?, 0))?;
        // SAFETY: the kernel stays within the table's parts, and a hashed table has more slots than there are rows.
        let mut launcher = unsafe { Launcher::on(task.queue, task.scratch) };
        let (table, grid) = (keys.raw(words.address(), [first.address(), second.address()]), launcher.strided(rows));
        launcher.launch(
            on_table(INSERT_KEYS, keys.layout, keys.width),
            grid,
            &[&words, &(rows as u32), &table, &has_repeats],
        )
    };
    let [has_repeats, first, second] = step(
        context,
        (&keys.words, rows),
        |needs| needs.output(4, Destination::Host).output(first, KEPT).output(second, KEPT),
        queue,
    )?;
    Ok(([first, second], typed::<u32>(has_repeats.host())[0] != 0))
}

pub(super) fn list_members(context: &Context, keys: &Keys, memory: &[Bytes; 2]) -> Result<Members> {
    let rows = keys.rows();
    let queue = |task: GpuTask| {
        let [words, first, second] = [0, 1, 2].map(|index| task.inputs[index]);
        let (starts, members) = (task.outputs[0], task.outputs[1]);
        // SAFETY: the table has every key, and the counts of all representatives add up to the rows.
        let mut launcher = unsafe { Launcher::on(task.queue, task.scratch) };
        let counts = launcher.zeroed(4 * rows)?;
        let (representatives, ranks) = (launcher.scratch(4 * rows)?, launcher.scratch(4 * rows)?);
        let (table, grid) = (keys.raw(words.address(), [first.address(), second.address()]), launcher.strided(rows));
        let counting = on_table(COUNT_MEMBERS, keys.layout, keys.width);
        launcher.launch(counting, grid, &[&words, &(rows as u32), &table, &counts, &representatives, &ranks])?;
        prefix_sums(&mut launcher, counts, rows, 4, starts.address())?;
        launcher.launch(listing(), grid, &[&representatives, &ranks, &(rows as u32), &starts, &members])
    };
    let scratch = scratch::Layout::total([4 * rows, 4 * rows, 4 * rows, sum_tiles(rows) * STATUS_BYTES]);
    let [starts, rows] = step(
        context,
        (&keys.words, rows),
        |needs| {
            let needs = memory.iter().fold(needs, |needs, part| needs.input([part.view()]));
            needs.output(4 * (rows + 1), KEPT).output(4 * rows, KEPT).scratch(scratch)
        },
        queue,
    )?;
    Ok(Members { starts, rows })
}

/// From counts of 32 bits to the `u64` sum of those before each, and then of all.
pub(super) fn offsets(context: &Context, counts: &Bytes) -> Result<Bytes> {
    let rows = counts.len() / 4;
    let queue = |task: GpuTask| {
        // SAFETY: the output has one place more than there are counts.
        let mut launcher = unsafe { Launcher::on(task.queue, task.scratch) };
        prefix_sums(&mut launcher, task.inputs[0].address(), rows, 8, task.outputs[0].address())
    };
    let scratch = scratch::Layout::total([sum_tiles(rows) * STATUS_BYTES]);
    step(context, (counts, rows), |needs| needs.output(8 * (rows + 1), KEPT).scratch(scratch), queue).map(|[sums]| sums)
}

fn sum_tiles(counts: usize) -> usize {
    (counts + 1).div_ceil(SUM_THREADS * SUM_ITEMS)
}

fn prefix_sums(launcher: &mut Launcher, counts: u64, length: usize, sum_width: usize, sums: u64) -> Result<()> {
    let (statuses, grid) = (launcher.statuses(sum_tiles(length))?, Grid::new(sum_tiles(length), SUM_THREADS));
    launcher.launch(summing(sum_width), grid, &[&counts, &(length as u64), &statuses, &sums])
}

#[cfg(test)]
pub(crate) fn instances() -> Vec<Instance> {
    let tables = [(Layout::Direct { range: 1, has_rows: true }, 4), (Layout::Hashed { slots: 1, filter_words: 1 }, 8)];
    let on_tables = [INSERT_KEYS, COUNT_MEMBERS]
        .into_iter()
        .flat_map(|file| tables.map(|(layout, width)| on_table(file, layout, width)));
    on_tables.chain([listing(), summing(4), summing(8)]).collect()
}
