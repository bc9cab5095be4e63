//! Times an operator, and keeps everything else out of its samples.

mod ceiling;
mod measurement;

use std::any::Any;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crosslane_operators::{Relation, Value};
use crosslane_runtime::memory::{Location, Memory, Placement, Pool, Residence, View};
use crosslane_runtime::schedule::{Devices, Report};
use crosslane_runtime::{Error, Runtime};

use self::ceiling::Ceilings;
pub(crate) use self::measurement::Measurement;
use self::measurement::{Scratch, Setup};
use crate::config::Common;
use crate::failure::Result;

/// What a reference found wrong, if anything.
pub(crate) type Verdict = Result<(), String>;

pub(crate) fn compare<T: PartialEq + std::fmt::Debug>(found: T, expected: T) -> Verdict {
    if found == expected { Ok(()) } else { Err(format!("the result is {found:?}, and the reference {expected:?}")) }
}

/// What lasts from one point to the next.
#[derive(Default)]
pub(crate) struct Kept {
    ceilings: Ceilings,
    /// The data that was loaded last, and what identifies it.
    data: Option<(String, Rc<dyn Any>)>,
}

/// Measures one point.
pub(crate) struct Bench<'a> {
    pub(crate) runtime: &'a Runtime,
    pub(crate) common: &'a Common,
    kept: &'a mut Kept,
    profile: bool,
    so_far: Measurement,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(runtime: &'a Runtime, common: &'a Common, kept: &'a mut Kept, profile: bool) -> Result<Self> {
        if matches!(common.devices, Devices::Gpu | Devices::CpuAndGpu) {
            runtime.check_cuda()?;
            runtime.gpu(common.first_gpu)?;
        }
        Ok(Self { runtime, common, kept, profile, so_far: Measurement::default() })
    }

    /// Loads data, unless the last point loaded the same.
    pub(crate) fn load_shared<T: 'static>(
        &mut self,
        identity: String,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<Rc<T>> {
        let same =
            self.kept.data.as_ref().filter(|data| data.0 == identity).and_then(|data| data.1.clone().downcast().ok());
        let data = same.map_or_else(|| self.load(load).map(Rc::new), Ok)?;
        self.kept.data = Some((identity, data.clone()));
        Ok(data)
    }

    pub(crate) fn load<T>(&mut self, load: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.kept.data.take().is_some() {
            self.runtime.trim();
        }
        let (_span, start) = (tracing::info_span!("load").entered(), Instant::now());
        load().inspect(|_| self.so_far.setup.load += start.elapsed().as_secs_f64())
    }

    /// Records where a relation landed, and returns its memory for [`Bench::time`].
    pub(crate) fn input<'r, K: Value>(&mut self, name: &str, relation: &'r Relation<K>) -> Vec<View<'r, u8>> {
        self.so_far.note_placement(name, relation.chunks().iter().map(|chunk| chunk.keys().residence()));
        relation.views().collect()
    }

    pub(crate) fn note_placement(&mut self, name: &str, residence: Residence) {
        self.so_far.note_placement(name, [residence].into_iter());
    }

    /// Runs the warm-ups and the samples, and returns the last output.
    pub(crate) fn time<T>(
        &mut self,
        inputs: &[View<u8>],
        mut operator: impl FnMut() -> Result<(T, Report)>,
    ) -> Result<(T, Measurement)> {
        let (warmup, repetitions) = if self.profile { (0, 1) } else { (self.common.warmup, self.common.repetitions) };
        let (pools, mut setup, mut scratch) = (self.pools(), self.so_far.setup, Scratch::default());
        let (mut samples, mut last) = (Vec::new(), None);
        for run in 0u64.. {
            drop(last.take());
            let mut unified = inputs.iter().filter(|input| input.placement().memory == Memory::Unified);
            unified.try_for_each(|input| input.prefetch(Location::Host))?;
            pools.iter().for_each(|(_, pool)| pool.reset_peak());
            let held: Vec<_> = pools.iter().map(|(_, pool)| pool.usage().current).collect();
            let (compiled, grown) = (self.runtime.compile_time(), growth_time(&pools));

            let ((output, report), time) = self.sample(&mut operator)?;

            let (compile, growth) = (self.runtime.compile_time() - compiled, growth_time(&pools) - grown);
            setup = Setup {
                compile: setup.compile + compile.as_secs_f64(),
                pool_growth: setup.pool_growth + growth.as_secs_f64(),
                ..setup
            };
            let host = pools.iter().zip(held).filter(|((memory, _), _)| *memory != Memory::Device);
            scratch = Scratch {
                host: host.map(|((_, pool), held)| pool.usage().peak - held).sum(),
                gpu: report.peak_gpu_bytes,
            };
            // Set-up overlaps with other workers' work, so its time cannot be subtracted: the run is
            // made again. Growth in a later run is a cost that the operator would go on having.
            let was_set_up = !compile.is_zero() || (run == 0 && !growth.is_zero());
            if self.profile || (run >= warmup && !was_set_up) {
                samples.push((time, report));
            }
            last = Some(output);
            if samples.len() as u64 == repetitions {
                break;
            }
        }

        let mut measurement = Measurement { setup, scratch_bytes: scratch, ..std::mem::take(&mut self.so_far) };
        measurement.input_bytes = inputs.iter().map(|input| input.len() as u64).sum();
        let report = measurement.summarise(samples);
        if !self.profile {
            measurement.ceiling =
                self.kept.ceilings.for_run(self.runtime, self.common, inputs, &report, measurement.seconds.median);
        }
        Ok((last.expect("there is at least one repetition"), measurement))
    }

    fn sample<T>(&self, operator: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
        let timed = || {
            let start = Instant::now();
            operator().map(|output| (output, start.elapsed()))
        };
        match self.profile.then(|| self.runtime.gpu(self.common.first_gpu)) {
            Some(Ok(gpu)) => gpu.profile(timed)?,
            _ => timed(),
        }
    }

    fn pools(&self) -> Vec<(Memory, &'a Pool)> {
        let on_gpus = self.runtime.open_gpus().map(|gpu| Placement::device(gpu.ordinal()));
        let placements = [Placement::pageable(), Placement::pinned()].into_iter().chain(on_gpus);
        placements.filter_map(|placement| Some((placement.memory, self.runtime.pool(&placement).ok()?))).collect()
    }

    /// Runs the reference, unless verification is off.
    pub(crate) fn verify(&self, measurement: &mut Measurement, check: impl FnOnce() -> Result<Verdict>) -> Result<()> {
        if self.common.verify && !self.profile {
            let start = Instant::now();
            measurement.verdict = Some(check()?);
            measurement.setup.verify = start.elapsed().as_secs_f64();
        }
        Ok(())
    }
}

fn growth_time(pools: &[(Memory, &Pool)]) -> Duration {
    pools.iter().map(|(_, pool)| pool.usage().growth_time).sum()
}

/// Makes room for a reference's own vectors, which come from no pool, or says that there is none.
pub(crate) fn expect_room(runtime: &Runtime, bytes: u64) -> Result<()> {
    let free = runtime.free_host_memory();
    if bytes > free {
        let cause = Error::out_of_memory(Memory::Pageable, bytes, free);
        return Err(Error::unavailable(format!("cannot verify the result: {cause}"), "set `verify = false`").into());
    }
    runtime.trim();
    Ok(())
}

#[cfg(test)]
mod tests {
    use crosslane_runtime::memory::Numa;

    use super::*;

    #[test]
    fn a_first_run_that_grows_a_pool_is_not_a_sample() {
        let config = "[[experiment]]\ndevices = 'cpu'\nwarmup = 0\nrepetitions = 2";
        let point = &crate::config::points("test".as_ref(), config, &[], None).unwrap()[0];
        let (runtime, common) = (Runtime::new().unwrap(), Common::parse(&point.keys(), &[], &[]).unwrap());
        for expected_runs in [3, 2] {
            let (mut kept, mut runs) = (Kept::default(), 0);
            let allocate = || {
                runs += 1;
                Ok((runtime.buffer::<u8>(1, &Placement::pageable().numa(Numa::Interleave))?, Report::default()))
            };
            let (_, measurement) =
                Bench::new(&runtime, &common, &mut kept, false).unwrap().time(&[], allocate).unwrap();
            assert_eq!((runs, measurement.seconds.samples.len()), (expected_runs, 2));
        }
    }
}
