//! `operator = "sort"`.

use std::ops::Range;

use crosslane_operators::{Relation, Sort, SortAlgorithm};
use rayon::prelude::*;

use super::{Operator, Workload, moved_rows, moving};
use crate::config::{Common, Keys};
use crate::data::{Inputs, Number, Order, Role, with_number};
use crate::failure::Result;
use crate::measure::{Bench, Verdict};

pub(super) const OPERATOR: Operator =
    Operator::new("sort", &["input", "order", "algorithm", "bit_range", "argsort", "result_memory"], parse).phases(&[
        "partition",
        "sort",
        "merge",
    ]);

struct SortWorkload {
    inputs: Inputs,
    is_descending: bool,
    algorithm: SortAlgorithm,
    bits: Option<Range<u32>>,
    is_argsort: bool,
}

fn parse(keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let algorithms = [("auto", SortAlgorithm::Auto), ("radix", SortAlgorithm::Radix), ("merge", SortAlgorithm::Merge)];
    let is_descending = keys.choice("order", &[("ascending", false), ("descending", true)])?.unwrap_or(false);
    let order = Order { is_descending, has_bit_range: keys.node.get("bit_range").is_some(), must_be_sorted: false };
    let workload = SortWorkload {
        inputs: Inputs::parse(&["input"], Role::Ordered(order), keys, common)?,
        is_descending,
        algorithm: keys.choice("algorithm", &algorithms)?.unwrap_or_default(),
        bits: match keys.get::<Vec<u32>>("bit_range")?.as_deref() {
            None => None,
            Some(&[first, end]) => Some(first..end),
            Some(_) => {
                return Err(keys.error("bit_range", "must be the first bit and the one past the last, such as [0, 16]"));
            }
        },
        is_argsort: keys.get("argsort")?.unwrap_or(false),
    };
    with_number!(K = workload.inputs.number_type(), workload.sort(&Relation::<K>::from(Vec::new())).check())
        .map_err(|error| keys.error("bit_range", error))?;
    Ok(Box::new(workload))
}

impl Workload for SortWorkload {
    fn inputs(&self) -> Option<&Inputs> {
        Some(&self.inputs)
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        with_number!(K = self.inputs.number_type(), self.run_with::<K>(bench))
    }
}

impl SortWorkload {
    fn sort<'a, K: Number>(&self, input: &'a Relation<K>) -> Sort<'a, Relation<K>> {
        let sort = Sort::new(input).descending(self.is_descending).algorithm(self.algorithm).argsort(self.is_argsort);
        self.bits.clone().into_iter().fold(sort, Sort::bits)
    }

    fn run_with<K: Number>(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, common, loaded) = (bench.runtime, bench.common, bench.load::<K>(&self.inputs)?);
        let placement = self.inputs.result_memory(runtime);
        let run = |inputs: &[Relation<K>]| {
            let sort = placement.iter().cloned().fold(self.sort(&inputs[0]), Sort::result_memory);
            sort.tuning(common.tuning.clone()).run(runtime, &common.execution)
        };
        moving::measure(bench, &loaded, &run, &|inputs, output| self.check(inputs, output))
    }

    fn check<K: Number>(&self, inputs: &[Relation<K>], output: &Relation<K>) -> Result<Verdict> {
        let (bits, flip) = (self.bits.clone().unwrap_or(0..64), if self.is_descending { u64::MAX } else { 0 });
        let mask = ((1u128 << bits.end) - (1 << bits.start)) as u64;
        let keys = inputs[0].keys_to_vec()?.into_par_iter();
        let mut ranks: Vec<_> = keys.enumerate().map(|(row, key)| ((key.rank() ^ flip) & mask, row)).collect();
        ranks.par_sort_unstable();
        let sources: Vec<_> = ranks.into_par_iter().map(|(_, row)| row).collect();
        if self.is_argsort && !output.values_to_vec::<u64>(0)?.into_iter().eq(sources.iter().map(|&row| row as u64)) {
            return Ok(Err("the positions are not those of a stable sort".to_owned()));
        }
        moved_rows::check(inputs, &sources, output, if self.is_argsort { 1 } else { 1 + inputs[0].value_types().len() })
    }
}
