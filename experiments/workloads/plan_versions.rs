//! `operator = "plan-versions"`.

use std::sync::Arc;

use arrow_array::Int32Array;
use arrow_schema::DataType;
use crosslane_operators::{Key, PlanVersions, Relation, VersionPlan};
use rayon::prelude::*;

use super::{Operator, Workload};
use crate::config::{Common, Keys};
use crate::data::{Inputs, Role, with_integer};
use crate::failure::Result;
use crate::measure::{Bench, Verdict, compare, expect_room};

pub(super) const OPERATOR: Operator = Operator::new("plan-versions", &["input", "records", "result_memory"], parse)
    .phases(&["partition", "plan", "restore"]);

struct PlanWorkload {
    inputs: Inputs,
    /// By default, as many as the operations need.
    records: Option<u64>,
}

fn parse(keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let inputs = Inputs::parse(&["input"], Role::Operations, keys, common)?;
    let is_flag = |stored: &DataType| stored.is_integer() || matches!(stored, DataType::Boolean | DataType::Null);
    if !inputs.values(0).first().is_some_and(|flags| is_flag(flags.data_type())) {
        return Err(keys.error("input", "the first of its `values` must be 1 for a write and 0 for a read"));
    }
    Ok(Box::new(PlanWorkload { inputs, records: keys.positive("records")? }))
}

impl Workload for PlanWorkload {
    fn inputs(&self) -> Option<&Inputs> {
        Some(&self.inputs)
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        with_integer!(K = self.inputs.number_type(), self.run_with::<K>(bench))
    }
}

impl PlanWorkload {
    fn run_with<K: Key>(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, common, loaded) = (bench.runtime, bench.common, bench.load::<K>(&self.inputs)?);
        let input = &loaded.relations()[0];
        let records = match self.records {
            Some(records) => records,
            None => {
                (input.keys_to_vec()?.into_par_iter().max().map_or(0, Into::into) + 1).clamp(0, u64::MAX.into()) as u64
            }
        };
        let placement = self.inputs.result_memory(runtime).into_iter();
        let planner = placement
            .fold(PlanVersions::new(input, records), PlanVersions::result_memory)
            .tuning(common.tuning.clone());
        let plan = bench.time(&loaded.views(), || planner.run(runtime, &common.execution))?.remove(0);

        bench.record("rows", plan.versions.len());
        bench.record("slots", plan.slots);
        bench.note_placement("result", plan.versions.residence());
        bench.verify(|| {
            expect_room(runtime, 64 * input.len())?;
            let writes: Vec<bool> = with_integer!(F = &self.inputs.values(0)[0].moved_type(), {
                input.values_to_vec::<F>(0)?.into_iter().map(|flag| flag == 1).collect()
            });
            check(input, &writes, &plan)
        })?;
        bench.write(|_| {
            let planned = plan
                .versions
                .to_vec()?
                .into_iter()
                .map(|planned| (i32::from(planned.source), i32::from(planned.version)));
            let [sources, versions] =
                <[Vec<_>; 2]>::from(planned.unzip()).map(|column| Arc::new(Int32Array::from(column)));
            Ok(loaded.all_rows().with("source", sources).with("version", versions))
        })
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
