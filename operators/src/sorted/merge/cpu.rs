//! Merge and the set operations on one CPU thread.
//!
//! A step has no branch, but must wait for the comparison before it. So the inputs are cut into
//! short stretches, several of which advance side by side. They list where each output row comes
//! from, and the columns are then gathered. With AVX-512, plain keys leave only their last rows to that.

use std::hint::select_unpredictable;

use bytemuck::Pod;

use super::Kept;
use super::path::{self, Cut, Place};
use crate::morsel::typed;
use crate::order::{Compare, Natural, Typed};
use crate::{InstructionSet, gather};

const LANES: usize = 3;

/// Room for a stretch's sources. A balanced cut may add a row to a stretch.
const LANE_ROWS: usize = 1024;

pub(super) type Sources = [[u32; LANE_ROWS]; LANES];

pub(super) trait Order: Compare {
    /// Walks on from a cut, and moves it. It gives the number of sources that each lane listed.
    fn walk(&self, keys: [&[u8]; 2], kept: Option<Kept>, from: &mut Cut, sources: &mut Sources) -> [usize; LANES];
}

#[derive(Clone, Copy)]
struct Lane {
    next: Cut,
    end: Cut,
    listed: usize,
}

impl Lane {
    /// The steps that cannot exhaust a side.
    fn safe_steps(&self) -> usize {
        (self.end[0] - self.next[0]).min(self.end[1] - self.next[1])
    }
}

impl<K: Pod, F: Fn(&K, &K) -> bool + Send + Sync> Order for Typed<K, F> {
    fn walk(&self, keys: [&[u8]; 2], kept: Option<Kept>, from: &mut Cut, sources: &mut Sources) -> [usize; LANES] {
        let ([left, right], is_less) = (keys.map(typed::<K>), &self.function);
        let mut lanes = std::array::from_fn(|_| {
            let next = *from;
            let key = |place| match place {
                Place::Left(row) => &left[next[0] + row],
                Place::Right(row) => &right[next[1] + row],
            };
            let rest = [left.len() - next[0], right.len() - next[1]];
            let taken = path::cut(rest, LANE_ROWS - 1, kept.is_some(), |a, b| is_less(key(a), key(b)));
            *from = [next[0] + taken[0], next[1] + taken[1]];
            Lane { next, end: *from, listed: 0 }
        });
        match kept {
            None => advance([left, right], &mut lanes, sources, |left, right| {
                let takes_right = usize::from(is_less(right, left));
                [1 - takes_right, takes_right, 1]
            }),
            Some(kept) => {
                let is_kept = [kept.pairs, kept.left, kept.right, kept.left].map(usize::from);
                advance([left, right], &mut lanes, sources, |left, right| {
                    let [left_is_less, right_is_less] = [is_less(left, right), is_less(right, left)].map(usize::from);
                    [left_is_less | (1 - right_is_less), 1 - left_is_less, is_kept[left_is_less + 2 * right_is_less]]
                });
            }
        }
        let keeps_rest = kept.map_or([true; 2], |kept| [kept.left, kept.right]);
        for (lane, sources) in lanes.iter_mut().zip(sources) {
            for (side, first) in [0, left.len()].into_iter().enumerate().filter(|&(side, _)| keeps_rest[side]) {
                let rest = (first + lane.next[side]) as u32..(first + lane.end[side]) as u32;
                sources[lane.listed..].iter_mut().zip(rest.clone()).for_each(|(source, row)| *source = row);
                lane.listed += rest.len();
            }
        }
        lanes.map(|lane| lane.listed)
    }
}

/// Steps until each lane has exhausted a side. `decide` says whether to pass the left's row, whether
/// to pass the right's, and whether to keep the first one passed, each as 0 or 1.
#[inline(always)]
fn advance<K>(
    [left, right]: [&[K]; 2],
    lanes: &mut [Lane; LANES],
    sources: &mut Sources,
    decide: impl Fn(&K, &K) -> [usize; 3],
) {
    let step = |lane: &mut Lane, sources: &mut [u32; LANE_ROWS]| {
        let [l, r] = lane.next;
        // SAFETY: each loop below takes only safe steps, and a lane ends within the keys.
        let [passes_left, passes_right, is_kept] = unsafe { decide(left.get_unchecked(l), right.get_unchecked(r)) };
        sources[lane.listed % LANE_ROWS] = select_unpredictable(passes_left == 1, l, left.len() + r) as u32;
        lane.listed += is_kept;
        lane.next = [l + passes_left, r + passes_right];
    };
    while let Some(steps @ 1..) = lanes.iter().map(Lane::safe_steps).min() {
        for _ in 0..steps {
            lanes.iter_mut().zip(&mut *sources).for_each(|(lane, sources)| step(lane, sources));
        }
    }
    for (lane, sources) in lanes.iter_mut().zip(sources) {
        while lane.safe_steps() > 0 {
            step(lane, sources);
        }
    }
}

pub(super) struct CpuMerge<'a> {
    pub(super) order: &'a dyn Order,
    /// The same order, if it is that of plain keys.
    pub(super) natural: Option<Natural>,
    pub(super) kept: Option<Kept>,
    pub(super) instructions: InstructionSet,
}

impl CpuMerge<'_> {
    /// Counts the result's rows, and writes as many of its columns as there are outputs.
    pub(super) fn run(&self, widths: &[usize], inputs: &[[&[u8]; 2]], outputs: &mut [&mut [u8]]) -> usize {
        let (mut cut, mut rows, mut sources) = ([0, 0], 0, [[0; LANE_ROWS]; LANES]);
        let gather = |outputs: &mut [&mut [u8]], first_column, sources: &[u32], row: usize| {
            for ((output, &input), &width) in outputs.iter_mut().zip(inputs).zip(widths).skip(first_column) {
                // Unsorted input can give more rows than there is room for.
                gather::on_cpu_from_two(input, width, sources, output.get_mut(row * width..).unwrap_or_default());
            }
        };
        #[cfg(target_arch = "x86_64")]
        while let Some(order) = self.natural {
            let has_values = outputs.len() > 1;
            let output = outputs.first_mut().map(|keys| &mut keys[rows * widths[0]..]);
            let (kept, keys, from, listed) = (self.kept, inputs[0], &mut cut, has_values.then_some(&mut sources));
            let walk = super::cpu_vector::VectorWalk { order, kept, keys, from, output, sources: listed };
            let listed = self.instructions.run(walk);
            if listed == 0 {
                break;
            }
            if has_values {
                gather(outputs, 1, &sources.as_flattened()[..listed], rows);
            }
            rows += listed;
        }
        while cut != inputs[0].map(|keys| keys.len() / widths[0]) {
            let listed = self.order.walk(inputs[0], self.kept, &mut cut, &mut sources);
            for (sources, listed) in sources.iter().zip(listed) {
                gather(outputs, 0, &sources[..listed], rows);
                rows += listed;
            }
        }
        rows
    }
}
