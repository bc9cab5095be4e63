//! The state of a group is some slots, each a word that starts as zero. Mirrors kernels/src/warp/slots.cuh.

use crate::cpu::{Isa, Vectorised};
use crate::expression::Register;
use crate::table::Bounds;

/// How a slot takes in a row's word, or another state's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fold {
    /// The bounds of its input and the number of rows must keep it within 64 bits.
    Add,
    /// Of numbers without a sign.
    Max,
    AddFloat,
    /// Adds what it loses in rounding to the next slot, which is an `AddFloat`. The two then have about 100 bits.
    AddCompensated,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Slots {
    pub(super) folds: Vec<Fold>,
    pub(super) inputs: Vec<Register>,
}

impl Slots {
    /// The index of the first of these neighbouring slots. Aggregates that need the same ones share them.
    pub(crate) fn add(&mut self, wanted: &[(Fold, Register)]) -> usize {
        let is_at = |start: &usize| {
            let is_compensation = start.checked_sub(1).is_some_and(|before| self.folds[before] == Fold::AddCompensated);
            let mut own = wanted.iter().zip(*start..);
            !is_compensation
                && own.all(|(&(fold, input), at)| self.folds.get(at) == Some(&fold) && self.inputs[at].is(input))
        };
        (0..self.folds.len()).find(is_at).unwrap_or_else(|| {
            self.folds.extend(wanted.iter().map(|(fold, _)| fold));
            self.inputs.extend(wanted.iter().map(|(_, input)| input));
            self.folds.len() - wanted.len()
        })
    }

    /// What a slot can hold after so many rows.
    pub(super) fn bounds(&self, slot: usize, rows: u64) -> Bounds {
        let Bounds { min, max } = self.inputs[slot].bounds.union(Bounds::exactly(0));
        match self.folds[slot] {
            Fold::Add => Bounds::new(min * i128::from(rows), max * i128::from(rows)),
            Fold::Max => Bounds::new(min, max),
            Fold::AddFloat | Fold::AddCompensated => Bounds::U64,
        }
    }
}

/// The slots of many groups, with those of each group side by side.
pub(super) struct States<'a> {
    pub(super) folds: &'a [Fold],
    /// It begins with the first slot of group 0.
    pub(super) words: &'a mut [u64],
    /// From one group's first slot to the next one's.
    pub(super) stride: usize,
}

fn add_floats(a: u64, b: u64) -> u64 {
    (f64::from_bits(a) + f64::from_bits(b)).to_bits()
}

/// What rounding takes from the sum of two floats (Knuth's TwoSum).
fn rounding_error(a: u64, b: u64) -> u64 {
    let (a, b) = (f64::from_bits(a), f64::from_bits(b));
    let (sum, part_of_b) = (a + b, (a + b) - a);
    ((a - (sum - part_of_b)) + (b - part_of_b)).to_bits()
}

impl States<'_> {
    /// Folds one slot's input for each row into that row's group.
    #[inline(always)]
    pub(super) fn fold(&mut self, slot: usize, groups: impl Iterator<Item = usize>, inputs: &[u64]) {
        let (words, rows) = (&mut self.words[slot..], groups.map(|group| group * self.stride).zip(inputs));
        match self.folds[slot] {
            Fold::Add => rows.for_each(|(at, &input)| words[at] = words[at].wrapping_add(input)),
            Fold::Max => rows.for_each(|(at, &input)| words[at] = words[at].max(input)),
            Fold::AddFloat => rows.for_each(|(at, &input)| words[at] = add_floats(words[at], input)),
            Fold::AddCompensated => rows.for_each(|(at, &input)| {
                words[at + 1] = add_floats(words[at + 1], rounding_error(words[at], input));
                words[at] = add_floats(words[at], input);
            }),
        }
    }
}

/// Folds one slot's inputs into group 0, in loops that keep their totals in registers.
pub(super) struct FoldAll<'a, 'b> {
    pub(super) states: &'a mut States<'b>,
    pub(super) slot: usize,
    pub(super) inputs: &'a [u64],
}

impl Vectorised for FoldAll<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run(self, _: impl Isa) {
        const LANES: usize = 16;
        let Self { states, slot, inputs } = self;
        let all = std::iter::repeat(0);
        match states.folds[slot] {
            Fold::Add => states.fold(slot, all, &[inputs.iter().fold(0, |sum, &input| input.wrapping_add(sum))]),
            Fold::Max => states.fold(slot, all, &[inputs.iter().fold(0, |max, &input| input.max(max))]),
            Fold::AddFloat => {
                let ((vectors, rest), mut sums) = (inputs.as_chunks::<LANES>(), [0; LANES]);
                for vector in vectors {
                    (0..LANES).for_each(|lane| sums[lane] = add_floats(sums[lane], vector[lane]));
                }
                states.fold(slot, all.clone(), &sums);
                states.fold(slot, all, rest);
            }
            Fold::AddCompensated => states.fold(slot, all, inputs),
        }
    }
}
