//! `operator = "partition"`.

use std::path::Path;

use crosslane_operators::{Key, Partition, Partitioned, Relation};
use rayon::prelude::*;
use serde_json::json;

use super::{Operator, Workload};
use crate::config::{Common, Keys, PlacementKeys};
use crate::data::random::random;
use crate::data::{Defaults, Source, with_integer};
use crate::failure::{Failure, Result};
use crate::measure::{Bench, Measurement, Verdict, expect_room};

pub(super) const OPERATOR: Operator =
    Operator { keys: &["input", "bits", "hash", "result_memory"], phases: &["partition"], parse };

struct PartitionWorkload {
    input: Source,
    bits: u32,
    hashed: bool,
    result_memory: Option<PlacementKeys>,
}

fn parse(keys: &Keys, common: &Common, folder: &Path) -> Result<Box<dyn Workload>> {
    let bits = keys.require("bits")?;
    let none = Relation::<u32>::from(Vec::new());
    Partition::new(&none, bits).tuning(common.tuning.clone()).check().map_err(|error| keys.error("bits", error))?;
    Ok(Box::new(PartitionWorkload {
        input: Source::parse(&keys.require_table("input")?, common, folder, Defaults::new(1))?,
        bits,
        hashed: keys.get("hash")?.unwrap_or(false),
        result_memory: PlacementKeys::parse_table(keys, "result_memory", common)?,
    }))
}

impl Workload for PartitionWorkload {
    fn sources(&self) -> Vec<(&'static str, &Source)> {
        vec![("input", &self.input)]
    }

    fn run(&self, bench: &mut Bench) -> Result<Measurement> {
        with_integer!(K = &self.input.key_type, self.run_with::<K>(bench))
    }
}

impl PartitionWorkload {
    fn run_with<K: Key + Into<i128>>(&self, bench: &mut Bench) -> Result<Measurement> {
        let (runtime, common) = (bench.runtime, bench.common);
        let loaded = bench.load_shared(self.input.identity.clone(), || {
            Source::check_room(runtime, &[&self.input], &self.input.key_type)?;
            self.input.load::<K>(runtime, &self.input.key_type)
        })?;
        let (input, nulls) = (&loaded.0, loaded.1.len());
        if nulls > 0 {
            let name = self.input.fields[0].name();
            return Err(Failure::BadInput(format!("`{name}` is null in {nulls} rows, which belong to no partition")));
        }
        let inputs = bench.input("input", input);

        let mut partition = Partition::new(input, self.bits).hashed(self.hashed).tuning(common.tuning.clone());
        partition =
            self.result_memory.iter().map(|keys| keys.resolve(runtime)).fold(partition, Partition::result_memory);
        let (output, mut measurement) = bench.time(&inputs, || {
            Ok(partition.run(runtime, &common.execution).map(|outcome| (outcome.value, outcome.report))?)
        })?;

        measurement.input_rows = input.len();
        measurement.result = json!({ "rows": output.relation().len(), "partitions": output.partitions() });
        measurement.note_placement("result", output.relation().chunks().iter().map(|chunk| chunk.keys().residence()));
        bench.verify(&mut measurement, || {
            expect_room(runtime, input.bytes() + 8 * input.len())?;
            self.check(input, &output)
        })?;
        Ok(measurement)
    }

    fn check<K: Key + Into<i128>>(&self, input: &Relation<K>, output: &Partitioned<K>) -> Result<Verdict> {
        let chunks =
            output.relation().chunks().iter().map(|chunk| chunk.keys().to_vec()).collect::<Result<Vec<_>, _>>()?;
        let expected =
            |key: K| if self.hashed { output.partition_of(key) } else { key.into() as usize % output.partitions() };
        let rows_in_place = (0..output.partitions()).into_par_iter().map(|partition| {
            let keys = output.partition(partition).zip(&chunks).flat_map(|((_, rows), keys)| &keys[rows]);
            keys.filter(|&&key| expected(key) == partition).count() as u64
        });
        let misplaced = input.len().abs_diff(rows_in_place.sum());
        drop(chunks);
        Ok(match misplaced {
            0 if checksum(input)? == checksum(output.relation())? => Ok(()),
            0 => Err("the output's rows are not the input's".to_owned()),
            _ => Err(format!("{misplaced} rows are not in their partition")),
        })
    }
}

/// A sum of a hash of each whole row, which no reordering changes.
fn checksum<K: Key + Into<i128>>(relation: &Relation<K>) -> Result<u64> {
    let mut total = 0u64;
    for chunk in relation.chunks() {
        let mut hashes: Vec<_> =
            chunk.keys().to_vec()?.into_par_iter().map(|key| random(0, key.into() as u64)).collect();
        for column in chunk.values() {
            let bytes = column.bytes().to_vec()?;
            hashes.par_iter_mut().zip(bytes.par_chunks(column.value_type().width())).enumerate().for_each(
                |(row, (hash, value))| {
                    let number = value.iter().fold(0u64, |number, &byte| number.rotate_left(8) ^ u64::from(byte));
                    *hash = random(*hash ^ u64::from(column.is_valid(row)), number);
                },
            );
        }
        total = hashes.into_iter().fold(total, u64::wrapping_add);
    }
    Ok(total)
}
