//! Counts bytes against a limit, for pools and for GPU budgets.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

// Through the parent, so that tests/loom.rs can put loom's in its place.
use super::{AtomicU64, Memory};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Meter {
    memory: Memory,
    limit: AtomicU64,
    current: AtomicU64,
    peak: AtomicU64,
}

/// Bytes that count against a meter until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    meter: Arc<Meter>,
    bytes: u64,
}

impl Meter {
    pub(crate) fn new(memory: Memory, limit: u64) -> Arc<Self> {
        Arc::new(Self { memory, limit: limit.into(), current: 0.into(), peak: 0.into() })
    }

    pub(crate) fn charge(self: &Arc<Self>, bytes: u64) -> Result<Charge> {
        let limit = self.limit();
        let add = |current: u64| current.checked_add(bytes).filter(|&total| total <= limit);
        let before = (self.current.fetch_update(Relaxed, Relaxed, add))
            .map_err(|current| Error::out_of_memory(self.memory, bytes, limit.saturating_sub(current)))?;
        self.peak.fetch_max(before + bytes, Relaxed);
        Ok(Charge { meter: self.clone(), bytes })
    }

    pub(crate) fn memory(&self) -> Memory {
        self.memory
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub(crate) fn set_limit(&self, bytes: u64) {
        self.limit.store(bytes, Relaxed);
    }

    pub(crate) fn current(&self) -> u64 {
        self.current.load(Relaxed)
    }

    pub(crate) fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }

    pub(crate) fn reset_peak(&self) {
        self.peak.store(self.current(), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meter.current.fetch_sub(self.bytes, Relaxed);
    }
}
