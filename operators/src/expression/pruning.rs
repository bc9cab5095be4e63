//! Tells from the bounds of some rows' columns that none of them can pass a program's filters.
//!
//! The program runs on ranges in place of numbers. A null's number has no effect on a filter, so any range will do for it.

use super::Primitive::{self, *};
use super::{Compiled, Operation, Step};
use crate::table::{Bounds, Column};

const TRUTH: Bounds = Bounds::new(0, 1);

impl Compiled {
    /// The steps up to the last filter.
    pub(crate) fn filtering_steps(&self) -> &[Step] {
        &self.steps[..self.steps.iter().rposition(|step| matches!(step, Step::Filter(_))).map_or(0, |last| last + 1)]
    }

    /// Whether any of these rows of a chunk may pass.
    pub(crate) fn may_pass(&self, columns: &[Column], rows: &std::ops::Range<usize>) -> bool {
        let mut ranges = vec![None; self.program.instructions.len()];
        self.filtering_steps().iter().all(|step| match *step {
            Step::Compute(index) => {
                let instruction = &self.program.instructions[index];
                ranges[index] = match instruction.operation {
                    Operation::Constant(number) | Operation::Literal(number) => Some(Bounds::exactly(number)),
                    Operation::Load(column) => Some(columns[column].bounds_in(rows)),
                    Operation::Validity(column) => Some(Bounds::new(columns[column].validity.is_none().into(), 1)),
                    Operation::Apply(primitive) => {
                        let arguments = [0, 1, 2].map(|place| ranges[*instruction.arguments.get(place)?]);
                        range_of(primitive, arguments)
                    }
                    _ => None,
                };
                true
            }
            Step::Filter(condition) => ranges[condition] != Some(Bounds::exactly(0)),
            Step::Raise(_) => true,
        })
    }
}

/// A register of 64 bits may be read with or without a sign, so a range counts only where the primitive reads it as it is.
fn range_of(primitive: Primitive, [a, b, c]: [Option<Bounds>; 3]) -> Option<Bounds> {
    let truth = |surely: bool, maybe: bool| Bounds::new(surely.into(), maybe.into());
    let both_in = |limits: Bounds| a.zip(b).filter(|&(a, b)| limits.contains(a.union(b)));
    let less = |limits| Some(both_in(limits).map_or(TRUTH, |(a, b)| truth(a.max < b.min, a.min < b.max)));
    let equal = |(a, b): (Bounds, Bounds)| truth(a.span() == 0 && a == b, a.min <= b.max && b.min <= a.max);
    let corners = |exact: fn(i128, i128) -> Option<i128>, limits: Bounds| {
        let (a, b) = both_in(limits)?;
        let corners = [a.min, a.max].map(|a| [b.min, b.max].map(|b| exact(a, b)));
        Bounds::around(corners.into_iter().flatten()).filter(|&result| limits.contains(result))
    };
    match primitive {
        Less => less(Bounds::I64),
        LessUnsigned => less(Bounds::U64),
        LessWide => less(Bounds::I128),
        Equal => Some(both_in(Bounds::I64).or(both_in(Bounds::U64)).map_or(TRUTH, equal)),
        EqualWide => Some(both_in(Bounds::I128).map_or(TRUTH, equal)),
        BitAnd if [a, b].contains(&Some(Bounds::exactly(0))) => Some(Bounds::exactly(0)),
        BitAnd => both_in(TRUTH).map(|(a, b)| Bounds::new(a.min & b.min, a.max & b.max)),
        BitOr => both_in(TRUTH).map(|(a, b)| Bounds::new(a.min | b.min, a.max | b.max)),
        BitXor => both_in(TRUTH).map(equal).map(|same| Bounds::new(1 - same.max, 1 - same.min)),
        Select if a == Some(Bounds::exactly(0)) => c,
        Select if a == Some(Bounds::exactly(1)) => b,
        Select => Some(b?.union(c?)),
        Add => corners(i128::checked_add, Bounds::I64),
        Subtract => corners(i128::checked_sub, Bounds::I64),
        Multiply => corners(i128::checked_mul, Bounds::I64),
        MultiplyWide => corners(i128::checked_mul, Bounds::I128),
        Widen | Truncate => a.filter(|&a| Bounds::I64.contains(a)),
        WidenUnsigned => a.filter(|&a| Bounds::U64.contains(a)),
        _ => None,
    }
}
