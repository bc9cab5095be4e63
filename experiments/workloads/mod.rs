//! The operators that an experiment can name.

mod aggregate_reference;
mod bandwidth;
mod by_key;
mod epochs;
mod join;
mod join_call;
mod join_reference;
mod joined_rows;
mod latency;
mod merge;
mod moved_rows;
mod moving;
mod partition;
mod plan_versions;
mod probe;
mod sort;
pub(crate) mod sql;
mod totals;
mod touch;
mod tpcc;
pub(crate) mod tpch;
mod ycsb;

use std::path::Path;
use std::sync::Arc;

use crosslane_runtime::Runtime;

pub(crate) use self::touch::read_on_cpus;
use crate::config::{COMMON_KEYS, Common, Keys, Point};
use crate::data::{Footprint, Inputs, Listing};
use crate::failure::Result;
use crate::measure::Bench;

/// A point whose keys have been checked.
pub trait Workload {
    /// Loads the data, times the operator and verifies its result.
    fn run(&self, bench: &mut Bench) -> Result<()>;

    /// The relations that it reads, if any.
    fn inputs(&self) -> Option<&Inputs> {
        None
    }

    /// The files and folders that it reads, which no output may replace. By default they are those of its inputs.
    fn files(&self) -> Vec<Arc<Listing>> {
        self.inputs().into_iter().flat_map(|inputs| inputs.files().cloned()).collect()
    }

    /// Its text, if it is a query.
    #[doc(hidden)]
    fn query(&self) -> Option<&str> {
        None
    }

    /// Writes what a peer needs to do the same work, if that is not just its inputs.
    #[doc(hidden)]
    fn export(&self, _runtime: &Runtime, _common: &Common, _folder: &Path) -> Result<()> {
        Ok(())
    }

    /// What `crosslane check` lists for it. By default that follows from its inputs.
    fn footprint(&self, common: &Common) -> Footprint {
        self.inputs().map(|inputs| inputs.footprint(common)).unwrap_or_default()
    }
}

type Parse = fn(&Keys, &Common) -> Result<Box<dyn Workload>>;

/// What an experiment's `operator` can name.
#[derive(Clone, Copy, Debug)]
pub struct Operator {
    name: &'static str,
    keys: &'static [&'static str],
    phases: &'static [&'static str],
    parse: Parse,
}

impl Operator {
    /// With its own keys, beside those that every operator has. `parse` checks them for each point before any
    /// runs, so it should be quick.
    pub const fn new(
        name: &'static str,
        keys: &'static [&'static str],
        parse: fn(&Keys, &Common) -> Result<Box<dyn Workload>>,
    ) -> Self {
        Self { name, keys, phases: &[], parse }
    }

    /// Names the phases that the key `phases` can place.
    pub const fn phases(self, phases: &'static [&'static str]) -> Self {
        Self { phases, ..self }
    }
}

const BUILT_IN: &[Operator] = &[
    join::OPERATOR,
    partition::OPERATOR,
    sort::OPERATOR,
    merge::MERGE,
    merge::UNION,
    merge::INTERSECTION,
    merge::DIFFERENCE,
    merge::SYMMETRIC_DIFFERENCE,
    by_key::UNIQUE,
    by_key::REDUCE,
    by_key::SCAN,
    plan_versions::OPERATOR,
    ycsb::OPERATOR,
    tpcc::OPERATOR,
    sql::OPERATOR,
    bandwidth::OPERATOR,
    latency::OPERATOR,
];

/// All that one program has, by name.
pub(crate) struct Operators(Vec<(&'static str, Operator)>);

impl Operators {
    pub(crate) fn with(own: &[Operator]) -> Self {
        Self(own.iter().chain(BUILT_IN).chain(tpch::OPERATORS).map(|operator| (operator.name, *operator)).collect())
    }

    pub(crate) fn parse(&self, point: &Point) -> Result<(Common, Box<dyn Workload>)> {
        let (common, operator) = self.choose(point)?;
        let workload = (operator.parse)(&point.keys(), &common)?;
        Ok((common, workload))
    }

    /// Finds a point's operator, and checks all that can be known without its inputs.
    pub(crate) fn choose(&self, point: &Point) -> Result<(Common, Operator)> {
        let keys = point.keys();
        let (all_keys, all_phases): (Vec<_>, Vec<_>) =
            self.0.iter().map(|(_, operator)| (operator.keys, operator.phases)).unzip();
        keys.allow(&[COMMON_KEYS, &all_keys.concat()], &[])?;
        let operator = keys.choice("operator", &self.0)?.ok_or_else(|| keys.missing("operator"))?;
        // Operators that are swept share one table, from which each takes its own keys.
        if !keys.varies("operator") {
            keys.allow(&[COMMON_KEYS, operator.keys], &all_keys)?;
        }
        Ok((Common::parse(point, operator.phases, &all_phases)?, operator))
    }
}
