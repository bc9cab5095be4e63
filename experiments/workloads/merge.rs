//! `operator = "merge"`, and the four set operations.

use crosslane_operators::SetOperation::{self, *};
use crosslane_operators::{Merge, Relation};
use rayon::prelude::*;

use super::{Operator, Parse, Workload, moved_rows, moving};
use crate::config::{Common, Keys};
use crate::data::{Inputs, Number, Order, Role, with_number};
use crate::failure::Result;
use crate::measure::{Bench, compare, expect_room};

pub(super) const MERGE: Operator = operator("merge", |keys, common| parse(None, keys, common));
pub(super) const UNION: Operator = operator("union", |keys, common| parse(Some(Union), keys, common));
pub(super) const INTERSECTION: Operator =
    operator("intersection", |keys, common| parse(Some(Intersection), keys, common));
pub(super) const DIFFERENCE: Operator = operator("difference", |keys, common| parse(Some(Difference), keys, common));
pub(super) const SYMMETRIC_DIFFERENCE: Operator =
    operator("symmetric-difference", |keys, common| parse(Some(SymmetricDifference), keys, common));

const fn operator(name: &'static str, parse: Parse) -> Operator {
    Operator::new(name, &["left", "right", "count_only", "result_memory"], parse).phases(&["merge"])
}

struct MergeWorkload {
    inputs: Inputs,
    operation: Option<SetOperation>,
    only_counts: bool,
}

fn parse(operation: Option<SetOperation>, keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let role = Role::Ordered(Order { must_be_sorted: true, ..Order::default() });
    let (inputs, only_counts) =
        (Inputs::parse(&["left", "right"], role, keys, common)?, keys.get("count_only")?.unwrap_or(false));
    let mut workload = MergeWorkload { inputs, operation, only_counts };
    if workload.keeps_right() && (!only_counts || common.output.is_some()) {
        let unlike = |cause| keys.error("right", format!("its values must be of the left's types, but {cause}"));
        workload.inputs.align_values().map_err(unlike)?;
    }
    Ok(Box::new(workload))
}

impl Workload for MergeWorkload {
    fn inputs(&self) -> Option<&Inputs> {
        Some(&self.inputs)
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        with_number!(K = self.inputs.number_type(), self.run_with::<K>(bench))
    }
}

impl MergeWorkload {
    fn keeps_right(&self) -> bool {
        !matches!(self.operation, Some(Intersection | Difference))
    }

    fn run_with<K: Number>(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, common, loaded) = (bench.runtime, bench.common, bench.load::<K>(&self.inputs)?);
        let placement = self.inputs.result_memory(runtime);
        let run = |inputs: &[Relation<K>]| {
            placement
                .iter()
                .cloned()
                .fold(self.merge(inputs, common), Merge::result_memory)
                .run(runtime, &common.execution)
        };
        let check = |inputs: &[Relation<K>], output: &Relation<K>| {
            let kept = &inputs[..1 + usize::from(self.keeps_right())];
            moved_rows::check(kept, &self.reference(inputs)?, output, 1 + inputs[0].value_types().len())
        };
        if !self.only_counts {
            return moving::measure(bench, &loaded, &run, &check);
        }
        let (merge, input_rows) = (self.merge(loaded.relations(), common), bench.measurement.input_rows);
        let rows = bench.time(&loaded.views(), || merge.count(runtime, &common.execution))?;
        bench.record("rows", rows);
        bench.measurement.set_bytes(input_rows * size_of::<K>() as u64);
        bench.verify(|| {
            expect_room(runtime, 24 * input_rows)?;
            Ok(compare(rows, self.reference(loaded.relations())?.len() as u64))
        })?;
        bench.write_rows(&loaded, |bench, numbered| moving::once(bench, numbered, &run, &check))
    }

    fn merge<'a, K: Number>(&self, inputs: &'a [Relation<K>], common: &Common) -> Merge<'a, Relation<K>> {
        self.operation
            .into_iter()
            .fold(Merge::new(&inputs[0], &inputs[1]), Merge::operation)
            .tuning(common.tuning.clone())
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
