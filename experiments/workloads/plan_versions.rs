//! `operator = "plan-versions"`.

use std::path::Path;

use arrow_schema::DataType;
use crosslane_operators::{Key, PlanVersions, Relation, VersionPlan};
use rayon::prelude::*;
use serde_json::json;

use super::{Operator, Workload};
use crate::config::{Common, Keys, PlacementKeys};
use crate::data::{Defaults, Source, columns, with_integer};
use crate::failure::{Failure, Result};
use crate::measure::{Bench, Measurement, Verdict, compare, expect_room};

pub(super) const OPERATOR: Operator =
    Operator { keys: &["input", "records", "result_memory"], phases: &["partition", "plan", "restore"], parse };

struct PlanWorkload {
    input: Source,
    /// By default, as many as the operations need.
    records: Option<u64>,
    result_memory: Option<PlacementKeys>,
}

fn parse(keys: &Keys, common: &Common, folder: &Path) -> Result<Box<dyn Workload>> {
    let defaults = Defaults { write_rate: Some(0.5), ..Defaults::new(1) };
    let input = Source::parse(&keys.require_table("input")?, common, folder, defaults)?;
    if !input
        .fields
        .get(1)
        .is_some_and(|flags| flags.data_type().is_integer() || flags.data_type() == &DataType::Boolean)
    {
        return Err(keys.error("input", "the first of its `values` must be 1 for a write and 0 for a read"));
    }
    let (records, result_memory) =
        (keys.positive("records")?, PlacementKeys::parse_table(keys, "result_memory", common)?);
    Ok(Box::new(PlanWorkload { input, records, result_memory }))
}

impl Workload for PlanWorkload {
    fn sources(&self) -> Vec<(&'static str, &Source)> {
        vec![("input", &self.input)]
    }

    fn run(&self, bench: &mut Bench) -> Result<Measurement> {
        with_integer!(K = &self.input.key_type, self.run_with::<K>(bench))
    }
}

impl PlanWorkload {
    fn run_with<K: Key>(&self, bench: &mut Bench) -> Result<Measurement> {
        let (runtime, common, source) = (bench.runtime, bench.common, &self.input);
        let loaded = bench.load_shared(format!("operations {}", source.identity), || {
            Source::check_room(runtime, &[source], &source.key_type)?;
            let (input, keyless) = source.load::<K>(runtime, &source.key_type)?;
            if !keyless.is_empty() {
                return Err(Failure::BadInput(format!(
                    "`{}` has nulls, which name no record",
                    source.fields[0].name()
                )));
            }
            let highest = input.keys_to_vec()?.into_par_iter().max().map_or(0, Into::into);
            Ok((input, u64::try_from(highest + 1).unwrap_or(u64::MAX)))
        })?;
        let (input, records) = (&loaded.0, self.records.unwrap_or(loaded.1));
        let placement = self.result_memory.iter().map(|keys| keys.resolve(runtime));
        let planner = placement
            .fold(PlanVersions::new(input, records), PlanVersions::result_memory)
            .tuning(common.tuning.clone());
        let views = bench.input("input", input);
        let (plans, mut measurement) = bench.time(&views, || {
            Ok(planner.run(runtime, &common.execution).map(|outcome| (outcome.value, outcome.report))?)
        })?;

        measurement.input_rows = input.len();
        measurement.result = json!({ "rows": plans[0].versions.len(), "slots": plans[0].slots });
        measurement.note_placement("result", [plans[0].versions.residence()].into_iter());
        bench.verify(&mut measurement, || {
            expect_room(runtime, 64 * input.len())?;
            let writes: Vec<bool> = with_integer!(F = &columns::value_type(source.fields[1].data_type()), {
                input.values_to_vec::<F>(0)?.into_iter().map(|flag| flag == 1).collect()
            });
            check(input, &writes, &plans[0])
        })?;
        Ok(measurement)
    }
}

fn check<K: Key>(input: &Relation<K>, writes: &[bool], plan: &VersionPlan) -> Result<Verdict> {
    let (found, mut slots) = (plan.versions.to_vec()?, 0..);
    let mut sorted: Vec<(K, usize)> = input.keys_to_vec()?.into_iter().zip(0..).collect();
    sorted.par_sort_unstable();
    for operations in sorted.chunk_by(|a, b| a.0 == b.0) {
        let (last_write, mut latest) = (operations.iter().rfind(|(_, row)| writes[*row]).map(|last| last.1), -1);
        for &(_, row) in operations {
            let source = latest;
            if writes[row] {
                latest = if Some(row) == last_write { -2 } else { slots.next().unwrap_or(i32::MAX) };
            }
            if let Err(difference) = compare((found[row].source.into(), found[row].version.into()), (source, latest)) {
                return Ok(Err(format!("for the source and version of operation {row}, {difference}")));
            }
        }
    }
    Ok(compare(plan.slots, slots.start as u64))
}
