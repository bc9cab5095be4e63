//! The keys and the result fields that the workloads of transactions share.

use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::Devices;

use crate::config::{Common, Keys, PlacementKeys};
use crate::data::input_placement;
use crate::failure::Result;
use crate::measure::Bench;

pub(super) const PHASES: &[&str] = &["plan", "execute"];

pub(super) struct Epochs {
    /// In each epoch.
    pub(super) transactions: u64,
    /// In each sample.
    pub(super) count: u64,
    pub(super) seed: u64,
    /// Of the database.
    pub(super) table: PlacementKeys,
    /// Of the transactions.
    pub(super) input: PlacementKeys,
}

pub(super) fn count(keys: &Keys, key: &str, usual: u64, most: u64) -> Result<u64> {
    match keys.positive(key)?.unwrap_or(usual) {
        count if count > most => Err(keys.error(key, format!("must be at most {most}"))),
        count => Ok(count),
    }
}

impl Epochs {
    pub(super) fn parse(keys: &Keys, common: &Common) -> Result<Self> {
        let [_, executing] = common.execution.split(["plan", "execute"])?;
        let usual = if executing.devices() == Devices::Gpu {
            Placement::device(common.first_gpu)
        } else {
            Placement::pageable()
        };
        let table = PlacementKeys::parse_table(keys, "table", common)?.unwrap_or(usual.into());
        Ok(Self {
            transactions: count(keys, "transactions", 100_000, 200_000_000)?,
            count: count(keys, "epochs", 10, 1_000_000)?,
            seed: keys.get("seed")?.unwrap_or(1),
            input: input_placement(keys, common)?.unwrap_or(table.clone()),
            table,
        })
    }

    /// The transactions of a sample.
    pub(super) fn total(&self) -> u64 {
        self.transactions * self.count
    }

    /// Of a sample that takes so long.
    pub(super) fn rate(&self, seconds: f64) -> f64 {
        (self.total() as f64 / seconds).round()
    }

    /// Those of the whole, and of each phase.
    pub(super) fn record_rates(&self, bench: &mut Bench) {
        bench.measurement.input_rows = self.total();
        bench.record("transactions", self.total());
        bench.record("transactions_per_second", self.rate(bench.measurement.seconds.median));
        for phase in bench.measurement.phases.clone() {
            bench.record(&format!("{}_transactions_per_second", phase.name), self.rate(phase.seconds));
        }
    }
}
