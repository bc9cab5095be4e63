//! `operator = "join"`.

use std::path::Path;

use arrow_array::types::{Decimal128Type, DecimalType};
use arrow_schema::DataType;
use crosslane_operators::{Join, JoinAlgorithm, Key, Side};
use serde_json::json;

use super::{Operator, Workload, join_reference};
use crate::config::{Common, Keys};
use crate::data::columns::{common_key_type, summable_scale};
use crate::data::{Defaults, Source, find_column, with_integer};
use crate::failure::Result;
use crate::measure::{Bench, Measurement};

pub(super) const OPERATOR: Operator = Operator {
    keys: &["left", "right", "kind", "algorithm", "result"],
    phases: &["partition", "join", "build", "probe"],
    parse,
};

struct JoinWorkload {
    left: Source,
    right: Source,
    algorithm: JoinAlgorithm,
    summed: Option<Summed>,
}

#[derive(Clone, Copy)]
pub(super) struct Summed {
    pub(super) side: Side,
    pub(super) column: usize,
    scale: i8,
}

fn parse(keys: &Keys, common: &Common, folder: &Path) -> Result<Box<dyn Workload>> {
    keys.choice("kind", &[("inner", ())])?;
    let algorithms = [("auto", JoinAlgorithm::Auto), ("radix", JoinAlgorithm::Radix), ("hash", JoinAlgorithm::Hash)];
    let algorithm = keys.choice("algorithm", &algorithms)?.unwrap_or_default();
    let left = Source::parse(
        &keys.require_table("left")?,
        common,
        folder,
        Defaults { seed: 1, domain: None, takes_floats: false },
    )?;
    let defaults = Defaults { seed: 2, domain: Some(left.estimated_rows()), takes_floats: false };
    let right = Source::parse(&keys.require_table("right")?, common, folder, defaults)?;
    let summed = match keys.table("result") {
        Ok(Some(result)) => Some(parse_sum(&result, &left, &right)?),
        _ => keys.choice("result", &[("count", ())]).map(|_| None)?,
    };
    Ok(Box::new(JoinWorkload { left, right, algorithm, summed }))
}

fn parse_sum(keys: &Keys, left: &Source, right: &Source) -> Result<Summed> {
    keys.allow(&[&["sum"]], &[])?;
    let sides = [("left", Side::Left, left), ("right", Side::Right, right)];
    let columns: Vec<_> = (sides.into_iter())
        .flat_map(|(prefix, side, source)| {
            source.fields[1..]
                .iter()
                .enumerate()
                .map(move |(column, field)| (format!("{prefix}.{}", field.name().trim()), side, column, field))
        })
        .collect();
    let names: Vec<_> = columns.iter().map(|column| column.0.as_str()).collect();
    let found = find_column(&keys.require::<String>("sum")?, &names);
    let (name, side, column, field) =
        &columns[found.map_err(|error| keys.error("sum", format!("among the sources' `values`, {error}")))?];
    let scale = summable_scale(field.data_type()).ok_or_else(|| {
        keys.error("sum", format!("`{name}` holds {}, and a sum needs integers or decimals", field.data_type()))
    })?;
    Ok(Summed { side: *side, column: *column, scale })
}

impl Workload for JoinWorkload {
    fn sources(&self) -> Vec<(&'static str, &Source)> {
        vec![("left", &self.left), ("right", &self.right)]
    }

    fn run(&self, bench: &mut Bench) -> Result<Measurement> {
        let key_type = common_key_type(&self.left.key_type, &self.right.key_type);
        with_integer!(K = &key_type, self.run_with::<K>(bench, &key_type))
    }
}

impl JoinWorkload {
    fn run_with<K: Key>(&self, bench: &mut Bench, key_type: &DataType) -> Result<Measurement> {
        let (runtime, common) = (bench.runtime, bench.common);
        let loaded = bench.load_shared(format!("{} {}", self.left.identity, self.right.identity), || {
            Source::check_room(runtime, &[&self.left, &self.right], key_type)?;
            Ok((self.left.load::<K>(runtime, key_type)?, self.right.load::<K>(runtime, key_type)?))
        })?;
        let ((left, left_nulls), (right, right_nulls)) = &*loaded;
        let inputs = [bench.input("left", left), bench.input("right", right)].concat();

        let join = Join::new(left, right).algorithm(self.algorithm).tuning(common.tuning.clone());
        let mut answers = Vec::new();
        let ((), mut measurement) = bench.time(&inputs, || {
            let (answer, report) = match self.summed {
                None => join.count(runtime, &common.execution).map(|count| ((count.value, None), count.report)),
                Some(Summed { side, column, .. }) => join
                    .sum(side, column, runtime, &common.execution)
                    .map(|sum| ((sum.value.rows, sum.value.sum), sum.report)),
            }?;
            answers.push(answer);
            Ok(((), report))
        })?;

        let (rows, sum) = answers[0];
        measurement.input_rows = left.len() + right.len() + left_nulls + right_nulls;
        measurement.result = match self.summed {
            None => json!({ "rows": rows }),
            Some(Summed { scale, .. }) => json!({ "rows": rows, "sum": sum.map(|sum| decimal(sum, scale)) }),
        };
        bench.verify(&mut measurement, || {
            join_reference::check(runtime, common, (left, right), self.algorithm, self.summed, &answers)
        })?;
        Ok(measurement)
    }
}

pub(super) fn decimal(digits: i128, scale: i8) -> String {
    // Arrow cuts a value to its precision, and an `i128` has up to 39 digits.
    Decimal128Type::format_decimal(digits, 39, scale)
}
