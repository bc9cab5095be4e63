//! `operator = "unique-by-key"`, `"reduce-by-key"` and `"scan-by-key"`.

use crosslane_operators::{Aggregate, Reduce, Relation, Scan, Unique, Value};
use rayon::prelude::*;

use super::aggregate_reference::{Aggregation, Shape};
use super::totals::Totals;
use super::{Operator, Workload, moved_rows, moving};
use crate::config::{Common, Keys};
use crate::data::{Digits, Inputs, Number, Table, types, with_number};
use crate::failure::Result;
use crate::measure::Bench;

pub(super) const UNIQUE: Operator =
    Operator::new("unique-by-key", &["input", "result_memory"], |keys, common| parse(None, keys, common))
        .phases(&["unique"]);

pub(super) const REDUCE: Operator =
    Operator::new("reduce-by-key", &["input", "op", "result_memory"], |keys, common| {
        parse(Some(Shape::Reduce), keys, common)
    })
    .phases(&["reduce"]);

pub(super) const SCAN: Operator =
    Operator::new("scan-by-key", &["input", "op", "inclusive", "reverse", "result_memory"], parse_scan)
        .phases(&["scan", "carry"]);

struct ByKeyWorkload {
    inputs: Inputs,
    /// None keeps each run's first row.
    aggregation: Option<Aggregation>,
}

fn parse_scan(keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let (is_inclusive, is_reversed) = (keys.get("inclusive")?.unwrap_or(false), keys.get("reverse")?.unwrap_or(false));
    parse(Some(Shape::Scan { is_inclusive, is_reversed }), keys, common)
}

fn parse(shape: Option<Shape>, keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let mut inputs = Inputs::single(keys, common)?;
    let aggregate = |shape| parse_aggregate(keys, &mut inputs).map(|aggregate| Aggregation { aggregate, shape });
    Ok(Box::new(ByKeyWorkload { aggregation: shape.map(aggregate).transpose()?, inputs }))
}

fn parse_aggregate(keys: &Keys, inputs: &mut Inputs) -> Result<Aggregate> {
    let names = [
        ("sum", Aggregate::WideSum),
        ("min", Aggregate::Min),
        ("max", Aggregate::Max),
        ("checked-sum", Aggregate::Sum),
        ("wrapping-sum", Aggregate::WrappingSum),
    ];
    let aggregate = keys.choice("op", &names)?.unwrap_or(Aggregate::WideSum);
    if inputs.values(0).is_empty() {
        return Err(keys.error("input", "it has no value column to aggregate"));
    }
    for column in inputs.values(0) {
        let moved = types::number_type(column.data_type());
        let is_summable = types::summable_scale(column.data_type()).is_some() || types::is_float(column.data_type());
        match aggregate {
            Aggregate::WideSum | Aggregate::Sum | Aggregate::WrappingSum if !is_summable => {
                return Err(keys.error("input", format!("{column}, and a sum needs numbers")));
            }
            _ if moved.is_none() => {
                return Err(keys.error("input", format!("{column}, and `op` needs numbers, dates or times")));
            }
            _ => {}
        }
    }
    (0..inputs.values(0).len()).for_each(|column| inputs.aggregate(0, column, Digits::UpTo128Bits));
    Ok(aggregate)
}

impl Workload for ByKeyWorkload {
    fn inputs(&self) -> Option<&Inputs> {
        Some(&self.inputs)
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        with_number!(K = self.inputs.number_type(), self.run_with::<K>(bench))
    }
}

impl ByKeyWorkload {
    fn run_with<K: Number>(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, Common { execution, tuning, .. }) = (bench.runtime, bench.common);
        let (loaded, placement) = (bench.load::<K>(&self.inputs)?, self.inputs.result_memory(runtime));
        if self.inputs.files().next().is_some() && self.aggregation.is_none_or(|it| it.shape == Shape::Reduce) {
            bench.measurement.warnings.extend(returning_keys(&loaded.relations()[0])?);
        }
        let placement = || placement.iter().cloned();
        let unique = |inputs: &[Relation<K>]| {
            placement()
                .fold(Unique::new(&inputs[0]), Unique::result_memory)
                .tuning(tuning.clone())
                .run(runtime, execution)
        };
        let check_unique = |inputs: &[Relation<K>], output: &Relation<K>| {
            moved_rows::check(inputs, &heads(&inputs[0])?, output, 1 + inputs[0].value_types().len())
        };
        let Some(aggregation @ Aggregation { aggregate, shape }) = self.aggregation else {
            return moving::measure(bench, &loaded, &unique, &check_unique);
        };
        let (input, totals) = (&loaded.relations()[0], Totals { aggregation, columns: self.inputs.values(0) });
        match shape {
            Shape::Reduce => {
                let reduce = placement().fold(Reduce::new(input, aggregate), Reduce::result_memory);
                let reduce = reduce.tuning(tuning.clone());
                let output = moving::time(bench, &loaded, &|_| reduce.run(runtime, execution), &|inputs, output| {
                    let heads = heads(input)?;
                    Ok(moved_rows::check(inputs, &heads, output, 1)?.and(aggregation.check(input, &heads, output)?))
                });
                self.write(bench, (&totals, input, output), |bench| {
                    bench.picked(&loaded, |bench, numbered| moving::once(bench, numbered, &unique, &check_unique))
                })
            }
            Shape::Scan { is_inclusive, is_reversed } => {
                let scan = Scan::new(input, aggregate).inclusive(is_inclusive).reverse(is_reversed);
                let scan = placement().fold(scan, Scan::result_memory).tuning(tuning.clone());
                let output = moving::time(bench, &loaded, &|_| scan.run(runtime, execution), &|_, output| {
                    aggregation.check(input, &heads(input)?, output)
                });
                self.write(bench, (&totals, input, output), |_| Ok(loaded.all_rows()))
            }
        }
    }

    /// Writes the keys of some rows, with the operator's totals in place of their values.
    fn write<K: Number, Out: Value>(
        &self,
        bench: &mut Bench,
        (totals, input, output): (&Totals, &Relation<K>, Result<Relation<Out>>),
        rows: impl FnOnce(&mut Bench) -> Result<Table>,
    ) -> Result<()> {
        let output = output.map_err(|failure| totals.named(failure))?;
        totals.check_range(&output)?;
        bench.write(|bench| {
            let columns = totals.columns.iter().zip(totals.arrays(input, &heads(input)?, output)?);
            let keys = rows(bench)?.truncated(self.inputs.key_columns());
            Ok(columns.fold(keys, |table, (column, totals)| table.with(column.name(), totals)))
        })
    }
}

/// The first row of each run.
fn heads<K: Number>(input: &Relation<K>) -> Result<Vec<usize>> {
    let keys = input.keys_to_vec()?;
    Ok((0..keys.len()).into_par_iter().filter(|&row| row == 0 || keys[row].is_ne(keys[row - 1])).collect())
}

/// A warning for an input whose keys come back in later runs, and so have several rows each in the result.
fn returning_keys<K: Number>(input: &Relation<K>) -> Result<Option<String>> {
    let mut keys = Vec::from_iter(input.keys_to_vec()?.into_iter().map(K::rank));
    keys.dedup();
    let runs = keys.len();
    keys.par_sort_unstable();
    keys.dedup();
    let remedy = "for one row a key, a `GROUP BY` under `operator = \"sql\"` may be what is wanted";
    Ok((keys.len() < runs)
        .then(|| format!("the input's {} keys come in {runs} runs, and each run gives a row; {remedy}", keys.len())))
}
