//! Where to cut two sorted sequences so that the parts are independent. Mirrors
//! kernels/src/common/paths.cuh. Whatever the keys and the order do, every index is in bounds.

/// A row of one of the two sequences.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Left(usize),
    Right(usize),
}

use Place::*;

/// So many rows of the left and of the right.
pub(super) type Cut = [usize; 2];

/// The first index in a range at which a condition stops holding.
#[inline(always)]
pub(crate) fn partition_point(range: std::ops::Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (range.start, range.end);
    while low < high {
        let middle = low + (high - low) / 2;
        (low, high) = if holds(middle) { (middle + 1, high) } else { (low, middle) };
    }
    low
}

/// The same from 0, in few steps if the answer is small, as the length of a run mostly is.
#[inline(always)]
pub(crate) fn count_while(limit: usize, holds: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut probe) = (0, 0);
    while probe < limit && holds(probe) {
        (low, probe) = (probe + 1, 2 * probe + 1);
    }
    partition_point(low..probe.min(limit), holds)
}

/// After the first `rows` rows of a merge that takes the left on ties.
///
/// A balanced cut may take one more. It has the i-th copies of a key on the same side of it in both.
pub(super) fn cut(lengths: Cut, rows: usize, is_balanced: bool, is_less: impl Fn(Place, Place) -> bool) -> Cut {
    if rows >= lengths[0] + lengths[1] {
        return lengths;
    }
    let range = rows.saturating_sub(lengths[1])..rows.min(lengths[0]);
    let left = partition_point(range, |row| !is_less(Right(rows - 1 - row), Left(row)));
    let right = rows - left;
    if !is_balanced || right == lengths[1] {
        return [left, right];
    }
    let key = Right(right);
    let left_copies = count_while(left, |back| !is_less(Left(left - 1 - back), key));
    let right_copies = count_while(right.min(left_copies), |back| !is_less(Right(right - 1 - back), key));
    let pairs = (left_copies + right_copies).div_ceil(2);
    let more = count_while((pairs - right_copies).min(lengths[1] - right), |on| !is_less(key, Right(right + on)));
    [left - (left_copies - pairs).min(more), right + more]
}
