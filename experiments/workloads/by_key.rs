//! `operator = "unique-by-key"`, `"reduce-by-key"` and `"scan-by-key"`.

use std::path::Path;

use crosslane_operators::{Aggregate, Reduce, Relation, Scan, Unique};
use rayon::prelude::*;

use super::aggregate_reference::{Aggregation, Shape};
use super::ordered::{self, Inputs};
use super::{Operator, Workload, moved_rows};
use crate::config::{Common, Keys};
use crate::data::columns::{key_type, summable_scale};
use crate::data::{Number, Ordered, Source, with_number};
use crate::failure::Result;
use crate::measure::{Bench, Measurement};

pub(super) const UNIQUE: Operator = Operator {
    keys: &["input", "result_memory"],
    phases: &["unique"],
    parse: |keys, common, folder| parse(None, keys, common, folder),
};

pub(super) const REDUCE: Operator = Operator {
    keys: &["input", "op", "result_memory"],
    phases: &["reduce"],
    parse: |keys, common, folder| parse(Some(Shape::Reduce), keys, common, folder),
};

pub(super) const SCAN: Operator = Operator {
    keys: &["input", "op", "inclusive", "reverse", "result_memory"],
    phases: &["scan", "carry"],
    parse: |keys, common, folder| {
        let (is_inclusive, is_reversed) =
            (keys.get("inclusive")?.unwrap_or(false), keys.get("reverse")?.unwrap_or(false));
        parse(Some(Shape::Scan { is_inclusive, is_reversed }), keys, common, folder)
    },
};

struct ByKeyWorkload {
    inputs: Inputs,
    /// None keeps each run's first row.
    aggregation: Option<Aggregation>,
}

fn parse(shape: Option<Shape>, keys: &Keys, common: &Common, folder: &Path) -> Result<Box<dyn Workload>> {
    let inputs = Inputs::parse(&["input"], keys, common, folder)?;
    let aggregate =
        |shape| parse_aggregate(keys, &inputs.sources[0].1).map(|aggregate| Aggregation { aggregate, shape });
    Ok(Box::new(ByKeyWorkload { aggregation: shape.map(aggregate).transpose()?, inputs }))
}

fn parse_aggregate(keys: &Keys, input: &Source) -> Result<Aggregate> {
    let names = [("sum", Aggregate::Sum), ("min", Aggregate::Min), ("max", Aggregate::Max)];
    let aggregate = keys.choice("op", &names)?.unwrap_or(Aggregate::Sum);
    if input.fields.len() == 1 {
        return Err(keys.error("input", "it has no value column to aggregate"));
    }
    for (name, stored) in input.fields[1..].iter().map(|field| (field.name(), field.data_type())) {
        if summable_scale(stored).is_none()
            && !stored.is_floating()
            && (aggregate == Aggregate::Sum || key_type(stored).is_none())
        {
            let needed =
                if aggregate == Aggregate::Sum { "a sum needs numbers" } else { "`op` needs numbers or dates" };
            return Err(keys.error("input", format!("`{name}` holds {stored}, and {needed}")));
        }
    }
    Ok(aggregate)
}

impl Workload for ByKeyWorkload {
    fn sources(&self) -> Vec<(&'static str, &Source)> {
        self.inputs.named()
    }

    fn run(&self, bench: &mut Bench) -> Result<Measurement> {
        with_number!(K = &self.inputs.key_type, self.run_with::<K>(bench))
    }
}

impl ByKeyWorkload {
    fn run_with<K: Number>(&self, bench: &mut Bench) -> Result<Measurement> {
        let (runtime, Common { execution, tuning, .. }) = (bench.runtime, bench.common);
        let (inputs, placement) =
            (&self.inputs.load::<K>(bench, Ordered::default())?, self.inputs.result_memory(bench));
        let (input, fields) = (&inputs[0], &self.inputs.sources[0].1.fields[1..]);
        match self.aggregation {
            None => {
                let unique = placement.fold(Unique::new(input), Unique::result_memory).tuning(tuning.clone());
                let timed = self.inputs.time(bench, inputs, || unique.run(runtime, execution))?;
                ordered::finish(bench, timed, inputs, |output| {
                    moved_rows::check(inputs, &heads(input)?, output, 1 + fields.len())
                })
            }
            Some(aggregation @ Aggregation { aggregate, shape: Shape::Reduce }) => {
                let reduce =
                    placement.fold(Reduce::new(input, aggregate), Reduce::result_memory).tuning(tuning.clone());
                let timed = self.inputs.time(bench, inputs, || reduce.run(runtime, execution))?;
                ordered::finish(bench, timed, inputs, |output| {
                    let heads = heads(input)?;
                    Ok(moved_rows::check(inputs, &heads, output, 1)?
                        .and(aggregation.check(input, fields, &heads, output)?))
                })
            }
            Some(aggregation @ Aggregation { aggregate, shape: Shape::Scan { is_inclusive, is_reversed } }) => {
                let scan = Scan::new(input, aggregate).inclusive(is_inclusive).reverse(is_reversed);
                let scan = placement.fold(scan, Scan::result_memory).tuning(tuning.clone());
                let timed = self.inputs.time(bench, inputs, || scan.run(runtime, execution))?;
                ordered::finish(bench, timed, inputs, |output| aggregation.check(input, fields, &heads(input)?, output))
            }
        }
    }
}

/// The first row of each run.
fn heads<K: Number>(input: &Relation<K>) -> Result<Vec<usize>> {
    let keys = input.keys_to_vec()?;
    Ok((0..keys.len()).into_par_iter().filter(|&row| row == 0 || keys[row].is_ne(keys[row - 1])).collect())
}
