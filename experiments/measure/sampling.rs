//! Times an operator, and keeps everything else out of its samples.

use std::time::{Duration, Instant};

use crosslane_runtime::memory::{Location, Memory, Placement, Pool, View};
use crosslane_runtime::schedule::{Devices, Outcome, Report};

use super::l2::Flusher;
use super::measurement::{Energy, Scratch};
use super::power::PowerMeter;
use super::throttling::Throttling;
use super::{Bench, Purpose, Seconds, timeline};
use crate::failure::Result;
use crate::text::percent;

/// Without a target, more noise than this gives a warning.
const USUAL_NOISE: f64 = 0.05;
/// Under a target for the noise. With fewer, the quartiles say little.
const SAMPLES: std::ops::RangeInclusive<usize> = 5..=10_000;

/// Calls the operator, and drops or keeps its output. That it is no generic spares each caller a copy of the loop.
trait Calls {
    fn drop_output(&mut self);
    fn call(&mut self) -> crosslane_runtime::Result<Report>;
}

impl<T, F: FnMut() -> crosslane_runtime::Result<Outcome<T>>> Calls for (F, Option<T>) {
    fn drop_output(&mut self) {
        self.1 = None;
    }

    fn call(&mut self) -> crosslane_runtime::Result<Report> {
        Ok(self.0()?.map(|output| self.1 = Some(output)).report)
    }
}

impl<'a> Bench<'a> {
    /// Runs the warm-ups and the samples of an operator that reads this memory, and gives its last result.
    pub fn time<T>(
        &mut self,
        inputs: &[View<u8>],
        operator: impl FnMut() -> crosslane_runtime::Result<Outcome<T>>,
    ) -> Result<T> {
        let mut calls = (operator, None);
        self.time_calls(inputs, &mut calls)?;
        Ok(calls.1.expect("there is at least one repetition"))
    }

    fn time_calls(&mut self, inputs: &[View<u8>], calls: &mut dyn Calls) -> Result<()> {
        let (runtime, common, runs_once) =
            (self.runtime, self.common, !matches!(self.purpose, Purpose::Samples { .. }));
        let mut flushers = Flusher::for_inputs(runtime, if common.flushes_l2 { inputs } else { &[] })?;
        self.measurement.flushed_l2 = !flushers.is_empty();
        let is_measured = self.wants_result();
        let mut reset = |calls: &mut dyn Calls| {
            calls.drop_output();
            let mut unified = inputs.iter().filter(|input| is_measured && input.placement().memory == Memory::Unified);
            unified.try_for_each(|input| input.prefetch(Location::Host))?;
            flushers.iter_mut().try_for_each(Flusher::flush)
        };

        let (mut samples, mut began, mut meter) = (Vec::new(), None, None);
        let start_meter = || (common.measures_energy && !runs_once).then(|| PowerMeter::start(runtime)).flatten();
        for run in 0u64.. {
            if run >= common.warmup && samples.is_empty() {
                began = Some((Throttling::read(runtime), Instant::now()));
                meter = self.runs_add_up.then(start_meter).flatten();
            }
            reset(calls)?;
            let (sample, compiled, grew) = self.sample(calls)?;
            // Set-up overlaps with other workers' work, so its time cannot be subtracted: the run is
            // made again. Growth in a later run is a cost that the operator would go on having.
            if runs_once || (run >= common.warmup && !compiled && !(run == 0 && grew)) {
                samples.push(sample);
            }
            if runs_once || began.as_ref().is_some_and(|(_, start)| self.has_enough(&samples, start.elapsed())) {
                break;
            }
        }
        self.measurement
            .warnings
            .extend(began.iter().flat_map(|(before, _)| Throttling::read(runtime).warnings_since(before)));
        let uses_gpus = samples.iter().any(|(_, report)| report.devices != Devices::Cpu);
        // Where it can, the meter has runs of its own, so that its polling disturbs no sample.
        if uses_gpus && !self.runs_add_up {
            meter = start_meter();
            while meter.as_ref().is_some_and(|meter| !meter.is_done()) {
                calls.drop_output();
                calls.call()?;
            }
        }
        let watts = meter.filter(|_| uses_gpus).and_then(|meter| meter.watts());
        // As with a sample, a run that compiles a kernel is made again. An epoch of transactions may be the first to need one.
        let mut needs_timeline = self.purpose == (Purpose::Samples { wants_timeline: true });
        while needs_timeline {
            reset(calls)?;
            let compiled = runtime.compile_time();
            let (start, (report, activities)) = (Instant::now(), runtime.record(|| calls.call()));
            self.timeline = report.map(|_| timeline::spans(activities, start))?;
            needs_timeline = runtime.compile_time() > compiled;
        }

        let measurement = &mut self.measurement;
        measurement.input_bytes = inputs.iter().map(|input| input.len() as u64).sum();
        let report = measurement.summarise(samples);
        let Seconds { median, noise, .. } = measurement.seconds;
        measurement.energy = watts.map(|watts| Energy { watts, joules: watts * median });
        if let Some(noise) = noise.filter(|&noise| noise > common.noise.unwrap_or(USUAL_NOISE)) {
            let remedy = if common.noise.is_some() { "raise `time_limit`" } else { "set `noise` to take more" };
            measurement
                .warnings
                .push(format!("the samples are noisy, with a median good to ±{}; {remedy}", percent(noise)));
        }
        if !runs_once {
            measurement.ceiling = self.kept.ceilings.for_run(runtime, common, inputs, &report, median);
        }
        Ok(())
    }

    fn has_enough(&self, samples: &[(Duration, Report)], spent: Duration) -> bool {
        let Some(target) =
            self.common.noise.filter(|_| spent < self.common.time_limit && samples.len() < *SAMPLES.end())
        else {
            return samples.len() as u64 >= self.common.repetitions;
        };
        // Sorting after each of thousands of short samples would take longer than they do.
        let is_due = samples.len().is_multiple_of(1 + samples.len() / 100);
        let noise = || Seconds::of(samples.iter().map(|sample| sample.0.as_secs_f64()).collect()).noise;
        samples.len() >= (self.common.repetitions as usize).max(*SAMPLES.start()) && is_due && noise() <= Some(target)
    }

    /// Also says whether it compiled a kernel, and whether it grew a pool.
    fn sample(&mut self, calls: &mut dyn Calls) -> Result<((Duration, Report), bool, bool)> {
        let pools = self.pools();
        let growth_time = || pools.iter().map(|(_, pool)| pool.usage().growth_time).sum::<Duration>();
        pools.iter().for_each(|(_, pool)| pool.reset_peak());
        let held = Vec::from_iter(pools.iter().map(|(_, pool)| pool.usage().current));
        let (compiled, grown) = (self.runtime.compile_time(), growth_time());

        let mut timed = || {
            let start = Instant::now();
            calls.call().map(|report| (start.elapsed(), report))
        };
        let (time, report) = match (self.purpose == Purpose::Profile).then(|| self.runtime.gpu(self.common.first_gpu)) {
            Some(Ok(gpu)) => gpu.profile(timed)?,
            _ => timed(),
        }?;

        let (compile, growth) = (self.runtime.compile_time() - compiled, growth_time() - grown);
        self.measurement.setup.compile += compile.as_secs_f64();
        self.measurement.setup.pool_growth += growth.as_secs_f64();
        let host = pools.iter().zip(held).filter(|((memory, _), _)| *memory != Memory::Device);
        let host = host.map(|((_, pool), held)| pool.usage().peak.saturating_sub(held)).sum();
        self.measurement.scratch_bytes = Scratch { host, gpu: report.peak_gpu_bytes };
        Ok(((time, report), !compile.is_zero(), !growth.is_zero()))
    }

    fn pools(&self) -> Vec<(Memory, &'a Pool)> {
        let on_gpus = self.runtime.open_gpus().map(|gpu| Placement::device(gpu.ordinal()));
        let placements = [Placement::pageable(), Placement::pinned()].into_iter().chain(on_gpus);
        placements.filter_map(|placement| Some((placement.memory, self.runtime.pool(&placement).ok()?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use crosslane_runtime::Runtime;
    use crosslane_runtime::gpu::Source;
    use crosslane_runtime::memory::Numa;

    use super::*;
    use crate::config::{Common, ExperimentFile};

    fn common(keys: &str) -> Common {
        let file =
            ExperimentFile::parse("test".as_ref(), format!("[[experiment]]\ndevices = 'cpu'\n{keys}"), &[]).unwrap();
        Common::parse(&file.points(None).unwrap()[0], &[], &[]).unwrap()
    }

    #[test]
    fn a_first_run_that_grows_a_pool_is_not_a_sample() {
        let (runtime, common) = (Runtime::new().unwrap(), common("warmup = 0\nrepetitions = 2"));
        for expected_runs in [3, 2] {
            let (mut kept, mut runs) = (Default::default(), 0);
            let allocate = || {
                runs += 1;
                let buffer = runtime.buffer::<u8>(1, &Placement::pageable().numa(Numa::Interleave))?;
                Ok(Outcome::new(buffer, Report::default()))
            };
            let mut bench =
                Bench::new(&runtime, &common, &mut kept, Purpose::Samples { wants_timeline: false }).unwrap();
            bench.time(&[], allocate).unwrap();
            assert_eq!((runs, bench.measurement.seconds.samples.len()), (expected_runs, 2));
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_run_that_compiles_a_kernel_gives_no_timeline() {
        let (runtime, common) = (Runtime::new().unwrap(), common("warmup = 0\nrepetitions = 1\nenergy = false"));
        let (gpu, mut kept, mut runs) = (runtime.gpu(0).unwrap(), Default::default(), 0);
        let compile_late = || {
            runs += 1;
            if runs == 2 {
                gpu.kernel(&Source::new("late.cu", "__global__ void late() {}"), "late")?;
            }
            Ok(Outcome::new((), Report::default()))
        };
        let mut bench = Bench::new(&runtime, &common, &mut kept, Purpose::Samples { wants_timeline: true }).unwrap();
        bench.time(&[], compile_late).unwrap();
        assert_eq!(runs, 3, "a sample, the run that compiled, and the timeline's");
    }

    #[test]
    fn sampling_goes_on_to_the_noise_target_or_the_time_limit() {
        let (runtime, common) =
            (Runtime::new().unwrap(), common("repetitions = 3\nnoise = '2%'\ntime_limit = '1 min'"));
        let mut kept = Default::default();
        let bench = Bench::new(&runtime, &common, &mut kept, Purpose::Samples { wants_timeline: false }).unwrap();
        let has_enough = |count: u64, spent| {
            let samples = (0..count).map(|sample| (Duration::from_millis(95 + sample % 2 * 10), Report::default()));
            bench.has_enough(&Vec::from_iter(samples), Duration::from_secs(spent))
        };
        assert_eq!(
            [(2, 99), (3, 99), (1, 0), (60, 0), (64, 0)].map(|(count, spent)| has_enough(count, spent)),
            [false, true, false, false, true]
        );
    }
}
