//! Counts a join's rows, and sums a column over them, without listing any.

use crosslane_runtime::schedule::{Execution, Job, Outcome};
use crosslane_runtime::{Error, Result, Runtime, require};

use super::lookup::Goal;
use super::options::Kept;
use super::plan::Plan;
use super::totals::Totals;
use super::{Side, Sides};
use crate::source::Source;
use crate::{Chunk, Column, Key, Relation, ValueType};

/// SQL's `COUNT(*)` and `SUM(column)` over a join. Both are exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sum {
    /// The rows of the join.
    pub rows: u64,
    /// The sum of the values that are not null, if there are any.
    pub sum: Option<i128>,
}

/// A column to sum, with its keys.
struct Summed<'a> {
    side: Side,
    valid: Source<'a>,
    /// The keys of its nulls, if it has any.
    nulls: Option<Source<'a>>,
    /// XORed into a value to make it unsigned.
    sign: u64,
}

pub(super) fn run<K: Key>(
    plan: &Plan,
    relations: [&Relation<K>; 2],
    summed: Option<(Side, usize)>,
    on: (&Runtime, &Execution),
) -> Result<Outcome<Sum>> {
    let carried = relations.map(|relation| Source::new(relation, carried_column(relation)));
    let Some((side, column)) = summed else { return add_up(plan, &carried, None, on) };
    let relation = relations[side as usize];
    let sign = match relation.value_type(column)? {
        ValueType::U32 | ValueType::U64 => 0,
        ValueType::I32 => 1 << 31,
        ValueType::I64 => 1 << 63,
        other => return Err(Error::Invalid(format!("a join sums integers of 32 or 64 bits, not {other:?}"))),
    };
    require!(
        side == Side::Left || plan.settings.kind.gives_right_values(),
        "a semi or anti join has no values of the right side to sum"
    );
    let split = split_nulls(relation, column)?;
    let (valid, nulls) = match &split {
        Some((valid, nulls)) => (Source::new(valid, [0]), Some(Source::new(nulls, []))),
        None => (Source::new(relation, [column]), None),
    };
    add_up(plan, &carried, Some(&Summed { side, valid, nulls, sign }), on)
}

fn add_up(
    plan: &Plan,
    carried: &[Source; 2],
    summed: Option<&Summed>,
    on: (&Runtime, &Execution),
) -> Result<Outcome<Sum>> {
    let parts = plan.settings.kind.parts();
    let build_side_of = |probe: Option<Side>| match (probe, summed) {
        (Some(probe), _) => probe.other(),
        (None, Some(summed))
            if summed.nulls.is_none() && plan.table.is_none() && plan.chooser.builds_summed(summed.side) =>
        {
            summed.side
        }
        (None, Some(summed)) => summed.side.other(),
        (None, None) => plan.build_side(None),
    };
    plan.execute(on, (build_side_of(parts[0].1), 0), |job: &Job| {
        let (mut valid, mut others) = (Totals::default(), Totals::default());
        for (index, &(kept, probe)) in parts.iter().enumerate() {
            // With `rows` in the place of one side.
            let look_up = |build_side: Side, (side, rows): (Side, &Source), sign: Option<u64>| {
                let source = |of: Side| if of == side { rows } else { &carried[of as usize] };
                let sums_build = sign.is_some() && side == build_side;
                let goal = Goal { kept: vec![kept], destination: None, sign: sign.unwrap_or(0), sums_build };
                let sources = Sides { build: source(build_side), probe: source(build_side.other()) };
                Ok::<_, Error>(
                    plan.look_up(job, (build_side, index == 0), sources, &goal)?.map(|(found, _)| found.totals),
                )
            };
            let build_side = build_side_of(probe);
            let mut count = |rows| {
                look_up(build_side, (build_side.other(), rows), None)?
                    .into_iter()
                    .try_for_each(|totals: Totals| others.add(Totals { sum: 0, ..totals }).map(|sum| others = sum))
            };
            match summed.filter(|summed| kept == Kept::Pairs || probe == Some(summed.side)) {
                None => count(&carried[build_side.other() as usize])?,
                Some(Summed { side, valid: rows, nulls, sign }) => {
                    nulls.iter().try_for_each(count)?;
                    let totals = match look_up(build_side, (*side, rows), Some(*sign))? {
                        None => look_up(side.other(), (*side, rows), Some(*sign))?,
                        totals => totals,
                    };
                    valid = valid.add(totals.unwrap_or_default())?;
                }
            }
        }
        let sum = valid.sum as i128 - i128::from(summed.map_or(0, |summed| summed.sign)) * i128::from(valid.matches);
        Ok(Sum { rows: valid.add(others)?.matches, sum: (valid.matches > 0).then_some(sum) })
    })
}

/// A side's rows move with a value even when the result does not need one, so that timings
/// compare with those of joins that return rows.
fn carried_column<K: Key>(relation: &Relation<K>) -> Option<usize> {
    relation.value_types().iter().position(|value_type| !matches!(value_type, ValueType::I128 | ValueType::Bytes(_)))
}

/// If a column has nulls: the rows with a value, and the keys of the others. Kernels know no nulls.
fn split_nulls<K: Key>(relation: &Relation<K>, column: usize) -> Result<Option<(Relation<K>, Relation<K>)>> {
    if relation.chunks().iter().all(|chunk| chunk.values()[column].validity().is_none()) {
        return Ok(None);
    }
    let value_type = relation.value_types()[column];
    let (mut valid_keys, mut null_keys, mut values) = (Vec::new(), Vec::new(), Vec::<u8>::new());
    for chunk in relation.chunks() {
        let column = &chunk.values()[column];
        let bytes = column.bytes().to_vec()?;
        for (row, (key, value)) in chunk.keys().to_vec()?.into_iter().zip(bytes.chunks(value_type.width())).enumerate()
        {
            if column.is_valid(row) {
                valid_keys.push(key);
                values.extend(value);
            } else {
                null_keys.push(key);
            }
        }
    }
    let aligned = crate::row::with_type!(key W = value_type.width(), {
        crosslane_runtime::memory::Buffer::from(bytemuck::pod_collect_to_vec::<u8, W>(&values)).into_bytes()
    });
    Ok(Some((Chunk::new(valid_keys, [Column::from_bytes(aligned, value_type)])?.into(), null_keys.into())))
}
