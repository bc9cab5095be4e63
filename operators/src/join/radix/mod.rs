//! The radix join: a hash join whose two sides are first partitioned, with all of their values, by the places that their
//! keys have in the table. Neighbouring probe rows then read only a part of the table and of the build rows, and that part
//! stays in a cache. A GPU partitions so finely that it needs no whole table. Its phases are `partition` and `join`.

mod cpu;
mod gpu;
mod matcher;

use crosslane_runtime::Result;

pub(super) use self::matcher::Matcher;
#[cfg(test)]
pub(super) use self::matcher::instances;
use super::build::Index;
use super::hash::{Layout, Table};
use super::{EquiJoin, JoinAlgorithm, choose, phase};
use crate::expression::table_hash;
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

/// Rows in one chunk and in the order of their first word's digits, unless [`probe_side`] has left them as they were.
pub(super) struct Partitioned {
    pub(super) rows: Stored,
    /// Only a GPU gives them.
    keys: Option<Keys>,
}

/// A side's words, and where each of their partitions starts and the last one ends.
type Keys = [Bytes; 2];

/// Partitions the build rows, and gives their index.
pub(super) fn build(join: &EquiJoin, context: &Context, rows: &mut Stored, layout: Layout) -> Result<Index> {
    let (seed, place_bits) = match layout {
        Layout::Direct { range, .. } => (None, choose::bits_for(range as u64, 1).max(1)),
        _ => (Some(context.seed), u64::BITS),
    };
    let (joining, for_cache) =
        (&context.in_phase(phase::JOIN), choose::radix_bits(context, rows, layout)?.min(place_bits));
    let for_blocks = matcher::fewest_bits(joining, rows, layout).filter(|_| context.tuning.radix_bits.is_none());
    let digits = Digits { seed, place_bits, bits: for_blocks.unwrap_or(for_cache) };
    context.job.note("radix_bits", digits.bits);
    let side = partition(context, rows.clone(), digits, false)?;
    *rows = side.rows.clone();
    Ok(match Matcher::new(join, joining, side, digits, layout)? {
        Some(matcher) => Index::Matched(matcher),
        None => Index::Radix(
            Table::build(joining, rows, layout, join.lists_matches())?,
            Digits { bits: for_cache.min(digits.bits), ..digits },
        ),
    })
}

/// Partitions the probe rows. Under `auto` they stay as they are if a GPU is to join them and has no room to partition
/// them, since reading its table at random then takes less time than a detour through the CPUs.
pub(super) fn probe_side(join: &EquiJoin, context: &Context, rows: Stored, digits: Digits) -> Result<Partitioned> {
    let is_optional = join.method.algorithm == JoinAlgorithm::Auto && context.job.cpus(phase::JOIN).is_empty();
    partition(context, rows, digits, is_optional)
}

fn partition(context: &Context, rows: Stored, digits: Digits, is_optional: bool) -> Result<Partitioned> {
    let (context, is_empty) = (&context.in_phase(phase::PARTITION), rows.rows() == 0);
    let (columns, bounds) = match if is_empty { None } else { gpu::partition(context, &rows, digits)? } {
        Some((columns, bounds)) => (columns, Some(bounds)),
        None if is_empty || is_optional => return Ok(Partitioned { rows, keys: None }),
        None => (cpu::partition(context, &rows.with_table(rows.table.to_host()?), digits)?, None),
    };
    Ok(Partitioned { keys: bounds.map(|bounds| [columns[0].clone(), bounds]), rows: rows.moved([columns]) })
}
