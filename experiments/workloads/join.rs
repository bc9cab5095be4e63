//! `operator = "join"`.

use std::path::Path;

use arrow_array::types::{Decimal128Type, DecimalType};
use arrow_schema::DataType;
use crosslane_operators::{Key, Relation, Side};
use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::Execution;
use serde_json::json;

use super::join_call::{Call, Options, Summed, Wanted};
use super::{Operator, Workload};
use crate::config::{Common, Keys, PlacementKeys};
use crate::data::columns::{common_key_type, summable_scale};
use crate::data::{Defaults, Source, find_column, with_integer};
use crate::failure::Result;
use crate::measure::{Bench, Measurement};

pub(super) const OPERATOR: Operator = Operator {
    keys: &[
        "left",
        "right",
        "kind",
        "algorithm",
        "scheme",
        "build",
        "sorted",
        "result",
        "batch_rows",
        "table",
        "spill",
        "result_memory",
    ],
    phases: &["partition", "join", "build", "probe", "survey", "sort", "merge", "write"],
    parse,
};

struct JoinWorkload {
    left: Source,
    right: Source,
    options: Options,
    wanted: Wanted,
    /// Of the table, of what spills, and of the result.
    memories: [Option<PlacementKeys>; 3],
}

fn parse(keys: &Keys, common: &Common, folder: &Path) -> Result<Box<dyn Workload>> {
    let defaults = Defaults::new(1);
    let left = Source::parse(&keys.require_table("left")?, common, folder, defaults)?;
    let defaults = Defaults { seed: 2, domain: Some(left.estimated_rows()), ..defaults };
    let right = Source::parse(&keys.require_table("right")?, common, folder, defaults)?;
    let (options, batch_rows) = (Options::parse(keys)?, keys.positive("batch_rows")?);
    let rows = |are_positions| Wanted::Rows { are_positions, batch_rows };
    let wanted = match keys.table("result") {
        Ok(Some(result)) => Wanted::Totals(Some(parse_sum(&result, &left, &right)?)),
        _ => keys
            .choice("result", &[("count", Wanted::Totals(None)), ("pairs", rows(true)), ("rows", rows(false))])?
            .unwrap_or(Wanted::Totals(None)),
    };
    if matches!(wanted, Wanted::Totals(Some(Summed { side: Side::Right, .. }))) && !options.keeps_pairs() {
        return Err(keys.error("result", "a semi or anti join has no values of the right side to sum"));
    }
    let [table, spill, result] =
        ["table", "spill", "result_memory"].map(|key| PlacementKeys::parse_table(keys, key, common));
    let (memories, none) = ([table?, spill?, result?], Relation::<u32>::from(Vec::new()));
    let join = memories[0].iter().fold(options.join([&none; 2]), |join, _| join.table_memory(Placement::default()));
    join.check().map_err(|error| keys.error("algorithm", error))?;
    Ok(Box::new(JoinWorkload { left, right, options, wanted, memories }))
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
            Ok([self.left.load::<K>(runtime, key_type)?, self.right.load::<K>(runtime, key_type)?])
        })?;
        let [(left, keyless_left), (right, keyless_right)] = &*loaded;
        let inputs = [bench.input("left", left), bench.input("right", right)].concat();

        // Rows without a key match nothing, so they are joined with a side that has no rows.
        let (no_left, no_right) = (left.without_rows(), right.without_rows());
        let keyless = [(Side::Left, [keyless_left, &no_right]), (Side::Right, [&no_left, keyless_right])].into_iter();
        let keyless =
            keyless.filter(|(side, sides)| self.options.copies(*side, 0) > 0 && !sides[*side as usize].is_empty());
        let parts = Vec::from_iter([[left, right]].into_iter().chain(keyless.map(|(_, sides)| sides)));

        let [table, spill, result] =
            self.memories.each_ref().map(|keys| keys.as_ref().map(|keys| keys.resolve(runtime)));
        let execution = spill.into_iter().fold(common.execution.clone(), Execution::spill);
        let call = Call {
            runtime,
            execution,
            options: self.options,
            tuning: common.tuning.clone(),
            memories: [table, result],
        };
        let mut answers = vec![Vec::new(); parts.len()];
        let (rows, mut measurement) = bench.time(&inputs, || {
            let (mut rows, mut report) = (Vec::new(), None);
            for (&sides, answers) in parts.iter().zip(&mut answers) {
                let outcome = call.answer(sides, self.wanted, |_| Ok(()))?;
                answers.push(outcome.value.0);
                rows.push(outcome.value.1);
                report.get_or_insert(outcome.report);
            }
            Ok((rows, report.unwrap_or_default()))
        })?;

        let count: u64 = answers.iter().map(|answers| answers[0].0).sum();
        let sum = answers.iter().filter_map(|answers| answers[0].1).reduce(|a, b| a + b);
        measurement.input_rows = left.len() + right.len() + keyless_left.len() + keyless_right.len();
        measurement.result = match self.wanted {
            Wanted::Totals(Some(Summed { scale, .. })) => {
                json!({ "rows": count, "sum": sum.map(|sum| decimal(sum, scale)) })
            }
            _ => json!({ "rows": count }),
        };
        if let Some(rows) = &rows[0] {
            measurement.note_placement("result", rows.chunks().iter().map(|chunk| chunk.keys().residence()));
        }
        bench.verify(&mut measurement, || {
            let verdicts = parts
                .iter()
                .zip(&answers)
                .zip(&rows)
                .map(|((&sides, answers), rows)| call.check(sides, self.wanted, answers, rows.as_ref()));
            Ok(verdicts.collect::<Result<Vec<_>>>()?.into_iter().collect())
        })?;
        Ok(measurement)
    }
}

pub(super) fn decimal(digits: i128, scale: i8) -> String {
    // Arrow cuts a value to its precision, and an `i128` has up to 39 digits.
    Decimal128Type::format_decimal(digits, 39, scale)
}
