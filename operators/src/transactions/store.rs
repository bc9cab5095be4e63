//! Where an epoch's operations find and put their versions. Mirrors kernels/src/device/store.cuh.

use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

use super::tag::load_previous_side;
use crate::{ValueType, Version, Versions};

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawTable {
    /// Every record's first version, and then every record's second.
    pub(super) versions: u64,
    /// Two for each record.
    pub(super) tags: u64,
    /// Among the records of all tables.
    pub(super) first_record: u32,
    pub(super) records: u32,
    pub(super) record_bytes: u32,
    pub(super) stride: u32,
    /// Its place among the tables.
    pub(super) index: u32,
    /// Which kind of number a record is, by [`number_code`].
    pub(super) number: u32,
}

/// Tells a GPU a record's type, as far as CUDA has the same one. It is 0 for any other. Mirrors `NUMBER_CODE`.
pub(super) fn number_code(record: ValueType) -> u32 {
    use ValueType::*;
    [I32, U32, I64, U64, F32, F64].iter().position(|&number| number == record).map_or(0, |place| place as u32 + 1)
}

/// A database's memory, by its addresses.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Store {
    pub(super) tables: u64,
    pub(super) slots: u64,
    pub(super) slot_tags: u64,
    pub(super) first_tag: u64,
    pub(super) table_count: u32,
    pub(super) slot_stride: u32,
}
const _: () = assert!(size_of::<RawTable>() == 40 && size_of::<Store>() == 40);

/// One version of one record.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) bytes: *mut u8,
    pub(super) tag: &'a AtomicU64,
    pub(super) version: Version,
}

/// One operation. A read's target is its source.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) source: Place<'a>,
    pub(super) target: Place<'a>,
    pub(super) table: &'a RawTable,
}

impl Step<'_> {
    pub(super) fn is_write(&self) -> bool {
        self.source.version != self.target.version
    }
}

impl Store {
    /// # Safety
    /// The host must be able to reach the store for `'a`, which must have this record and these slots.
    #[inline]
    pub(super) unsafe fn locate<'a>(&self, record: u32, versions: Versions) -> Step<'a> {
        // SAFETY: passed on to the caller.
        let tables = unsafe { std::slice::from_raw_parts(self.tables as *const RawTable, self.table_count as usize) };
        let table = &tables[tables.partition_point(|table| table.first_record <= record) - 1];
        let record = u64::from(record - table.first_record);
        // SAFETY: the same. While an epoch runs, tags are only ever used as atomics.
        let tag = |tags: u64, index: u64| unsafe { AtomicU64::from_ptr((tags + 8 * index) as *mut u64) };
        let tags = [0, 1].map(|side| tag(table.tags, 2 * record + side));
        let previous = load_previous_side(tags, self.first_tag) as u64;
        let place = |version: Version| {
            let side = previous ^ u64::from(version == Version::FINAL);
            let in_table =
                (table.versions, side * u64::from(table.records) + record, table.stride, table.tags, 2 * record + side);
            let slot = i32::from(version) as u64;
            // A mispredicted branch here would keep the next operations' tags from loading meanwhile.
            let (start, index, stride, tags, tag_index) = std::hint::select_unpredictable(
                version.slot().is_some(),
                (self.slots, slot, self.slot_stride, self.slot_tags, slot),
                in_table,
            );
            Place { bytes: (start + index * u64::from(stride)) as *mut u8, tag: tag(tags, tag_index), version }
        };
        Step { source: place(versions.source), target: place(versions.version), table }
    }
}
