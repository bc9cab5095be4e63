//! Plans some operations on one CPU thread.

use std::ops::Range;

use bytemuck::cast_slice;

use super::phase::Summary;
use super::{Operations, Version, Versions};
use crate::cpu::Core;
use crate::row::{Shape, Word, with_type};
use crate::scratch::{Layout, split};
use crate::sort::cpu_radix::RadixSort;

/// 0, 1, or 2 for any other integer.
#[inline(always)]
pub(super) fn flag(bytes: &[u8]) -> u8 {
    let number = match bytes.len() {
        1 => bytes[0].into(),
        4 => bytemuck::pod_read_unaligned::<u32>(bytes).into(),
        _ => bytemuck::pod_read_unaligned::<u64>(bytes),
    };
    number.min(2) as u8
}

/// The flags, the sorted records, their positions, and the sort's own.
pub(super) fn scratch(key: usize, rows: usize) -> [Range<usize>; 4] {
    let mut layout = Layout::default();
    [rows, key * rows, 4 * rows, RadixSort::scratch_bytes(Shape { key, payload: 4 }, rows)]
        .map(|bytes| layout.take(bytes))
}

/// The inputs are the pieces of the records, and those of the flags.
pub(super) fn plan(
    table: &Operations,
    core: Core,
    inputs: &[Vec<&[u8]>],
    plan: &mut [Versions],
    room: &mut [u8],
) -> Summary {
    let (key, flag_width, Core { cache_bytes, instructions }) = (table.source.widths[0], table.source.widths[1], core);
    let [flags, records, positions, scratch] = split(room, scratch(key, plan.len()));
    inputs[1].iter().fold(0, |start, piece| {
        flags[start..].iter_mut().zip(piece.chunks_exact(flag_width)).for_each(|(place, bytes)| *place = flag(bytes));
        start + piece.len() / flag_width
    });
    let (order, shape, output) = (table.order(), Shape { key, payload: 4 }, [&mut *records, &mut *positions]);
    instructions.run(RadixSort { order, shape, cache_bytes, keys: &inputs[0], payloads: None, output, scratch });
    with_type!(key K = key, resolve::<K>(cast_slice(records), cast_slice(positions), flags, table.records, plan))
}

/// It takes no branch on the data, whose runs are mostly short.
fn resolve<K: Word>(
    records: &[K],
    positions: &[u32],
    flags: &mut [u8],
    table_records: u64,
    plan: &mut [Versions],
) -> Summary {
    const WRITES: u8 = 1;
    const IS_REPLACED: u8 = 2;
    let has_faults = flags.iter().fold(0, |all, flag| all | flag) > WRITES
        || records.last().is_some_and(|highest| highest.widen() >= table_records);
    // No record has this number unless there is a fault.
    const NONE: u64 = u64::MAX;
    let (sorted, mut written) = (records.iter().map(|record| record.widen()).zip(positions), NONE);
    for (record, &position) in sorted.clone().rev() {
        let flags = &mut flags[position as usize];
        *flags |= IS_REPLACED * u8::from(written == record);
        written = std::hint::select_unpredictable(*flags & WRITES != 0, record, written);
    }

    let (mut written, mut latest, mut slots) = (NONE, Version::PREVIOUS, 0);
    for (record, &position) in sorted {
        use std::hint::select_unpredictable as select;
        let flags = flags[position as usize];
        let (writes, source) = (flags & WRITES != 0, select(written == record, latest, Version::PREVIOUS));
        let version = select(writes, select(flags & IS_REPLACED != 0, Version(slots), Version::FINAL), source);
        plan[position as usize] = Versions { source, version };
        slots += i32::from(flags == WRITES | IS_REPLACED);
        (written, latest) = (record, version);
    }
    Summary { slots: slots as u32, has_faults: has_faults.into() }
}
