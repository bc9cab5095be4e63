//! `operator = "merge"`, and the four set operations.

use std::path::Path;

use crosslane_operators::SetOperation::{self, *};
use crosslane_operators::{Merge, Relation};
use rayon::prelude::*;
use serde_json::json;

use super::ordered::{self, Inputs};
use super::{Operator, Parse, Workload, moved_rows};
use crate::config::{Common, Keys};
use crate::data::columns::value_type;
use crate::data::{Number, Ordered, Source, with_number};
use crate::failure::Result;
use crate::measure::{Bench, Measurement, compare, expect_room};

pub(super) const MERGE: Operator = operator(|keys, common, folder| parse(None, keys, common, folder));
pub(super) const UNION: Operator = operator(|keys, common, folder| parse(Some(Union), keys, common, folder));
pub(super) const INTERSECTION: Operator =
    operator(|keys, common, folder| parse(Some(Intersection), keys, common, folder));
pub(super) const DIFFERENCE: Operator = operator(|keys, common, folder| parse(Some(Difference), keys, common, folder));
pub(super) const SYMMETRIC_DIFFERENCE: Operator =
    operator(|keys, common, folder| parse(Some(SymmetricDifference), keys, common, folder));

const fn operator(parse: Parse) -> Operator {
    Operator { keys: &["left", "right", "count_only", "result_memory"], phases: &["merge"], parse }
}

struct MergeWorkload {
    inputs: Inputs,
    operation: Option<SetOperation>,
    only_counts: bool,
}

fn parse(operation: Option<SetOperation>, keys: &Keys, common: &Common, folder: &Path) -> Result<Box<dyn Workload>> {
    let (inputs, only_counts) =
        (Inputs::parse(&["left", "right"], keys, common, folder)?, keys.get("count_only")?.unwrap_or(false));
    let workload = MergeWorkload { inputs, operation, only_counts };
    let [left, right] = [0, 1].map(|side| &workload.inputs.sources[side].1.fields[1..]);
    // Text moves as row numbers, and a decimal as its digits, so the types that move can be equal where these are not.
    let [left_types, right_types] = [left, right].map(|fields| {
        let stored = fields.iter().map(|field| field.data_type());
        Vec::from_iter(
            stored.map(|stored| if stored.is_integer() { value_type(stored) } else { stored.clone() }.to_string()),
        )
    });
    if workload.keeps_right() && !only_counts && left_types != right_types {
        let [left, right] = [left_types, right_types].map(|types| types.join(", "));
        return Err(keys.error("right", format!("its values are [{right}], and must be of the left's types, [{left}]")));
    }
    Ok(Box::new(workload))
}

impl Workload for MergeWorkload {
    fn sources(&self) -> Vec<(&'static str, &Source)> {
        self.inputs.named()
    }

    fn run(&self, bench: &mut Bench) -> Result<Measurement> {
        with_number!(K = &self.inputs.key_type, self.run_with::<K>(bench))
    }
}

impl MergeWorkload {
    fn keeps_right(&self) -> bool {
        !matches!(self.operation, Some(Intersection | Difference))
    }

    fn run_with<K: Number>(&self, bench: &mut Bench) -> Result<Measurement> {
        let (runtime, common) = (bench.runtime, bench.common);
        let inputs = self.inputs.load::<K>(bench, Ordered { must_be_sorted: true, ..Ordered::default() })?;
        let merge = self.operation.into_iter().fold(Merge::new(&inputs[0], &inputs[1]), Merge::operation);
        let merge = self.inputs.result_memory(bench).fold(merge, Merge::result_memory).tuning(common.tuning.clone());
        if self.only_counts {
            let (rows, mut measurement) =
                self.inputs.time(bench, &inputs, || merge.count(runtime, &common.execution))?;
            measurement.result = json!({ "rows": rows });
            measurement.set_bytes(measurement.input_rows * size_of::<K>() as u64);
            let input_rows = measurement.input_rows;
            bench.verify(&mut measurement, || {
                expect_room(runtime, 24 * input_rows)?;
                Ok(compare(rows, self.reference(&inputs)?.len() as u64))
            })?;
            return Ok(measurement);
        }
        let timed = self.inputs.time(bench, &inputs, || merge.run(runtime, &common.execution))?;
        ordered::finish(bench, timed, &inputs, |output| {
            let kept = &inputs[..1 + usize::from(self.keeps_right())];
            moved_rows::check(kept, &self.reference(&inputs)?, output, 1 + inputs[0].value_types().len())
        })
    }

    /// The input row of each result row, by the definition, key by key. Ranges of keys go in parallel.
    fn reference<K: Number>(&self, inputs: &[Relation<K>]) -> Result<Vec<usize>> {
        const RANGE_ROWS: usize = 1 << 16;
        let sides = [inputs[0].keys_to_vec()?, inputs[1].keys_to_vec()?];
        let mut pivots =
            Vec::from_iter(sides.iter().flat_map(|keys| keys.iter().step_by(RANGE_ROWS)).map(|key| key.rank()));
        pivots.sort_unstable();
        let cut = |&pivot: &u64| sides.each_ref().map(|keys| keys.partition_point(|key| key.rank() < pivot));
        let cuts = Vec::from_iter(pivots.iter().map(cut).chain([sides.each_ref().map(Vec::len)]));
        let in_range = |cuts: &[[usize; 2]]| {
            let (mut next, mut sources) = (cuts[0], Vec::new());
            let ranks =
                |side: usize, next: [usize; 2]| sides[side][next[side]..cuts[1][side]].iter().map(|key| key.rank());
            while let Some(least) = ranks(0, next).take(1).chain(ranks(1, next).take(1)).min() {
                let [m, n] = [0, 1].map(|side| ranks(side, next).take_while(|&rank| rank == least).count());
                let (of_left, of_right) = match self.operation {
                    None => (0..m, 0..n),
                    Some(Intersection) => (0..m.min(n), 0..0),
                    Some(Union) => (0..m, m..n),
                    Some(Difference) => (n..m, 0..0),
                    Some(SymmetricDifference) => (n..m, m..n),
                };
                sources.extend(
                    of_left.map(|copy| next[0] + copy).chain(of_right.map(|copy| sides[0].len() + next[1] + copy)),
                );
                next = [next[0] + m, next[1] + n];
            }
            sources
        };
        Ok(cuts.par_windows(2).flat_map_iter(in_range).collect())
    }
}
