//! `operator = "bandwidth"`: the rate at which one kind of processor gets through one buffer.

use std::ops::RangeInclusive;

use crosslane_runtime::Error;
use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::schedule::*;
use rayon::prelude::*;

use super::probe::{Probe, report};
use super::touch::Touch;
use super::{Operator, Workload};
use crate::config::{Bytes, Common, Keys};
use crate::data::Footprint;
use crate::failure::Result;
use crate::measure::Bench;

pub(super) const OPERATOR: Operator =
    Operator::new("bandwidth", &["buffer", "bytes", "node", "access", "pattern", "access_bytes"], parse);

struct Bandwidth {
    probe: Probe,
    touch: Touch,
    /// The size of a random access, or of each copy in a transfer.
    access_words: Option<usize>,
}

/// The sum of the words read, and the buffers written.
type Touched = (u64, Vec<Buffer<u64>>);

fn parse(keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let probe = Probe::parse(keys, common)?;
    let (reads, writes) = keys
        .choice("access", &[("read", (true, false)), ("write", (false, true)), ("copy", (true, true))])?
        .unwrap_or((true, false));
    let access_words = match keys.get("access_bytes")? {
        Some(Bytes(bytes)) if !bytes.is_power_of_two() || bytes < 8 => {
            return Err(keys.error("access_bytes", "must be a power of two, from 8"));
        }
        bytes => bytes.map(|Bytes(bytes)| (bytes as usize / 8).min(probe.words)),
    };
    let is_random = keys.choice("pattern", &[("sequential", false), ("random", true)])?.unwrap_or(false);
    if is_random && !probe.words.is_power_of_two() {
        return Err(keys.error("bytes", "must be a power of two for a random pattern"));
    }
    let random_run = is_random.then(|| access_words.unwrap_or(8).min(probe.words));
    Ok(Box::new(Bandwidth { probe, touch: Touch { reads, writes, random_run }, access_words }))
}

impl Workload for Bandwidth {
    fn footprint(&self, _: &Common) -> Footprint {
        self.probe.footprint(1 + u64::from(self.touch.writes))
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        let cpus = self.probe.cpus(bench.runtime, bench.common)?;
        let source = self.probe.buffer(bench, |index| index)?;
        let is_in_place =
            !source.placement().memory.is_host_accessible() || bench.common.transfer == Transfer::ZeroCopy;
        let (sum, written) = match cpus {
            None if !is_in_place => self.by_transfer(bench, &source)?,
            cpus => self.in_place(bench, &source, cpus.as_deref())?,
        };

        let (words, Touch { reads, writes, .. }) = (self.probe.words as u64, self.touch);
        bench.measurement.input_rows = words / self.touch.random_run.unwrap_or(1) as u64;
        bench.measurement.set_bytes(8 * words * (u64::from(reads) + u64::from(writes)));
        bench.record("bytes_per_second", bench.measurement.bytes_per_second().round() as u64);
        bench.verify(|| {
            let mut start = 0;
            for buffer in &written {
                if !buffer.to_vec()?.par_iter().enumerate().all(|(index, &word)| word == start + index as u64) {
                    return Ok(Err("some words were not written".to_owned()));
                }
                start += buffer.len() as u64;
            }
            let is_right = if writes { start == words } else { sum == (words / 2).wrapping_mul(words - 1) };
            Ok(if is_right { Ok(()) } else { Err("some words were missed".to_owned()) })
        })
    }
}

impl Bandwidth {
    fn in_place(&self, bench: &mut Bench, source: &Buffer<u64>, cpus: Option<&[usize]>) -> Result<Touched> {
        let (runtime, common, touch) = (bench.runtime, bench.common, self.touch);
        let mut target = if touch.writes { self.probe.buffer(bench, |_| u64::MAX)? } else { Buffer::from(Vec::new()) };
        let report = report(runtime, common, cpus, source.len() as u64);
        let inputs = [source.view().as_bytes()];
        let sum = if let Some(cpus) = cpus {
            bench.time(&inputs, || {
                Ok(Outcome::new(
                    touch.on_cpus(runtime, cpus, source.as_slice()?, target.as_mut_slice()?)?,
                    report.clone(),
                ))
            })?
        } else {
            let gpu = runtime.gpu(common.first_gpu)?;
            let (stream, mut total) = (gpu.stream("bandwidth")?, runtime.buffer(1, &Placement::device(gpu.ordinal()))?);
            bench.time(&inputs, || {
                gpu.scope(|scope| {
                    let buffers = (scope.lend(source).launchable()?, scope.lend_mut(&mut target).launchable()?);
                    touch.queue(scope.queue_on(&stream)?, buffers, 0, scope.lend_mut(&mut total).launchable()?)
                })?;
                Ok(Outcome::new((), report.clone()))
            })?;
            total.to_vec()?[0]
        };
        Ok((sum, vec![target]))
    }

    fn by_transfer(&self, bench: &mut Bench, source: &Buffer<u64>) -> Result<Touched> {
        if self.touch.random_run.is_some() {
            return Err(Error::unavailable(
                "a transfer moves host memory in order",
                "set `transfer = \"zero-copy\"` for random access",
            )
            .into());
        }
        let (runtime, inputs) = (bench.runtime, [source.view().as_bytes()]);
        let execution = self
            .access_words
            .map(|words| words as u64)
            .into_iter()
            .fold(bench.common.execution.clone(), Execution::morsel_rows);
        let (demand, phase) =
            (Demand::new("bandwidth", &["access"]).inputs(inputs), Transfers { source, touch: self.touch });
        bench.time(&inputs, || runtime.execute(&execution, &demand, |job| job.run(&phase)))
    }
}

/// Moves a buffer as any operator's input and output would be moved.
struct Transfers<'a> {
    source: &'a Buffer<u64>,
    touch: Touch,
}

impl Phase for Transfers<'_> {
    type Morsel = RowRange;
    type Output = Touched;

    fn name(&self) -> &'static str {
        "access"
    }

    fn work(&self) -> Vec<RowRange> {
        RowRange::covering([self.source])
    }

    fn morsel_rows(&self, _: &RowRange, _: Worker) -> RangeInclusive<u64> {
        // 8 to 128 MiB, as for the operators that scan their input.
        1 << 20..=1 << 24
    }

    fn cut(&self, work: &RowRange, size: Size) -> crosslane_runtime::Result<(RowRange, Vec<RowRange>)> {
        Ok(work.cut(size))
    }

    fn needs(&self, morsel: &RowRange, _: Worker) -> Result<Needs<'_>, Error> {
        let words = self.source.view().slice(morsel.rows.clone()).as_bytes();
        let written = if self.touch.writes { words.len() } else { 0 };
        let needs = Needs::default().input(self.touch.reads.then_some(words)).output(8, Destination::Host);
        Ok(needs.output(written, Destination::Placed(self.source.placement().clone())))
    }

    fn run(&self, _: &RowRange, _: CpuTask) -> Result<(), Error> {
        Err(Error::Invalid("only a GPU has transfers".to_owned()))
    }

    fn queue(&self, morsel: &RowRange, task: GpuTask) -> Result<(), Error> {
        let buffers = (task.inputs[0].cast()?, task.outputs[1].cast()?);
        self.touch.queue(task.queue, buffers, morsel.rows.start as u64, task.outputs[0].cast()?)
    }

    fn combine(&self, finished: Vec<Finished<RowRange>>) -> Result<Touched, Error> {
        finished.into_iter().try_fold((0u64, Vec::new()), |(sum, mut written), mut morsel| {
            written.push(morsel.outputs.remove(1).cast()?);
            Ok((sum.wrapping_add(morsel.outputs[0].view().cast::<u64>()?.as_slice()?[0]), written))
        })
    }
}
