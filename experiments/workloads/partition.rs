//! `operator = "partition"`.

use std::sync::Arc;

use arrow_array::UInt32Array;
use crosslane_operators::{Key, Partition, Partitioned, Relation};
use rayon::prelude::*;

use super::{Operator, Workload};
use crate::config::{Common, Keys};
use crate::data::random::random;
use crate::data::{Inputs, Role, with_integer};
use crate::failure::Result;
use crate::measure::{Bench, Verdict, expect_room};

pub(super) const OPERATOR: Operator =
    Operator::new("partition", &["input", "bits", "hash", "result_memory"], parse).phases(&["partition"]);

struct PartitionWorkload {
    inputs: Inputs,
    bits: u32,
    hashed: bool,
}

fn parse(keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let bits = keys.require("bits")?;
    let none = Relation::<u32>::from(Vec::new());
    Partition::new(&none, bits).tuning(common.tuning.clone()).check().map_err(|error| keys.error("bits", error))?;
    let inputs = Inputs::parse(&["input"], Role::Keyed, keys, common)?;
    Ok(Box::new(PartitionWorkload { inputs, bits, hashed: keys.get("hash")?.unwrap_or(false) }))
}

impl Workload for PartitionWorkload {
    fn inputs(&self) -> Option<&Inputs> {
        Some(&self.inputs)
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        with_integer!(K = self.inputs.number_type(), self.run_with::<K>(bench))
    }
}

impl PartitionWorkload {
    fn run_with<K: Key>(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, common, loaded) = (bench.runtime, bench.common, bench.load::<K>(&self.inputs)?);
        let placement = self.inputs.result_memory(runtime);
        let run = |input: &Relation<K>| {
            let partition = Partition::new(input, self.bits).hashed(self.hashed).tuning(common.tuning.clone());
            placement.iter().cloned().fold(partition, Partition::result_memory).run(runtime, &common.execution)
        };
        let verify = |bench: &mut Bench, input: &Relation<K>, output: &Partitioned<K>| {
            bench.verify(|| {
                expect_room(runtime, input.bytes() + 8 * input.len()).and_then(|()| self.check(input, output))
            })
        };
        let output = bench.time(&loaded.views(), || run(&loaded.relations()[0]))?;
        bench.record("rows", output.relation().len());
        bench.record("partitions", output.partitions());
        bench.note_relation("result", output.relation());
        verify(bench, &loaded.relations()[0], &output)?;
        drop(output);

        bench.write(|bench| {
            let numbered = loaded.numbered(runtime)?;
            let output = run(&numbered.relations()[0])?.value;
            verify(bench, &numbered.relations()[0], &output)?;
            let chunks = output.relation().chunks().iter().map(|chunk| chunk.values()[0].view::<u64>()?.to_vec());
            let chunks = chunks.collect::<Result<Vec<_>, _>>()?;
            let (rows, partitions): (Vec<_>, Vec<_>) = (0..output.partitions())
                .flat_map(|partition| {
                    let rows = output.partition(partition).zip(&chunks).flat_map(|((_, rows), numbers)| &numbers[rows]);
                    rows.map(move |&row| (row, partition as u32))
                })
                .unzip();
            Ok(loaded.pick(&[rows.into()]).with("partition", Arc::new(UInt32Array::from(partitions))))
        })
    }

    fn check<K: Key>(&self, input: &Relation<K>, output: &Partitioned<K>) -> Result<Verdict> {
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
fn checksum<K: Key>(relation: &Relation<K>) -> Result<u64> {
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
