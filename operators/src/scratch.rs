//! Lays out several arrays in one morsel's scratch.

use std::ops::Range;

use crosslane_runtime::memory::ALIGNMENT;

/// Hands out aligned byte ranges, one after another. The same code thus sizes the scratch and
/// cuts it up.
#[derive(Default)]
pub(crate) struct Layout {
    end: usize,
}

impl Layout {
    /// The bytes that arrays of these sizes take.
    pub(crate) fn total(sizes: impl IntoIterator<Item = usize>) -> usize {
        sizes.into_iter().map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum()
    }

    pub(crate) fn take(&mut self, bytes: usize) -> Range<usize> {
        let start = self.end;
        self.end += bytes.next_multiple_of(ALIGNMENT);
        start..start + bytes
    }

    pub(crate) fn bytes(&self) -> usize {
        self.end
    }
}

/// Borrows ranges from one [`Layout`] at the same time. They must be in its order.
pub(crate) fn split<const N: usize>(mut scratch: &mut [u8], ranges: [Range<usize>; N]) -> [&mut [u8]; N] {
    let mut consumed = 0;
    ranges.map(|range| {
        let (part, rest) = std::mem::take(&mut scratch).split_at_mut(range.end - consumed);
        let skipped = range.start - consumed;
        (scratch, consumed) = (rest, range.end);
        &mut part[skipped..]
    })
}
