//! Select and unique on one CPU thread: a batch of rows is tested without branches, and then the
//! kept ones are gathered while they are still in the cache.

use std::ops::Range;

use bytemuck::{Pod, cast_slice};

use crate::gather;
use crate::order::{Compare, Typed};

const BATCH: usize = 1024;

pub(super) trait Test: Send + Sync {
    /// Lists the rows of a batch that are kept, and counts them.
    fn list(&self, keys: &[u8], batch: Range<usize>, kept: &mut [u32; BATCH]) -> usize;

    /// What it asks about a row and the one before it, if it looks for the starts of runs.
    fn equality(&self) -> Option<&dyn Compare>;
}

pub(super) struct Predicate<K, F>(pub(super) Typed<K, F>);
pub(super) struct Equality<K, F>(pub(super) Typed<K, F>);

impl<K: Pod, F: Fn(&K) -> bool + Send + Sync> Test for Predicate<K, F> {
    fn list(&self, keys: &[u8], batch: Range<usize>, kept: &mut [u32; BATCH]) -> usize {
        list(batch.start, cast_slice(keys)[batch].iter().map(&self.0.function), kept)
    }

    fn equality(&self) -> Option<&dyn Compare> {
        None
    }
}

impl<K: Pod, F: Fn(&K, &K) -> bool + Send + Sync> Test for Equality<K, F> {
    fn list(&self, keys: &[u8], batch: Range<usize>, kept: &mut [u32; BATCH]) -> usize {
        let neighbours = cast_slice(keys)[batch.start - 1..batch.end].windows(2);
        list(batch.start, neighbours.map(|pair| !(self.0.function)(&pair[0], &pair[1])), kept)
    }

    fn equality(&self) -> Option<&dyn Compare> {
        Some(&self.0)
    }
}

#[inline(always)]
fn list(first: usize, are_kept: impl Iterator<Item = bool>, kept: &mut [u32; BATCH]) -> usize {
    are_kept.zip(first as u32..).fold(0, |count, (is_kept, row)| {
        kept[count % BATCH] = row;
        count + usize::from(is_kept)
    })
}

/// Gives the number of rows written. `continues` says that the first row starts no run.
pub(super) fn select(
    test: &dyn Test,
    continues: bool,
    widths: &[usize],
    inputs: &[&[u8]],
    outputs: &mut [&mut [u8]],
) -> usize {
    let (rows, mut written, mut kept) = (inputs[0].len() / widths[0], 0, [0; BATCH]);
    let mut write = |indices: &[u32]| {
        for ((input, output), &width) in inputs.iter().zip(&mut *outputs).zip(widths) {
            gather::on_cpu::<u32>(input, width, indices, &mut output[written * width..]);
        }
        written += indices.len();
    };
    let first_tested = usize::from(test.equality().is_some());
    if first_tested == 1 && !continues {
        write(&[0]);
    }
    for start in (first_tested..rows).step_by(BATCH) {
        let count = test.list(inputs[0], start..rows.min(start + BATCH), &mut kept);
        write(&kept[..count]);
    }
    written
}
