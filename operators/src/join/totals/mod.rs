//! The count of a join's rows and a sum over them, for which no pair is listed.
//!
//! Usually a probe row just carries the number of its matches into the sink. A large inner join has a shortcut: Project
//! Triton's radix join, whose tables count the copies of each key. No row needs to be found again there, so they fit the
//! nearest cache, and for keys of 32 bits they are [`bitmaps`].

mod bitmaps;
mod co_partitions;
mod cpu;
mod gpu;
mod phase;
mod plan;
mod refine;
mod sides;
mod sums;
mod table;

use std::sync::Arc;

use crosslane_runtime::{Error, Result};

pub(super) use self::plan::smallest_budget;
use self::sides::Sides;
use self::sums::Totals;
use super::keys::{self, KeyColumn, Packing};
use super::probe::Wanted;
use super::{Built, EquiJoin, JoinScheme, Side, Used, choose};
use crate::expression::{Class, Expression, Register, Value};
use crate::group::{Aggregate, group};
use crate::pipeline::{Context, Flow, Kept, Stored};
use crate::table::{Bounds, Field, Type};

type Shapes = Sides<crate::row::Shape>;

/// SQL's `COUNT(*)` and `SUM(column)` over a join. Both are exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sum {
    /// The rows of the join.
    pub rows: u64,
    /// The sum of the values that are not null, if there are any.
    pub sum: Option<i128>,
}

/// A column of whole numbers of up to 64 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Summed {
    pub(crate) side: Side,
    pub(crate) column: usize,
}

impl Summed {
    /// Its place among the columns of both sides.
    fn among(self, [left, _]: &[Flow; 2]) -> usize {
        self.column + if self.side == Side::Left { 0 } else { left.fields.len() }
    }
}

impl EquiJoin {
    /// It must have no condition. The shortcut moves the `ballast` column of each side that is not summed.
    pub(crate) fn total(
        &self,
        context: &Context,
        sides: &[Flow; 2],
        summed: Option<Summed>,
        ballast: [Option<usize>; 2],
    ) -> Result<Sum> {
        match self.total_in_partitions(context, sides, summed, ballast)? {
            Some(sum) => Ok(sum),
            None => self.total_by_probe(context, sides, summed, None),
        }
    }

    pub(crate) fn used_to_sum(&self, side: Side, fields: &[Field], summed: Option<Summed>) -> Used {
        self.used(side, fields, (0..fields.len()).map(|column| summed == Some(Summed { side, column })).collect())
    }

    /// The build side may be built already.
    pub(super) fn total_by_probe(
        &self,
        context: &Context,
        sides: &[Flow; 2],
        summed: Option<Summed>,
        built: Option<&Built>,
    ) -> Result<Sum> {
        let used = &Side::BOTH.map(|side| self.used_to_sum(side, &sides[side as usize].fields, summed));
        let (build, probe) = (self.build as usize, self.build.other() as usize);
        let own = built.is_none().then(|| self.build(context, sides[build].clone(), &used[build])).transpose()?;
        let built = built.or(own.as_ref()).expect("one of them is there");
        // Only a probe row can stand for all of its pairs.
        if summed.is_some_and(|summed| summed.side == self.build) && self.kind.has_pairs() && built.may_repeat_keys() {
            drop(own);
            let mut turned = Self { build: self.build.other(), is_selective: false, ..self.clone() };
            turned.method.scheme = Some(self.method.scheme).filter(|&it| it != JoinScheme::Perfect).unwrap_or_default();
            return turned.total_by_probe(context, sides, summed, None);
        }

        let (column, mut all) = (summed.map(|summed| summed.among(sides)), Sum { rows: 0, sum: None });
        let add = &mut |context: &Context, flow, weight| {
            let own = add_up(context, flow, weight, column)?;
            let rows = Totals { matches: all.rows, sum: 0 }.add(Totals { matches: own.rows, sum: 0 })?.matches;
            all = Sum { rows, sum: all.sum.into_iter().chain(own.sum).reduce(|a, b| a + b) };
            Ok(())
        };
        self.probe_in_parts(
            context,
            sides[probe].clone(),
            built,
            Wanted { used, takes_weights: true, portion: None },
            add,
        )?;
        Ok(all)
    }

    /// The shortcut, if it applies.
    fn total_in_partitions(
        &self,
        context: &Context,
        sides: &[Flow; 2],
        summed: Option<Summed>,
        mut moved: [Option<usize>; 2],
    ) -> Result<Option<Sum>> {
        let (mut flows, build) = (sides.clone(), summed.map_or(self.build, |summed| summed.side.other()));
        let mut bind = |side: Side| {
            let flow = &mut flows[side as usize];
            let mut keys = keys::bind(flow, self.keys_of(side))?;
            keys::drop_nulls(flow, &mut keys);
            Ok::<_, Error>((KeyColumn::all(flow, &keys), keys))
        };
        let [(of_left, left_keys), (of_right, right_keys)] = [bind(Side::Left)?, bind(Side::Right)?];
        let range = Packing::new(if self.build == Side::Left { &of_left } else { &of_right }.clone(), self, 0).range;
        let packing =
            Packing::new(of_left.into_iter().zip(of_right).map(|(left, right)| left.and(right)).collect(), self, 0);
        let is_dense = range.is_some_and(|range| choose::is_dense(range, self.profile(self.build).rows));
        let is_on_gpu = sides.iter().all(|side| side.table.is_on_gpus());
        let value = summed.map(|Summed { side, column }| &sides[side as usize].columns[column]);
        let is_plain = value.is_none_or(|value| value.valid.is(Register::ONE) && value.dictionary.is_none());
        let is_allowed = packing.range.is_some() && is_plain && self.method.build.is_none_or(|side| side == build);
        if !is_allowed || !self.counts_in_partitions(is_on_gpu, is_dense) {
            return Ok(None);
        }

        let context = &context.for_pipeline_of(super::phase::PARTITION);
        summed.inspect(|summed| moved[summed.side as usize] = Some(summed.column));
        let store = |side: Side, keys: &[Value]| {
            let mut flow = flows[side as usize].clone().keeping_order(false);
            let value = moved[side as usize].map(|column| flow.columns[column].clone());
            value.iter().for_each(|value| flow.program.insist(value.fault));
            let value = value.map(|value| flow.program.in_class(value.data, Class::Narrow));
            let words = &Vec::from_iter([packing.pack(&mut flow.program, keys).word].into_iter().chain(value));
            Stored::new(context, flow, Kept { words, ..Kept::default() })
        };
        let both = [store(Side::Left, &left_keys)?, store(Side::Right, &right_keys)?];
        context.needs_rows()?;
        let stored = Sides { build: &both[build as usize], probe: &both[build.other() as usize] };
        if stored.into_iter().any(|side| side.rows() == 0) {
            return Ok(Some(Sum { rows: 0, sum: None }));
        }
        for (name, value) in [("algorithm", "radix"), ("scheme", "linear"), ("build", build.name())] {
            context.job.note(name, value);
        }
        // With its sign flipped, a number is its distance from the least of its width.
        let is_signed = stored.probe.word_bounds.get(1).is_some_and(|bounds| bounds.min < 0);
        let sign = if is_signed { 1 << (8 * stored.probe.widths()[1] - 1) } else { 0 };
        let totals =
            plan::count(context, stored.map(|side| side.source(0)).as_ref(), sign, self.profile(build).has_repeats)?;
        let Some(Totals { matches, sum }) = totals else {
            drop(both);
            return self.total_by_copies(context, sides, summed, build).map(Some);
        };
        let signed = (sum as i128).wrapping_sub(i128::from(sign) * i128::from(matches));
        Ok(Some(Sum { rows: matches, sum: summed.filter(|_| matches > 0).map(|_| signed) }))
    }

    /// For an inner join in which a key floods both sides. The build side is grouped first, so that its table is no larger
    /// than its distinct keys call for.
    fn total_by_copies(
        &self,
        context: &Context,
        sides: &[Flow; 2],
        summed: Option<Summed>,
        build: Side,
    ) -> Result<Sum> {
        let (mut join, mut sides) = (Self { build, ..self.clone() }, sides.clone());
        let of_groups = |(at, pair): (usize, &mut [Expression; 2])| {
            ("key".into(), std::mem::replace(&mut pair[build as usize], Expression::column_at(at, "key")))
        };
        let keys = Vec::from_iter(join.keys.iter_mut().enumerate().map(of_groups));
        let copies = [("copies".into(), Aggregate::count_rows())];
        sides[build as usize] = group(context, sides[build as usize].clone(), &keys, &copies)?;
        let weighing = Summed { side: build, column: keys.len() };
        let used = &Side::BOTH.map(|side| {
            join.used_to_sum(side, &sides[side as usize].fields, if side == build { Some(weighing) } else { summed })
        });
        let built = join.build(context, sides[build as usize].clone(), &used[build as usize])?;
        let pairs = join.probe(context, sides[build.other() as usize].clone(), &built, used, None)?;
        let weight = pairs.columns[weighing.among(&sides)].data;
        add_up(context, pairs, weight, summed.map(|summed| summed.among(&sides)))
    }
}

/// Counts the rows of a flow by their weights, and sums one of its columns.
pub(super) fn add_up(context: &Context, mut flow: Flow, weight: Register, column: Option<usize>) -> Result<Sum> {
    let (exact, mut values) = (Type::decimal(38, 0), vec![("rows".into(), Value::new(Type::decimal(38, 0), weight))]);
    if let Some(value) = column.map(|column| flow.columns[column].decoded(&mut flow.program)) {
        values.push(("sum".into(), value.with(exact, flow.program.checked_multiply(value.data, weight).result)));
    }
    let sum =
        |(at, (name, _)): (usize, &(Arc<str>, _))| (name.clone(), Aggregate::sum(Expression::column_at(at, name)));
    let aggregates = Vec::from_iter(values.iter().enumerate().map(sum));
    let totals = group(context, flow.with_columns(values), &[], &aggregates)?.materialize(context)?;
    let rows = totals.to_vec::<i128>("rows")?[0].unwrap_or(0).min(Bounds::U64.max) as u64;
    Ok(Sum { rows, sum: if column.is_some() { totals.to_vec("sum")?[0] } else { None } })
}

#[cfg(test)]
pub(super) fn instances(hardware: crate::kernel::Hardware, tuning: &crate::Tuning) -> Vec<crate::kernel::Instance> {
    gpu::instances(hardware, tuning).into_iter().chain(bitmaps::gpu::instances(hardware, tuning)).collect()
}

#[cfg(test)]
mod tests {
    use crosslane_runtime::memory::Placement;
    use crosslane_runtime::schedule::Devices;

    use super::*;
    use crate::partition::radix::Radix;
    use crate::source::Source;
    use crate::{Relation, Tuning};

    /// No caller can aim keys at a partition, since none knows the seed.
    fn keys_that_overfill_their_tables_are_counted_in_rounds(devices: Devices) {
        const SEED: u64 = 0x1234_5678_9abc_def1;
        let memory = if devices == Devices::Gpu { Placement::device(0) } else { Placement::pageable() };
        for (bits, distinct, copies) in [(6, 20_000, 1), (12, 6000, 9)] {
            let radix = Radix::spreading(SEED, 32, bits);
            let crowded = Vec::from_iter((0u32..).filter(|&key| radix.digit(key) == 5).take(distinct));
            let totals = crate::join::with_seed(SEED, devices, &Tuning::default().radix_bits([bits]), |context| {
                let side = |keys: Vec<u32>| Relation::from(keys).copy_to(context.job.runtime(), &memory);
                let sides = Sides {
                    build: side(crowded.repeat(copies))?,
                    probe: side([&crowded[1000..], &crowded[2000..]].concat())?,
                };
                plan::count(context, sides.as_ref().map(|side| Source::new(side, [])).as_ref(), 0, false)
            });
            assert_eq!(totals.unwrap().matches as usize, copies * (2 * distinct - 3000));
        }
    }

    #[test]
    fn on_cpus() {
        keys_that_overfill_their_tables_are_counted_in_rounds(Devices::Cpu);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn on_a_gpu() {
        keys_that_overfill_their_tables_are_counted_in_rounds(Devices::Gpu);
    }
}
