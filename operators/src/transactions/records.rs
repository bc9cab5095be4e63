//! The memory of one table: two versions of each row, and their tags.

use std::any::TypeId;
use std::ops::Range;

use bytemuck::{bytes_of, pod_read_unaligned};
use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::{Result, Runtime};

use super::store::{NO_INDEX, RawRun, RawTable, number_code};
use super::tag::{LOADED_TAG, previous_side};
use super::work::address;
use crate::{Value, ValueType};

/// Records go to and from a table's memory through a buffer of about this size.
const BLOCK_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct Records {
    versions: Buffer<u8>,
    pub(super) tags: Buffer<u64>,
    pub(super) record_type: TypeId,
    record_bytes: usize,
    number_code: u32,
    pub(super) stride: usize,
    /// The one that gives its keys their rows, unless its records are numbered.
    pub(super) index: Option<usize>,
}

impl Records {
    /// With so many rows, each of which has the record that `record_in` gives, if any.
    pub(super) fn new<'a, R: Value>(
        (runtime, placement): (&Runtime, &Placement),
        (rows, index): (usize, Option<usize>),
        record_in: impl Fn(usize) -> Option<&'a R>,
    ) -> Result<Self> {
        const { assert!(size_of::<R>() > 0 && size_of::<R>() <= 1 << 30 && align_of::<R>() <= 16) };
        // Large records are whole cache lines, which a CPU can write without reading them first.
        let stride = size_of::<R>().next_multiple_of(if size_of::<R>() > 256 { 64 } else { 16 });
        let (mut versions, mut tags) =
            (runtime.buffer(2 * rows * stride, placement)?, runtime.buffer(2 * rows, placement)?);
        for block in blocks(0..rows, stride) {
            let (mut bytes, mut own_tags) = (vec![0; block.len() * stride], vec![0; 2 * block.len()]);
            for (place, record) in block.clone().enumerate().filter_map(|(place, row)| Some((place, record_in(row)?))) {
                bytes[place * stride..][..size_of::<R>()].copy_from_slice(bytes_of(record));
                own_tags[2 * place] = LOADED_TAG;
            }
            versions.write(block.start * stride, &bytes[..])?;
            tags.write(2 * block.start, &own_tags[..])?;
        }
        let (record_type, number_code) = (TypeId::of::<R>(), number_code(ValueType::of::<R>()));
        Ok(Self { versions, tags, record_type, record_bytes: size_of::<R>(), number_code, stride, index })
    }

    /// The same table in new memory, with a row for each two of these tags.
    pub(super) fn with_tags(&self, tags: Buffer<u64>, runtime: &Runtime, placement: &Placement) -> Result<Self> {
        Ok(Self { versions: runtime.buffer(tags.len() * self.stride, placement)?, tags, ..*self })
    }

    pub(super) fn rows(&self) -> usize {
        self.tags.len() / 2
    }

    pub(super) fn raw(&self, first_record: u32, runs: [RawRun; 2]) -> RawTable {
        RawTable {
            versions: address(&self.versions),
            tags: address(&self.tags),
            runs,
            record_bytes: self.record_bytes as u32,
            number_code: self.number_code,
            first_record,
            rows: self.rows() as u32,
            stride: self.stride as u32,
            index: self.index.map_or(NO_INDEX, |index| index as u32),
        }
    }

    /// Copies the records of some rows to the host, as the epochs before `first_tag` left them. They must be of this type.
    pub(super) fn read<R: Value>(&self, rows: Range<usize>, first_tag: u64) -> Result<Vec<Option<R>>> {
        let (mut records, stride) = (Vec::with_capacity(rows.len()), self.stride);
        for Range { start, end } in blocks(rows, stride) {
            let side = |first| self.versions.view().slice((first + start) * stride..(first + end) * stride).to_vec();
            let (sides, tags) = ([side(0)?, side(self.rows())?], self.tags.view().slice(2 * start..2 * end).to_vec()?);
            records.extend(tags.as_chunks().0.iter().enumerate().map(|(place, &tags)| {
                let (side, is_present) = previous_side(tags, first_tag);
                is_present.then(|| pod_read_unaligned(&sides[side][place * stride..][..size_of::<R>()]))
            }));
        }
        Ok(records)
    }
}

fn blocks(rows: Range<usize>, stride: usize) -> impl Iterator<Item = Range<usize>> {
    let block_rows = BLOCK_BYTES.div_ceil(stride);
    rows.clone().step_by(block_rows).map(move |start| start..rows.end.min(start + block_rows))
}
