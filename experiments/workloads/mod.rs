//! The operators that an experiment can name.

mod aggregate_reference;
mod bandwidth;
mod by_key;
mod join;
mod join_call;
mod join_reference;
mod joined_rows;
mod latency;
mod merge;
mod moved_rows;
mod ordered;
mod partition;
mod plan_versions;
mod probe;
mod sort;
mod touch;
mod tpch;
mod tpch_q12;
mod tpch_q6;
mod ycsb;
mod ycsb_transactions;

use std::path::Path;

pub(crate) use self::touch::read_on_cpus;
use crate::config::{COMMON_KEYS, Common, Keys, Point};
use crate::data::Source;
use crate::failure::Result;
use crate::measure::{Bench, Measurement};

/// A point whose keys have been checked.
pub(crate) trait Workload {
    /// Loads the data, times the operator and verifies its result.
    fn run(&self, bench: &mut Bench) -> Result<Measurement>;

    /// The relations that it reads, by their keys.
    fn sources(&self) -> Vec<(&'static str, &Source)> {
        Vec::new()
    }
}

/// Checks an operator's own keys. The folder is what paths are relative to.
type Parse = fn(&Keys, &Common, &Path) -> Result<Box<dyn Workload>>;

#[derive(Clone, Copy)]
struct Operator {
    keys: &'static [&'static str],
    phases: &'static [&'static str],
    parse: Parse,
}

const OPERATORS: &[(&str, Operator)] = &[
    ("join", join::OPERATOR),
    ("partition", partition::OPERATOR),
    ("sort", sort::OPERATOR),
    ("merge", merge::MERGE),
    ("union", merge::UNION),
    ("intersection", merge::INTERSECTION),
    ("difference", merge::DIFFERENCE),
    ("symmetric-difference", merge::SYMMETRIC_DIFFERENCE),
    ("unique-by-key", by_key::UNIQUE),
    ("reduce-by-key", by_key::REDUCE),
    ("scan-by-key", by_key::SCAN),
    ("plan-versions", plan_versions::OPERATOR),
    ("ycsb", ycsb::OPERATOR),
    ("tpch-q6", tpch_q6::OPERATOR),
    ("tpch-q12", tpch_q12::OPERATOR),
    ("bandwidth", bandwidth::OPERATOR),
    ("latency", latency::OPERATOR),
];

pub(crate) fn parse(point: &Point) -> Result<(Common, Box<dyn Workload>)> {
    let keys = point.keys();
    let (all_keys, all_phases): (Vec<_>, Vec<_>) =
        OPERATORS.iter().map(|(_, operator)| (operator.keys, operator.phases)).unzip();
    keys.allow(&[COMMON_KEYS, &all_keys.concat()], &[])?;
    let operator = keys.choice("operator", OPERATORS)?.ok_or_else(|| keys.missing("operator"))?;
    keys.allow(&[COMMON_KEYS, operator.keys], &all_keys)?;
    let common = Common::parse(&keys, operator.phases, &all_phases)?;
    let workload = (operator.parse)(&keys, &common, &point.folder)?;
    Ok((common, workload))
}
