//! `operator = "latency"`: one thread follows a random cycle of pointers through a buffer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crosslane_runtime::gpu::{Grid, Source};
use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::Outcome;
use rayon::prelude::*;

use super::probe::{Probe, report};
use super::{Operator, Workload};
use crate::config::{Bytes, Common, Keys};
use crate::data::Footprint;
use crate::data::random::Permutation;
use crate::failure::Result;
use crate::measure::{Bench, expect_room};

pub(super) const OPERATOR: Operator = Operator::new("latency", &["buffer", "bytes", "node", "stride", "steps"], parse);

const CHASE: &str = "
using u64 = unsigned long long;
__global__ void chase(const u64* next, u64 steps, u64* position) {
  u64 index = *position;
  for (u64 step = 0; step < steps; ++step) index = next[index];
  *position = index;
}";

struct Latency {
    probe: Probe,
    stride_words: u64,
    steps: u64,
}

fn parse(keys: &Keys, common: &Common) -> Result<Box<dyn Workload>> {
    let probe = Probe::parse(keys, common)?;
    let Bytes(stride) = keys.get("stride")?.unwrap_or(Bytes(128));
    if stride == 0 || !stride.is_multiple_of(8) || stride / 8 > probe.words as u64 {
        return Err(keys.error("stride", "must be a multiple of 8, from 8 to `bytes`"));
    }
    Ok(Box::new(Latency { probe, stride_words: stride / 8, steps: keys.positive("steps")?.unwrap_or(1 << 18) }))
}

impl Workload for Latency {
    fn footprint(&self, _: &Common) -> Footprint {
        self.probe.footprint(1)
    }

    fn run(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, common, steps) = (bench.runtime, bench.common, self.steps);
        let cpus = self.probe.cpus(runtime, common)?;
        let stops = self.probe.words as u64 / self.stride_words;
        let order = Permutation::new(1, stops - 1);
        let stop_after = |steps: u64| order.get(steps % stops) * self.stride_words;

        expect_room(runtime, 8 * stops)?;
        let next: Vec<_> = (0..stops).into_par_iter().map(|_| AtomicU64::new(0)).collect();
        (0..stops).into_par_iter().for_each(|step| next[order.get(step) as usize].store(stop_after(step + 1), Relaxed));
        let word = |index: u64| next.get((index / self.stride_words) as usize).map_or(0, |next| next.load(Relaxed));
        let cycle = self.probe.buffer(bench, word)?;

        // Each run goes on from where the last one stopped, or it would find its lines in a cache.
        let (position, mut walked) = (AtomicU64::new(stop_after(0)), 0);
        let report = report(runtime, common, cpus.as_ref().map(|cpus| &cpus[..1]), steps);
        let mut on_gpu = match cpus {
            Some(_) => None,
            None => {
                let (gpu, placement) = (runtime.gpu(common.first_gpu)?, Placement::device(common.first_gpu));
                let kernel = gpu.kernel(&Source::new("chase.cu", CHASE), "chase")?;
                Some((gpu, gpu.stream("latency")?, kernel, runtime.buffer_from(&[stop_after(0)], &placement)?))
            }
        };
        bench.time(&[], || {
            if let Some((gpu, stream, kernel, on_gpu)) = &mut on_gpu {
                gpu.scope(|scope| {
                    let (next, position) = (scope.lend(&cycle).launchable()?, scope.lend_mut(on_gpu).launchable()?);
                    // SAFETY: the position and every word of the cycle are indices into the cycle.
                    unsafe { scope.queue_on(stream)?.launch(kernel, Grid::new(1, 1), &[&next, &steps, &position]) }
                })?;
                position.store(on_gpu.to_vec()?[0], Relaxed);
            } else if let Some(cpus) = &cpus {
                let next = cycle.as_slice()?;
                let chase = |_| {
                    position.store((0..steps).fold(position.load(Relaxed), |index, _| next[index as usize]), Relaxed)
                };
                runtime.on_cpus(&cpus[..1], chase)?;
            }
            walked += steps;
            Ok(Outcome::new((), report.clone()))
        })?;

        bench.measurement.input_rows = steps;
        bench.record("nanoseconds", (bench.measurement.seconds.median / steps as f64 * 1e11).round() / 100.0);
        let is_right = position.into_inner() == stop_after(walked);
        bench.verify(|| Ok(if is_right { Ok(()) } else { Err("the chase ended in the wrong place".to_owned()) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_compiles() {
        for architecture in [75, 90] {
            assert!(
                Source::new("chase.cu", CHASE).compile("chase", architecture).unwrap().image().starts_with(b"\x7fELF")
            );
        }
    }
}
