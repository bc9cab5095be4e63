//! What lasts from one point to the next.

use std::any::Any;
use std::collections::VecDeque;
use std::rc::Rc;

use crosslane_runtime::Runtime;

use super::ceiling::Ceilings;

/// Earlier points' data may take up this part of the free host memory.
const SPARE_SHARE: u64 = 4;
const MOST_KEPT: usize = 64;

#[derive(Default)]
pub(crate) struct Kept {
    pub(super) ceilings: Ceilings,
    /// The most recently used comes last.
    data: VecDeque<Data>,
}

struct Data {
    identity: String,
    /// None for what must go before a point with other data, such as all that is on a GPU.
    host_bytes: Option<u64>,
    loaded: Rc<dyn Any>,
}

impl Kept {
    pub(super) fn take<T: 'static>(&mut self, identity: &str, runtime: &Runtime) -> Option<Rc<T>> {
        let found = self.data.iter().position(|data| data.identity == identity && data.loaded.is::<T>())?;
        let loaded = self.data.remove(found)?.loaded.downcast().ok();
        self.make_room(runtime);
        loaded
    }

    pub(super) fn keep(&mut self, identity: String, host_bytes: Option<u64>, loaded: Rc<dyn Any>) {
        self.data.push_back(Data { identity, host_bytes, loaded });
    }

    pub(super) fn make_room(&mut self, runtime: &Runtime) {
        let (before, spare) = (self.data.len(), runtime.free_host_memory() / SPARE_SHARE);
        self.data.retain(|data| data.host_bytes.is_some_and(|bytes| bytes <= spare));
        while self.data.len() > MOST_KEPT || self.data.iter().filter_map(|data| data.host_bytes).sum::<u64>() > spare {
            self.data.pop_front();
        }
        if self.data.len() < before {
            runtime.trim();
        }
    }

    /// The host memory that all data holds.
    pub(crate) fn host_bytes(&self) -> u64 {
        self.data.iter().filter_map(|data| data.host_bytes).sum()
    }

    pub(crate) fn forget_data(&mut self) {
        self.data.clear();
    }
}
