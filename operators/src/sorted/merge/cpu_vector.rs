//! Merge and the set operations on plain keys, a vector of each side at a time.
//!
//! A step passes the rows that no later row can affect, which is all of one vector and mostly much of
//! the other. Each left key finds its place among the right's by a binary search within the register,
//! and its partner as many lanes on as it has copies before it.

use bytemuck::cast_slice_mut;

use super::Kept;
use super::cpu::Sources;
use super::path::Cut;
use crate::cpu::{AHEAD, Avx512, Isa, Vector, Vectorised, prefetch_far};
use crate::morsel::typed;
use crate::order::Natural;
use crate::row::{Word, with_type};

/// Walks on from a cut and moves it, until a side or the room is nearly used up. Gives the rows kept.
pub(super) struct VectorWalk<'a> {
    pub(super) order: Natural,
    pub(super) kept: Option<Kept>,
    pub(super) keys: [&'a [u8]; 2],
    pub(super) from: &'a mut Cut,
    /// For the kept rows' keys, unless it only counts.
    pub(super) output: Option<&'a mut [u8]>,
    /// For where they come from, if they have values.
    pub(super) sources: Option<&'a mut Sources>,
}

impl Vectorised for VectorWalk<'_> {
    type Output = usize;

    #[inline(always)]
    fn run(self, isa: impl Isa) -> usize {
        let Some(proof) = isa.avx512() else { return 0 };
        with_type!(key W = self.order.width, self.walk::<W>(proof))
    }
}

/// Masks of lanes.
struct Step {
    passed: [u32; 2],
    kept: [u32; 2],
    /// Where the left's passed rows stand among all that are passed, if any of the right's can be kept.
    left_places: Option<u32>,
}

impl VectorWalk<'_> {
    #[inline(always)]
    fn walk<W: Word>(mut self, proof: Avx512) -> usize {
        let (lanes, [left, right]) = (Vector::<W>::LANES, self.keys.map(typed::<W>));
        let mut output = self.output.map(cast_slice_mut::<u8, W>);
        let mut sources = self.sources.as_mut().map(|sources| sources.as_flattened_mut());
        let room = [output.as_ref().map(|keys| keys.len()), sources.as_ref().map(|sources| sources.len())];
        let (room, [mut l, mut r], mut rows) = (room.into_iter().flatten().min().unwrap_or(usize::MAX), *self.from, 0);
        let flips = self.order.flips().map(|bits| Vector::splat(proof, bits));

        while l + lanes <= left.len() && r + lanes <= right.len() && rows + 2 * lanes <= room {
            prefetch_far(left.as_ptr().wrapping_add(l + AHEAD), 1);
            prefetch_far(right.as_ptr().wrapping_add(r + AHEAD), 1);
            let keys = [Vector::load(proof, &left[l..]), Vector::load(proof, &right[r..])];
            let step = Step::new(proof, [keys[0].encode(flips), keys[1].encode(flips)], self.kept);
            if let Some(output) = &mut output {
                let places = [Vector::counting(proof, l), Vector::counting(proof, left.len() + r)];
                for half in 0..1 + usize::from(step.left_places.is_some()) {
                    let (picked, count) = step.list(proof, half);
                    Vector::pick(keys, picked).store(&mut output[rows..]);
                    if let Some(sources) = &mut sources {
                        Vector::pick(places, picked).store_narrow(&mut sources[rows..]);
                    }
                    rows += count;
                }
            } else {
                rows += count(step.kept[0]) + count(step.kept[1]);
            }
            (l, r) = (l + count(step.passed[0]), r + count(step.passed[1]));
        }
        *self.from = [l, r];
        rows
    }
}

impl Step {
    #[inline(always)]
    fn new<W: Word>(proof: Avx512, [left, right]: [Vector<W>; 2], kept: Option<Kept>) -> Self {
        let (lanes, own) = (Vector::<W>::LANES, Vector::counting(proof, 0));
        let last = Vector::splat(proof, lanes as u64 - 1);
        let (left_last, right_last) = (left.at(last), right.at(last));
        let (left_below, right_below) = (count(left.less(right_last)), count(right.less(left_last)));
        let among_right = lower_bounds(proof, right, left);
        let Some(kept) = kept else {
            let passed = [first(lanes - count(right_last.less(left))), first(right_below)];
            return Self { passed, kept: passed, left_places: Some(own.add(among_right).as_bits(proof, passed[0])) };
        };

        // Copies of a vector's last key may go on beyond it, so the other side's pass only in pairs.
        let (left_copies, right_copies) = (count(left.equal(left_last)), count(right.equal(right_last)));
        let passed = [
            first(lanes.min(left_below + count(left.equal(right_last)).min(right_copies))),
            first(lanes.min(right_below + count(right.equal(left_last)).min(left_copies))),
        ];
        let partners = among_right.add(own).subtract(lower_bounds(proof, left, left));
        let paired = right.at(partners).equal(left) & !last.less(partners) & passed[0];
        let kept_left = if kept.left { passed[0] & !paired } else { 0 } | if kept.pairs { paired } else { 0 };
        if !kept.right {
            return Self { passed, kept: [kept_left, 0], left_places: None };
        }
        let kept_right = passed[1] & !partners.as_bits(proof, paired);
        Self {
            passed,
            kept: [kept_left, kept_right],
            left_places: Some(own.add(among_right).as_bits(proof, passed[0])),
        }
    }

    /// The kept rows among one half of those passed, as lanes of the two vectors, and their number.
    #[inline(always)]
    fn list<W: Word>(&self, proof: Avx512, half: usize) -> (Vector<W>, usize) {
        let (lanes, start) = (Vector::<W>::LANES, half * Vector::<W>::LANES);
        let Some(left_places) = self.left_places else {
            return (Vector::counting(proof, 0).compress(self.kept[0]), count(self.kept[0]));
        };
        let kept_places = proof.deposit(self.kept[0], left_places) | proof.deposit(self.kept[1], !left_places);
        let (from_left, is_kept) = (left_places >> start, kept_places >> start & first(lanes));
        let lefts_before = count(left_places & first(start));
        let (lefts, rights) =
            (Vector::counting(proof, lefts_before), Vector::counting(proof, lanes + start - lefts_before));
        (rights.expand(!from_left, rights).expand(from_left, lefts).compress(is_kept), count(is_kept))
    }
}

/// For each key, how many of the sorted lanes are less, leaving out the last.
#[inline(always)]
fn lower_bounds<W: Word>(proof: Avx512, sorted: Vector<W>, keys: Vector<W>) -> Vector<W> {
    let mut bounds = Vector::splat(proof, 0);
    for level in (0..Vector::<W>::LANES.ilog2()).rev() {
        let probed = sorted.at(bounds.add(Vector::splat(proof, (1 << level) - 1)));
        bounds = bounds.add_where(probed.less(keys), Vector::splat(proof, 1 << level));
    }
    bounds
}

#[inline(always)]
fn count(mask: u32) -> usize {
    mask.count_ones() as usize
}

/// The mask of so many lanes.
#[inline(always)]
fn first(lanes: usize) -> u32 {
    (1 << lanes) - 1
}
