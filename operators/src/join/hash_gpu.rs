//! Builds and probes one table in a GPU's memory.

use crosslane_kernels::{BUILD_TABLE, PROBE_TOTALS};
use crosslane_runtime::gpu::{Grid, Launchable, Queue, Write};
use crosslane_runtime::{Result, require};

use super::totals::RawTotals;
use crate::kernel::Instance;
use crate::partition::gpu::Table;
use crate::partition::radix::{Digits, Radix};
use crate::row::Shape;

const THREADS: usize = 256;

fn slots<Mode>(table: Launchable<u8, Mode>, key_bytes: usize, homes: Radix) -> Result<u64> {
    Ok(Table::Packed(table).raw(Shape { key: key_bytes, payload: 4 }, homes.fanout())?[0])
}

pub(super) fn build<'s>(
    queue: Queue<'s>,
    key_bytes: usize,
    keys: Launchable<'s, u8>,
    homes: Radix,
    table: Launchable<'s, u8, Write>,
) -> Result<()> {
    let rows = keys.len() / key_bytes;
    require!(rows < homes.fanout(), "a table needs more slots than keys");
    let [keys, _] = Table::Numbered(keys).raw(Shape { key: key_bytes, payload: 4 }, rows)?;
    queue.fill(&table.cast()?, 0)?;
    let (kernel, grid) = (build_instance(key_bytes).load(queue.gpu())?, Grid::new(rows.div_ceil(THREADS), THREADS));
    // SAFETY: the lengths are checked above, and a search ends because a slot is always free.
    unsafe { queue.launch(&kernel, grid, &[&keys, &(rows as u32), &homes, &slots(table, key_bytes, homes)?]) }
}

/// The table must have a free slot, or a search would not end.
pub(super) fn probe<'s>(
    queue: Queue<'s>,
    shape: Shape,
    (keys, payloads): (Launchable<'s, u8>, Launchable<'s, u8>),
    (table, homes): (Launchable<'s, u8>, Radix),
    sign: u64,
    totals: Launchable<'s, RawTotals, Write>,
) -> Result<()> {
    const BLOCKS_PER_MULTIPROCESSOR: usize = 16;
    let rows = keys.len() / shape.key;
    require!(rows <= 1 << 31 && totals.len() == 1, "a probe's lengths disagree");
    let (input, table) = (Table::Columns { keys, payloads }.raw(shape, rows)?, slots(table, shape.key, homes)?);
    let blocks = rows.div_ceil(4 * THREADS).min(queue.gpu().properties().multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
    queue.fill(&totals.cast()?, 0)?;
    let kernel = probe_instance(shape).load(queue.gpu())?;
    // SAFETY: the lengths are checked above, and slots are masked to the table's.
    unsafe {
        queue.launch(&kernel, Grid::new(blocks, THREADS), &[&input, &(rows as u32), &homes, &table, &sign, &totals])
    }
}

fn build_instance(key_bytes: usize) -> Instance {
    Instance::new(BUILD_TABLE, format_args!("u{}", 8 * key_bytes))
}

fn probe_instance(shape: Shape) -> Instance {
    Instance::new(PROBE_TOTALS, format_args!("{}, {THREADS}", shape.cuda_type()))
}

#[cfg(test)]
pub(crate) fn instances() -> Vec<Instance> {
    [4, 8].map(build_instance).into_iter().chain(Shape::all().map(probe_instance)).collect()
}
