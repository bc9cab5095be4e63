//! Merge and the set operations on one CPU thread.
//!
//! A step has no branch, but must wait for the comparison before it. So the inputs are cut into
//! short stretches, several of which advance side by side. They list where each output row comes
//! from, and the columns are then gathered.

use std::hint::select_unpredictable;

use bytemuck::Pod;

use super::Kept;
use super::path::{self, Cut, Place};
use crate::gather;
use crate::morsel::typed;
use crate::order::{Compare, Typed};

const LANES: usize = 3;

/// Room for a stretch's sources. A balanced cut may add a row to a stretch.
const LANE_ROWS: usize = 1024;

type Sources = [[u32; LANE_ROWS]; LANES];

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
                let takes_right = is_less(right, left);
                (!takes_right, takes_right, true)
            }),
            Some(kept) => {
                let is_kept = [kept.pairs, kept.left, kept.right, kept.left];
                advance([left, right], &mut lanes, sources, |left, right| {
                    let (left_is_less, right_is_less) = (is_less(left, right), is_less(right, left));
                    let case = usize::from(left_is_less) + 2 * usize::from(right_is_less);
                    (left_is_less | !right_is_less, !left_is_less, is_kept[case])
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
/// to pass the right's, and whether to keep the first one passed.
#[inline(always)]
fn advance<K>(
    [left, right]: [&[K]; 2],
    lanes: &mut [Lane; LANES],
    sources: &mut Sources,
    decide: impl Fn(&K, &K) -> (bool, bool, bool),
) {
    let step = |lane: &mut Lane, sources: &mut [u32; LANE_ROWS]| {
        let [l, r] = lane.next;
        // SAFETY: each loop below takes only safe steps, and a lane ends within the keys.
        let (passes_left, passes_right, is_kept) = unsafe { decide(left.get_unchecked(l), right.get_unchecked(r)) };
        sources[lane.listed % LANE_ROWS] = select_unpredictable(passes_left, l, left.len() + r) as u32;
        lane.listed += usize::from(is_kept);
        lane.next = [l + usize::from(passes_left), r + usize::from(passes_right)];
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

/// Counts the result's rows, and writes as many of its columns as there are outputs.
pub(super) fn merge(
    order: &dyn Order,
    kept: Option<Kept>,
    widths: &[usize],
    inputs: &[[&[u8]; 2]],
    outputs: &mut [&mut [u8]],
) -> usize {
    let (mut cut, mut rows, mut sources) = ([0, 0], 0, [[0; LANE_ROWS]; LANES]);
    while cut != inputs[0].map(|keys| keys.len() / widths[0]) {
        let listed = order.walk(inputs[0], kept, &mut cut, &mut sources);
        for (sources, listed) in sources.iter().zip(listed) {
            for ((output, &input), &width) in outputs.iter_mut().zip(inputs).zip(widths) {
                gather::on_cpu_from_two(input, width, &sources[..listed], &mut output[rows * width..]);
            }
            rows += listed;
        }
    }
    rows
}
