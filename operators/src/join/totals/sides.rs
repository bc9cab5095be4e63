//! One thing for each side.

use crosslane_runtime::Result;

/// The build side fills the tables, and the probe side looks its keys up in them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sides<T> {
    pub(crate) build: T,
    pub(crate) probe: T,
}

impl<T> Sides<T> {
    pub(crate) fn as_ref(&self) -> Sides<&T> {
        Sides { build: &self.build, probe: &self.probe }
    }

    pub(crate) fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Sides<U> {
        Sides { build: convert(self.build), probe: convert(self.probe) }
    }

    pub(crate) fn try_map<U>(self, mut convert: impl FnMut(T) -> Result<U>) -> Result<Sides<U>> {
        Ok(Sides { build: convert(self.build)?, probe: convert(self.probe)? })
    }

    pub(crate) fn zip<U>(self, other: Sides<U>) -> Sides<(T, U)> {
        Sides { build: (self.build, other.build), probe: (self.probe, other.probe) }
    }
}

impl<T> IntoIterator for Sides<T> {
    type Item = T;
    type IntoIter = std::array::IntoIter<T, 2>;

    fn into_iter(self) -> Self::IntoIter {
        [self.build, self.probe].into_iter()
    }
}
