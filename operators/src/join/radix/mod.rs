//! The radix join: a hash join whose two sides are first partitioned, with all of their values, by the places that their
//! keys have in the table. Neighbouring probe rows then read only a part of the table and of the build rows, and that part
//! stays in a cache. Its phases are `partition` and `join`.

mod cpu;
mod gpu;

use crosslane_runtime::Result;

use super::hash::{Layout, Table};
use super::{EquiJoin, choose, phase};
use crate::expression::table_hash;
use crate::kernel::Hardware;
use crate::pipeline::{Context, Stored};
use crate::table::Bytes;

/// The top bits of a word's place in a table.
#[derive(Clone, Copy)]
pub(super) struct Digits {
    /// Of the table's hash, unless the word is its own place.
    seed: Option<u64>,
    place_bits: u32,
    bits: u32,
}

impl Digits {
    #[inline(always)]
    fn of(self, word: u64) -> usize {
        let place = self.seed.map_or(word, |seed| table_hash(word, seed));
        (place >> (self.place_bits - self.bits)) as usize & ((1 << self.bits) - 1)
    }
}

/// Partitions the build rows. Gives their table, and the digits for the probe rows.
pub(super) fn build(
    join: &EquiJoin,
    context: &Context,
    rows: &mut Stored,
    mut layout: Layout,
) -> Result<(Table, Digits)> {
    let (seed, place_bits) = match layout {
        Layout::Direct { range, .. } => (None, choose::bits_for(range as u64, 1).max(1)),
        _ => (Some(context.seed), u64::BITS),
    };
    let digits = Digits { seed, place_bits, bits: choose::radix_bits(context, rows, layout)?.min(place_bits) };
    context.job.note("radix_bits", digits.bits);

    // A GPU fills a linear table in shared memory, which takes finer partitions than probing it does.
    let gpu = context.job.gpus(phase::JOIN).next().filter(|_| matches!(layout, Layout::Linear { filter_words: 0, .. }));
    let stretch = gpu.map(|(gpu, _)| gpu::most_slots(Hardware::of(gpu)) as u64);
    let wanted = stretch.map_or(0, |slots| choose::bits_for(2 * rows.rows() as u64, slots));
    let bits = context.tuning.total_bits()?.map_or(wanted.max(digits.bits), |_| digits.bits);
    let bounds;
    (*rows, bounds) = partition(context, rows, Digits { bits, ..digits })?;
    let bounds = bounds.filter(|_| stretch.is_some() && bits >= wanted);
    if bounds.is_some() {
        layout = Layout::Linear { slots: (2 * rows.rows()).next_multiple_of(1 << bits), filter_words: 0 };
    }
    Ok((Table::build(&context.in_phase(phase::JOIN), rows, layout, bounds.as_ref(), join.lists_matches())?, digits))
}

/// Gives the rows in one chunk, in the order of their first word's digits. A GPU also says where each partition
/// starts, and the last one ends.
pub(super) fn partition(context: &Context, rows: &Stored, digits: Digits) -> Result<(Stored, Option<Bytes>)> {
    let context = &context.in_phase(phase::PARTITION);
    if rows.rows() == 0 {
        return Ok((rows.clone(), None));
    }
    Ok(match gpu::partition(context, rows, digits)? {
        Some((columns, bounds)) => (rows.moved([columns]), Some(bounds)),
        None => (rows.moved([cpu::partition(context, &rows.with_table(rows.table.to_host()?), digits)?]), None),
    })
}
