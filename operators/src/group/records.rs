//! Rows of a grouping on their way to a later phase, as two columns that radix partitioning can move.
//!
//! A single row and a whole group's state are the same kind of record: a key and a word for each slot. They differ only
//! in how many bits those words need.

use super::Grouping;
use crate::cpu::prefetch_far;
use crate::expression::Register;
use crate::kernel::list;
use crate::row::{Payload, with_type};
use crate::table::{Bounds, typed, typed_mut};

/// Mirrors `Records` in kernels/src/common/records.cuh.
#[derive(Clone, Debug)]
pub(super) struct Format {
    keys: usize,
    /// A head is a key of one word, or else the key's hash. It decides a record's partition.
    pub(super) head_bytes: usize,
    /// A payload has the other words, in so many units of 4 or 8 bytes.
    unit_bytes: usize,
    units: usize,
    fields: Vec<Field>,
}

#[derive(Clone, Copy, Debug)]
struct Field {
    offset: u32,
    /// A field of no bits is always 1, as a row's count is.
    bits: u32,
    is_signed: bool,
}

impl Format {
    /// Of single rows, whose words are narrow.
    pub(super) fn of_rows(grouping: &Grouping) -> Self {
        Self::new(&grouping.words, grouping.slots.inputs.iter().map(|input| input.bounds))
    }

    pub(super) fn of_states(grouping: &Grouping) -> Self {
        Self::new(&grouping.words, grouping.slots.inputs.iter().map(|_| Bounds::U64))
    }

    fn new(key: &[Register], slots: impl Iterator<Item = Bounds>) -> Self {
        let (in_payload, mut end) = (if key.len() == 1 { &[] } else { key }, 0u32);
        let field = |bounds: Bounds| {
            // Whole bytes keep the number of different kernels small.
            let bits = if bounds == Bounds::exactly(1) { 0 } else { 8 * bounds.width() as u32 };
            let offset = if end % 64 + bits > 64 { end.next_multiple_of(64) } else { end };
            end = offset + bits;
            Field { offset, bits, is_signed: bounds.min < 0 }
        };
        let fields = in_payload.iter().map(|word| word.bounds).chain(slots).map(field).collect();
        let head_bytes = if key.len() == 1 { key[0].bounds.width().max(4) } else { 4 };
        Self {
            keys: key.len(),
            head_bytes,
            unit_bytes: if end <= 32 { 4 } else { 8 },
            units: end.div_ceil(64) as usize,
            fields,
        }
    }

    pub(super) fn payload_bytes(&self) -> usize {
        self.unit_bytes * self.units
    }

    pub(super) fn widths(&self) -> [usize; 2] {
        [self.head_bytes, self.payload_bytes()]
    }

    pub(super) fn cuda_type(&self) -> String {
        let widths =
            self.fields.iter().map(|field| if field.is_signed { -(field.bits as i32) } else { field.bits as i32 });
        let (head, unit, offsets) =
            (8 * self.head_bytes, 8 * self.unit_bytes, self.fields.iter().map(|field| field.offset));
        format!("Records<{}, u{head}, u{unit}, {}, {}, {}>", self.keys, self.units, list(offsets), list(widths))
    }

    /// Writes records from `start` on. The columns are their keys' words, and then their slots.
    #[inline(always)]
    pub(super) fn store<Words: Iterator<Item = u64>>(
        &self,
        [heads, payloads]: [&mut [u8]; 2],
        start: usize,
        hashes: impl Iterator<Item = u64>,
        column: impl Fn(usize) -> Words,
    ) {
        with_type!(key Head = self.head_bytes, {
            let heads = typed_mut::<Head>(heads)[start..].iter_mut();
            match self.keys {
                1 => heads.zip(column(0)).for_each(|(head, key)| *head = Head::narrow(key)),
                _ => heads.zip(hashes).for_each(|(head, hash)| *head = Head::narrow(hash)),
            }
        });
        with_type!(key Unit = self.unit_bytes, {
            for (index, field) in self.fields.iter().enumerate().filter(|(_, field)| field.bits > 0) {
                let (shift, mask) = (field.offset % 64, u64::MAX >> (64 - field.bits));
                let (payloads, words) = (&mut typed_mut::<Unit>(payloads)[start * self.units..], column(usize::from(self.keys == 1) + index));
                // A unit's first field clears it.
                let put = |(unit, word): (&mut Unit, u64)| *unit = Unit::narrow(if shift == 0 { 0 } else { unit.widen() } | (word & mask) << shift);
                // Only a loop with a constant stride vectorises.
                match self.units {
                    1 => payloads.iter_mut().zip(words).for_each(put),
                    units => payloads.chunks_exact_mut(units).map(|payload| &mut payload[field.offset as usize / 64]).zip(words).for_each(put),
                }
            }
        });
    }

    /// Reads records from `start` on, with as many as each of the `columns` has room for.
    #[inline(always)]
    pub(super) fn load(&self, [heads, payloads]: [&[u8]; 2], start: usize, columns: &mut [&mut [u64]]) {
        let (in_head, in_payload) = columns.split_at_mut(usize::from(self.keys == 1));
        for keys in in_head {
            with_type!(key Head = self.head_bytes, {
                prefetch_far(typed::<Head>(heads).as_ptr().wrapping_add(start + keys.len()), keys.len());
                keys.iter_mut().zip(&typed::<Head>(heads)[start..]).for_each(|(key, head)| *key = head.widen());
            });
        }
        for (column, &Field { offset, bits, is_signed }) in in_payload.iter_mut().zip(&self.fields) {
            if bits == 0 {
                column.fill(1);
                continue;
            }
            with_type!(key Unit = self.unit_bytes, {
                let payloads = &typed::<Unit>(payloads)[start * self.units..];
                prefetch_far(payloads.as_ptr().wrapping_add(column.len() * self.units), column.len() * self.units);
                let take = |(word, unit): (&mut u64, &Unit)| {
                    let raised = unit.widen() << (64 - bits - offset % 64);
                    *word = if is_signed { (raised as i64 >> (64 - bits)) as u64 } else { raised >> (64 - bits) };
                };
                match self.units {
                    1 => column.iter_mut().zip(payloads).for_each(take),
                    units => column.iter_mut().zip(payloads.chunks_exact(units).map(|payload| &payload[offset as usize / 64])).for_each(take),
                }
            });
        }
    }
}
