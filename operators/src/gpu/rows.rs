//! Columns by their device addresses. Mirrors kernels/src/common/keyed.cuh.

use bytemuck::{Pod, Zeroable};

/// A number of rows that only the device may know.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Length {
    /// Null if the rows fill the capacity.
    pub(crate) count: u64,
    capacity: u64,
}

/// Keys, with the one payload that moves through a kernel's tiles.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Keyed {
    pub(crate) keys: u64,
    /// Null in an input whose rows carry their own indices.
    pub(crate) payloads: u64,
    pub(crate) length: Length,
    pub(crate) first_index: u64,
}
const _: () = assert!(size_of::<Length>() == 16 && size_of::<Keyed>() == 40);

/// The keys, and then the values.
pub(crate) struct Rows {
    pub(crate) columns: Vec<u64>,
    pub(crate) length: Length,
}

impl Length {
    pub(crate) fn new(count: Option<u64>, capacity: usize) -> Self {
        Self { count: count.unwrap_or(0), capacity: capacity as u64 }
    }

    pub(crate) fn exactly(rows: usize) -> Self {
        Self::new(None, rows)
    }

    pub(crate) fn capacity(self) -> usize {
        self.capacity as usize
    }
}

impl Keyed {
    pub(crate) fn new(keys: u64, payloads: u64, length: Length) -> Self {
        Self { keys, payloads, length, first_index: 0 }
    }
}
