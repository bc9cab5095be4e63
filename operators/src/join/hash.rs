//! The hash join, for a small build side: one table, with a copy on each node and GPU, against
//! which any worker probes any range of rows.

use std::ops::RangeInclusive;

use bytemuck::{cast_slice, cast_slice_mut};
use crosslane_runtime::memory::{Buffer, Location};
use crosslane_runtime::schedule::*;
use crosslane_runtime::{Result, require};

use super::table::{Probing, slots_for};
use super::totals::{RawTotals, Totals};
use super::{Sides, hash_gpu};
use crate::Tuning;
use crate::cpu::{BATCH, Core, Isa, Vectorised, prefetch_far};
use crate::partition::radix::{Digits, Radix};
use crate::row::{Payload, Row, Shape, Word, with_type};
use crate::source::{Source, scan_morsel_rows};

const BUILD: &str = "build";
const PROBE: &str = "probe";
pub(crate) const PHASES: [&str; 2] = [BUILD, PROBE];

/// The build is one morsel, whose table is indexed with 32 bits.
const MOST_BUILD_ROWS: u64 = 1 << 30;

pub(crate) fn table_bytes(build_rows: u64, key_bytes: usize) -> u64 {
    slots_for(build_rows) as u64 * (key_bytes as u64 + 4)
}

/// The smallest GPU budget: the table, the build side, and some room for probe morsels.
pub(crate) fn smallest_budget(build_rows: u64, key_bytes: usize) -> u64 {
    (table_bytes(build_rows, key_bytes) + build_rows * (key_bytes as u64 + 8) + (1 << 20)).next_multiple_of(1 << 20)
}

pub(crate) fn totals(job: &Job, sources: Sides<&Source>, sign: u64, tuning: &Tuning) -> Result<Totals> {
    let Sides { build, probe } = sources;
    require!(build.rows() <= MOST_BUILD_ROWS, "a hash join builds from at most 2^30 rows; use the radix join");
    let (shape, core) = (probe.shape(), Core::new(job.runtime().topology(), tuning));
    let homes = Radix::hashed(shape.key_bits(), slots_for(build.rows()).ilog2());
    let has_cpus = PHASES.iter().any(|phase| !job.cpus(phase).is_empty());
    job.expect_host_bytes(u64::from(has_cpus) * table_bytes(build.rows(), shape.key))?;

    // One GPU builds far faster than one CPU thread.
    let table = job.run_preferring(Devices::Gpu, &Build { source: build, homes, core })?;
    job.run(&Probe { source: probe, shape, tables: job.replicate(PROBE, table.view())?, homes, sign, core })
}

struct Build<'a> {
    source: &'a Source<'a>,
    homes: Radix,
    core: Core,
}

/// The whole build side.
#[derive(Clone, Copy)]
struct Whole(u64, Location);

impl Morsel for Whole {
    fn rows(&self) -> u64 {
        self.0
    }

    fn location(&self) -> Location {
        self.1
    }

    fn position(&self) -> impl Ord + use<> {}
}

impl Phase for Build<'_> {
    type Morsel = Whole;
    type Output = Buffer<u8>;

    fn name(&self) -> &'static str {
        BUILD
    }

    fn work(&self) -> Vec<Whole> {
        vec![Whole(self.source.rows(), self.source.work[0].location)]
    }

    fn morsel_rows(&self, work: &Whole, _: Worker) -> RangeInclusive<u64> {
        work.0..=work.0
    }

    fn cut(&self, work: &Whole, _: Size) -> Result<(Whole, Vec<Whole>)> {
        Ok((*work, Vec::new()))
    }

    fn needs(&self, _: &Whole, _: Worker) -> Result<Needs<'_>> {
        let column = |index: usize| self.source.chunks.iter().map(move |columns| columns[index]);
        let needs = (0..self.source.widths.len()).map(column).fold(Needs::default(), Needs::input);
        Ok(needs.output(self.homes.fanout() * (self.source.widths[0] + 4), Destination::Worker { headroom: 0 }))
    }

    fn run(&self, _: &Whole, mut task: CpuTask) -> Result<()> {
        task.outputs[0].fill(0);
        for keys in &task.inputs[0] {
            self.core.instructions.run(Insert { build: self, keys, table: task.outputs[0] });
        }
        Ok(())
    }

    fn queue(&self, _: &Whole, task: GpuTask) -> Result<()> {
        hash_gpu::build(task.queue, self.source.widths[0], task.inputs[0], self.homes, task.outputs[0])
    }

    fn combine(&self, mut finished: Vec<Finished<Whole>>) -> Result<Buffer<u8>> {
        Ok(finished.remove(0).outputs.remove(0))
    }
}

struct Insert<'a> {
    build: &'a Build<'a>,
    keys: &'a [u8],
    table: &'a mut [u8],
}

impl Vectorised for Insert<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, _: impl Isa) {
        with_type!(key K = self.build.source.widths[0], {
            for batch in cast_slice::<u8, Row<K, ()>>(self.keys).chunks(BATCH) {
                Probing::new(self.build.homes).insert(cast_slice_mut(self.table), batch);
            }
        });
    }
}

struct Probe<'a> {
    source: &'a Source<'a>,
    shape: Shape,
    tables: Replicas<'a>,
    homes: Radix,
    sign: u64,
    core: Core,
}

impl Phase for Probe<'_> {
    type Morsel = RowRange;
    type Output = Totals;

    fn name(&self) -> &'static str {
        PROBE
    }

    fn work(&self) -> Vec<RowRange> {
        self.source.work.clone()
    }

    fn morsel_rows(&self, work: &RowRange, worker: Worker) -> RangeInclusive<u64> {
        scan_morsel_rows(work.location, worker, self.shape.bytes())
    }

    fn cut(&self, work: &RowRange, size: Size) -> Result<(RowRange, Vec<RowRange>)> {
        Ok(work.cut(size))
    }

    fn needs(&self, morsel: &RowRange, worker: Worker) -> Result<Needs<'_>> {
        Ok(self
            .source
            .inputs(morsel)
            .input([self.tables.near(worker)])
            .output(size_of::<RawTotals>(), Destination::Host))
    }

    fn run(&self, _: &RowRange, mut task: CpuTask) -> Result<()> {
        let [keys, payloads @ .., table] = &task.inputs.concat()[..] else {
            unreachable!("there are keys and a table")
        };
        let totals =
            self.core.instructions.run(Lookup { probe: self, keys, payloads: payloads.first().unwrap_or(keys), table });
        task.outputs[0].copy_from_slice(bytemuck::bytes_of(&RawTotals::from(totals)));
        Ok(())
    }

    fn queue(&self, _: &RowRange, task: GpuTask) -> Result<()> {
        let [keys, payloads @ .., table] = &task.inputs[..] else { unreachable!("there are keys and a table") };
        let columns = (*keys, payloads.first().copied().unwrap_or(keys.slice(0..0)));
        hash_gpu::probe(task.queue, self.shape, columns, (*table, self.homes), self.sign, task.outputs[0].cast()?)
    }

    fn combine(&self, finished: Vec<Finished<RowRange>>) -> Result<Totals> {
        Totals::of_morsels(&finished)
    }
}

struct Lookup<'a> {
    probe: &'a Probe<'a>,
    keys: &'a [u8],
    /// Not read if the rows have no payload.
    payloads: &'a [u8],
    table: &'a [u8],
}

impl Vectorised for Lookup<'_> {
    type Output = Totals;

    #[inline(always)]
    fn run(self, _: impl Isa) -> Totals {
        let shape = self.probe.shape;
        with_type!(key K = shape.key, with_type!(payload P = shape.payload, self.look_up::<K, P>()))
    }
}

impl Lookup<'_> {
    #[inline(always)]
    fn look_up<K: Word, P: Payload>(self) -> Totals {
        let (mut totals, mut rows) = (Totals::default(), [bytemuck::Zeroable::zeroed(); BATCH]);
        for (keys, first) in cast_slice::<u8, K>(self.keys).chunks(BATCH).zip((0..).step_by(BATCH)) {
            prefetch_far(keys.as_ptr().wrapping_add(2 * BATCH), BATCH);
            prefetch_far(self.payloads.as_ptr().cast::<P>().wrapping_add(first + 2 * BATCH), BATCH);
            let payloads = &self.payloads[first * size_of::<P>()..][..keys.len() * size_of::<P>()];
            for (index, (row, &key)) in rows.iter_mut().zip(keys).enumerate() {
                *row = Row::<K, P> {
                    key,
                    payload: bytemuck::pod_read_unaligned(&payloads[index * size_of::<P>()..][..size_of::<P>()]),
                };
            }
            Probing::new(self.probe.homes).probe(
                cast_slice(self.table),
                &rows[..keys.len()],
                self.probe.sign,
                &mut totals,
            );
        }
        totals
    }
}
