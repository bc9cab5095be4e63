//! Measures the power that GPUs draw, by NVML's counter of their energy.
//!
//! That counter moves only about ten times a second, which is too seldom for most samples. So a thread watches it, and the
//! power is taken between the first and the last moment at which it was seen to move.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crosslane_runtime::Runtime;

use crate::machine;

const POLLING: Duration = Duration::from_millis(2);
/// Between the two moments. A shorter time would make the error of polling count.
const SHORTEST: Duration = Duration::from_millis(80);
/// After this, a counter that has not moved is given up.
const PATIENCE: Duration = Duration::from_secs(1);

/// A moment at which a counter moved, with the millijoules that it then showed.
type Step = (Instant, u64);

pub(super) struct PowerMeter {
    /// The first and the latest step of each GPU.
    steps: Arc<Mutex<Vec<Option<[Step; 2]>>>>,
    started: Instant,
    /// Dropping it ends the thread.
    _alive: mpsc::Sender<()>,
}

impl PowerMeter {
    /// `None` unless there is an open GPU, and NVML counts the energy of each.
    pub(super) fn start(runtime: &Runtime) -> Option<Self> {
        let device = |pci: &str| machine::nvml()?.device_by_pci_bus_id(pci).ok();
        let devices = runtime.open_gpus().map(|gpu| device(&gpu.properties().pci)).collect::<Option<Vec<_>>>()?;
        Self::watch(move || devices.iter().map(|device| device.total_energy_consumption().ok()).collect())
    }

    fn watch(mut read: impl FnMut() -> Option<Vec<u64>> + Send + 'static) -> Option<Self> {
        let mut latest = read().filter(|counters| !counters.is_empty())?;
        let (steps, (_alive, stop)) = (Arc::new(Mutex::new(vec![None; latest.len()])), mpsc::channel());
        let meter = Self { steps: steps.clone(), started: Instant::now(), _alive };
        std::thread::spawn(move || {
            while stop.recv_timeout(POLLING) == Err(RecvTimeoutError::Timeout)
                && let Some(counters) = read()
            {
                let (now, mut steps) = (Instant::now(), steps.lock().expect("no holder panics"));
                for (gpu, &counter) in counters.iter().enumerate().filter(|&(gpu, &counter)| counter != latest[gpu]) {
                    steps[gpu].get_or_insert([(now, counter); 2])[1] = (now, counter);
                }
                latest = counters;
            }
        });
        Some(meter)
    }

    /// Whether more work would make no difference to what it can say.
    pub(super) fn is_done(&self) -> bool {
        self.watts().is_some() || self.started.elapsed() > PATIENCE
    }

    /// Of all GPUs together.
    pub(super) fn watts(&self) -> Option<f64> {
        self.steps.lock().expect("no holder panics").iter().map(|steps| watts_between((*steps)?)).sum()
    }
}

fn watts_between([(start, before), (end, after)]: [Step; 2]) -> Option<f64> {
    let millijoules = after.checked_sub(before).filter(|_| end - start >= SHORTEST)?;
    Some(millijoules as f64 / 1e3 / (end - start).as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn power_is_taken_between_two_steps_that_are_far_enough_apart() {
        let start = Instant::now();
        let after =
            |milliseconds| watts_between([(start, 5000), (start + Duration::from_millis(milliseconds), 55_000)]);
        assert_eq!([after(125), after(10)], [Some(400.0), None]);
    }

    #[test]
    fn a_counter_that_never_moves_gives_no_power() {
        let meter = PowerMeter::watch(|| Some(vec![7])).unwrap();
        while !meter.is_done() {
            std::thread::sleep(POLLING);
        }
        assert_eq!(meter.watts(), None);
        assert!(PowerMeter::watch(|| Some(Vec::new())).is_none());
    }
}
