//! The command with one more operator. Try `cargo run --release --example my_join run examples/my_join.toml`.

use std::collections::HashMap;
use std::process::ExitCode;

use crosslane::operators::runtime::schedule::{Devices, Outcome, Report};
use crosslane::{Bench, Common, Inputs, Keys, Operator, Result, Workload, compare};

/// Counts the pairs of rows with equal keys, in the standard library's hash table.
pub const MY_JOIN: Operator = Operator::new("my-join", &["left", "right", "presize"], parse);

struct MyJoin {
    inputs: Inputs,
    is_presized: bool,
}

fn parse(keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    Ok(Box::new(MyJoin { inputs: Inputs::joined(keys, common)?, is_presized: keys.get("presize")?.unwrap_or(true) }))
}

impl Workload for MyJoin {
    fn inputs(&self) -> Option<&Inputs> {
        Some(&self.inputs)
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        let loaded = bench.load::<u32>(&self.inputs)?;
        let (left, right) = (loaded.relations()[0].keys_to_vec()?, loaded.relations()[1].keys_to_vec()?);
        let mut report = Report::default();
        report.devices = Devices::Cpu;
        let rows = bench.time(&loaded.views(), || Ok(Outcome::new(self.count(&left, &right), report.clone())))?;
        bench.record("rows", rows);
        bench.verify(|| Ok(compare(rows, count_by_sorting(left, &right))))
    }
}

impl MyJoin {
    fn count(&self, left: &[u32], right: &[u32]) -> usize {
        let mut copies = HashMap::with_capacity(if self.is_presized { left.len() } else { 0 });
        left.iter().for_each(|key| *copies.entry(key).or_insert(0) += 1);
        right.iter().filter_map(|key| copies.get(key)).sum()
    }
}

fn count_by_sorting(mut left: Vec<u32>, right: &[u32]) -> usize {
    left.sort_unstable();
    right.iter().map(|key| left.partition_point(|other| other <= key) - left.partition_point(|other| other < key)).sum()
}

fn main() -> ExitCode {
    crosslane::main_with(&[MY_JOIN])
}
