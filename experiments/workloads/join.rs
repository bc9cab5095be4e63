//! `operator = "join"`.

use arrow_array::types::{Decimal128Type, DecimalType};
use crosslane_operators::{Key, Relation, Side};
use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Execution, Outcome};

use super::join_call::{Call, Options, Summed, Wanted};
use super::{Operator, Workload};
use crate::config::{Common, Keys, PlacementKeys};
use crate::data::types::summable_scale;
use crate::data::{Digits, Inputs, Loaded, with_integer};
use crate::failure::Result;
use crate::measure::Bench;

const KEYS: &[&str] = &[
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
];

pub(super) const OPERATOR: Operator = Operator::new("join", KEYS, parse).phases(&[
    "partition",
    "join",
    "build",
    "probe",
    "survey",
    "sort",
    "merge",
    "write",
]);

const WHOLE_ROWS: Wanted = Wanted::Rows { are_positions: false, batch_rows: None };

struct JoinWorkload {
    inputs: Inputs,
    options: Options,
    wanted: Wanted,
    /// Of the table, and of what spills.
    memories: [Option<PlacementKeys>; 2],
}

fn parse(keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let mut inputs = Inputs::joined(keys, common)?;
    let (options, batch_rows) = (Options::parse(keys)?, keys.positive("batch_rows")?);
    let rows = |are_positions| Wanted::Rows { are_positions, batch_rows };
    let wanted = match keys.table("result") {
        Ok(Some(result)) => Wanted::Totals(Some(parse_sum(&result, &mut inputs)?)),
        _ => keys
            .choice("result", &[("count", Wanted::Totals(None)), ("pairs", rows(true)), ("rows", rows(false))])?
            .unwrap_or(if common.output.is_some() { rows(false) } else { Wanted::Totals(None) }),
    };
    if matches!(wanted, Wanted::Totals(Some(Summed { side: Side::Right, .. }))) && !options.keeps_pairs() {
        return Err(keys.error("result", "a semi or anti join has no values of the right side to sum"));
    }
    let [table, spill] = ["table", "spill"].map(|key| PlacementKeys::parse_table(keys, key, common));
    let (memories, none) = ([table?, spill?], Relation::<u32>::from(Vec::new()));
    let join = memories[0].iter().fold(options.join([&none; 2]), |join, _| join.table_memory(Placement::default()));
    join.check().map_err(|error| keys.error("algorithm", error))?;
    Ok(Box::new(JoinWorkload { inputs, options, wanted, memories }))
}

fn parse_sum(keys: &Keys, inputs: &mut Inputs) -> Result<Summed> {
    keys.allow(&[&["sum"]], &[])?;
    let columns = Vec::from_iter(inputs.names().zip([Side::Left, Side::Right]).flat_map(|(prefix, side)| {
        let values = inputs.values(side as usize).iter().enumerate();
        values.map(move |(column, attribute)| (format!("{prefix}.{}", attribute.name()), side, column))
    }));
    let found = crosslane_sql::names::Names::from_iter(columns.iter().map(|column| column.0.as_str()))
        .find(&keys.require::<String>("sum")?);
    let (_, side, column) =
        columns[found.map_err(|error| keys.error("sum", format!("among the sources' `values`, {error}")))?];
    inputs.aggregate(side as usize, column, Digits::UpTo64Bits);
    let summed = &inputs.values(side as usize)[column];
    let scale = summable_scale(summed.data_type());
    let scale = scale.ok_or_else(|| keys.error("sum", format!("{summed}, and a sum needs integers or decimals")))?;
    Ok(Summed { side, column, scale })
}

impl Workload for JoinWorkload {
    fn inputs(&self) -> Option<&Inputs> {
        Some(&self.inputs)
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        with_integer!(K = self.inputs.number_type(), self.run_with::<K>(bench))
    }
}

impl JoinWorkload {
    fn run_with<K: Key>(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, common, loaded) = (bench.runtime, bench.common, bench.load::<K>(&self.inputs)?);
        let [table, spill] = self.memories.each_ref().map(|keys| keys.as_ref().map(|keys| keys.resolve(runtime)));
        let call = Call {
            runtime,
            execution: spill.into_iter().fold(common.execution.clone(), Execution::spill),
            options: self.options,
            tuning: common.tuning.clone(),
            memories: [table, self.inputs.result_memory(runtime)],
        };
        self.with_parts(&loaded, |parts| self.measure(bench, &call, &loaded, parts))?;
        bench.write_rows(&loaded, |bench, numbered| {
            let rows_of = |&sides: &[&Relation<K>; 2]| {
                let (answer, rows) = call.answer(sides, WHOLE_ROWS, |_| Ok(()))?.value;
                bench.verify(|| call.check(sides, WHOLE_ROWS, &[answer], rows.as_ref()))?;
                Ok(rows.expect("whole rows were asked for"))
            };
            self.with_parts(numbered, |parts| parts.iter().map(rows_of).collect())
        })
    }

    /// Rows without a key match nothing, so they are joined apart, with a side that has no rows.
    fn with_parts<K: Key, R>(&self, loaded: &Loaded<K>, work: impl FnOnce(&[[&Relation<K>; 2]]) -> R) -> R {
        let ([left, right], keyless) = ([0, 1].map(|side| &loaded.relations()[side]), loaded.keyless());
        let (no_left, no_right) = (left.without_rows(), right.without_rows());
        let apart = [(Side::Left, [&keyless[0], &no_right]), (Side::Right, [&no_left, &keyless[1]])].into_iter();
        let apart = apart.filter(|&(side, _)| self.options.copies(side, 0) > 0 && !keyless[side as usize].is_empty());
        work(&Vec::from_iter([[left, right]].into_iter().chain(apart.map(|(_, sides)| sides))))
    }

    fn measure<K: Key>(
        &self,
        bench: &mut Bench,
        call: &Call,
        loaded: &Loaded<K>,
        parts: &[[&Relation<K>; 2]],
    ) -> Result<()> {
        let mut answers = vec![Vec::new(); parts.len()];
        let rows = bench.time(&loaded.views(), || {
            let (mut rows, mut report) = (Vec::new(), None);
            for (&sides, answers) in parts.iter().zip(&mut answers) {
                let outcome = call.answer(sides, self.wanted, |_| Ok(()))?;
                answers.push(outcome.value.0);
                rows.push(outcome.value.1);
                report.get_or_insert(outcome.report);
            }
            Ok(Outcome::new(rows, report.unwrap_or_default()))
        })?;

        bench.record("rows", answers.iter().map(|answers| answers[0].0).sum::<u64>());
        if let Wanted::Totals(Some(Summed { scale, .. })) = self.wanted {
            let sum = answers.iter().filter_map(|answers| answers[0].1).reduce(|a, b| a + b);
            bench.record("sum", sum.map(|sum| decimal(sum, scale)));
        }
        rows[0].iter().for_each(|rows| bench.note_relation("result", rows));
        let mut checks = parts.iter().zip(&answers).zip(&rows);
        checks.try_for_each(|((&sides, answers), rows)| {
            bench.verify(|| call.check(sides, self.wanted, answers, rows.as_ref()))
        })
    }
}

pub(super) fn decimal(digits: i128, scale: i8) -> String {
    // Arrow cuts a value to its precision, and an `i128` has up to 39 digits.
    Decimal128Type::format_decimal(digits, 39, scale)
}
