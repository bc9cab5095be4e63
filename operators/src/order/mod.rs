//! How keys are compared: in the natural order of numbers, or by the caller's own function.

mod cuda;
mod natural;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::marker::PhantomData;

use crosslane_runtime::{Error, Result};

pub use self::cuda::CudaFunction;
pub(crate) use self::cuda::GpuFunction;
pub(crate) use self::natural::Natural;

/// A closure over keys of type `K`. Each operator implements a trait of its own for it, whose methods
/// take bytes. The closure is thus inlined in the inner loops, while the phases know no types.
pub(crate) struct Typed<K, F> {
    pub(crate) function: F,
    key: PhantomData<fn(K)>,
}

impl<K, F> Typed<K, F> {
    pub(crate) fn new(function: F) -> Self {
        const { assert!(size_of::<K>() > 0, "a key needs at least one byte") };
        Self { function, key: PhantomData }
    }
}

/// A function of two keys, for the few that are compared when a morsel is cut.
pub(crate) trait Compare: Send + Sync {
    fn holds(&self, first: &[u8], second: &[u8]) -> bool;
}

impl<K: bytemuck::Pod, F: Fn(&K, &K) -> bool + Send + Sync> Compare for Typed<K, F> {
    fn holds(&self, first: &[u8], second: &[u8]) -> bool {
        (self.function)(&bytemuck::pod_read_unaligned(first), &bytemuck::pod_read_unaligned(second))
    }
}

/// Lets a search compare keys whose fetch can fail. The first failure comes out at the end.
pub(crate) struct Probe<'a> {
    compare: &'a dyn Compare,
    failure: OnceCell<Error>,
}

impl<'a> Probe<'a> {
    pub(crate) fn new(compare: &'a dyn Compare) -> Self {
        Self { compare, failure: OnceCell::new() }
    }

    pub(crate) fn holds(&self, first: Result<Cow<[u8]>>, second: Result<Cow<[u8]>>) -> bool {
        let holds = first.and_then(|first| Ok(self.compare.holds(&first, &second?)));
        holds.map_err(|error| self.failure.set(error)).unwrap_or(false)
    }

    pub(crate) fn finish<T>(self, found: T) -> Result<T> {
        self.failure.into_inner().map_or(Ok(found), Err)
    }
}
