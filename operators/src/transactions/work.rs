//! An epoch as its executor takes it. Mirrors kernels/src/device/epoch.cuh.

use bytemuck::{Pod, Zeroable};
use crosslane_runtime::memory::Buffer;

/// What has become of a transaction. The first two are those of [`Executed::commits`](super::Executed::commits).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Status(u8);

impl Status {
    pub(super) const ABORTED: Self = Self(0);
    pub(super) const COMMITTED: Self = Self(1);
    /// It is left for a later epoch.
    pub(super) const DEFERRED: Self = Self(2);
    /// It has finished in an earlier epoch.
    pub(super) const DONE: Self = Self(3);
    pub(super) const RUNNING: Self = Self(4);
    /// It is to run, and others count on its additions, so it can no longer abort.
    pub(super) const ADDING: Self = Self(5);
}

/// An operation as a procedure declares it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Access {
    pub(super) key: u64,
    pub(super) table: u32,
    pub(super) is_write: u32,
}

/// The addresses of an epoch's arrays.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Work {
    /// Where each transaction's operations start, and the last one's end.
    pub(super) starts: u64,
    /// This and the next two have an element for each operation.
    pub(super) records: u64,
    pub(super) plan: u64,
    /// It is 0 if the host has declared the operations. Every transaction then runs, whatever its status was.
    pub(super) accesses: u64,
    /// This and the next three have an element for each transaction.
    pub(super) arguments: u64,
    pub(super) outputs: u64,
    pub(super) statuses: u64,
    pub(super) reasons: u64,
    pub(super) transactions: u64,
    pub(super) patience_nanoseconds: u64,
}
const _: () = assert!(size_of::<Work>() == 80);

/// For a kernel, or for the structs that kernels and CPUs share.
pub(super) fn address<T: Pod>(buffer: &Buffer<T>) -> u64 {
    buffer.address() as u64
}

/// # Safety
/// Unless the length is 0, the host must be able to reach so many elements there for `'a`, and none may be written but
/// through an atomic.
pub(super) unsafe fn slice_at<'a, T>(address: u64, length: usize) -> &'a [T] {
    // SAFETY: passed on to the caller.
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(address as *const T, length) } }
}
