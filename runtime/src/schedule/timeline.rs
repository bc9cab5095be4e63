//! Records what each worker did, and when.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use crate::gpu::{Event, Stream};
use crate::{Result, Runtime, lock};

/// A morsel that a worker computed or copied. See [`Runtime::record`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Activity {
    /// Such as `node 0 cpu 3`, `gpu:0 compute` or `gpu:0 copy in`.
    pub worker: String,
    /// The phase that the morsel belongs to.
    pub phase: &'static str,
    /// The morsel's rows.
    pub rows: u64,
    /// When it began and ended.
    pub time: Range<Instant>,
}

#[derive(Default)]
pub(crate) struct Timeline {
    recorders: AtomicUsize,
    activities: Mutex<Vec<Activity>>,
}

struct Recorder<'a>(&'a Timeline);

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        let mut activities = lock(&self.0.activities);
        if self.0.recorders.fetch_sub(1, Relaxed) == 1 {
            activities.clear();
        }
    }
}

impl Timeline {
    pub(super) fn is_recording(&self) -> bool {
        self.recorders.load(Relaxed) > 0
    }

    pub(super) fn add(&self, activity: Activity) {
        lock(&self.activities).push(activity);
    }
}

impl Runtime {
    /// Calls `work`, and lists what all of this runtime's workers did meanwhile.
    ///
    /// Time stamps on a GPU cost some microseconds for each morsel, so do not time the same call.
    ///
    /// ```
    /// let runtime = crosslane_runtime::Runtime::new()?;
    /// let (sum, activities) = runtime.record(|| runtime.activity("main thread", "add", 2, || 1 + 1));
    /// assert_eq!((sum, activities[0].phase), (2, "add"));
    /// # Ok::<(), crosslane_runtime::Error>(())
    /// ```
    pub fn record<R>(&self, work: impl FnOnce() -> R) -> (R, Vec<Activity>) {
        let (timeline, start) = (self.timeline(), Instant::now());
        timeline.recorders.fetch_add(1, Relaxed);
        let (_recorder, result) = (Recorder(timeline), work());
        let activities = lock(&timeline.activities).iter().filter(|done| done.time.start >= start).cloned().collect();
        (result, activities)
    }

    /// Calls `work`, as an activity for [`Runtime::record`]. Morsels of a [`Phase`](super::Phase) need no such call.
    pub fn activity<R>(&self, worker: impl ToString, phase: &'static str, rows: u64, work: impl FnOnce() -> R) -> R {
        let (start, result) = (self.timeline().is_recording().then(Instant::now), work());
        if let Some(start) = start {
            self.timeline().add(Activity { worker: worker.to_string(), phase, rows, time: start..Instant::now() });
        }
        result
    }
}

/// Tells a GPU's time stamps in the host's time.
pub(super) struct GpuClock {
    origin: Event,
    on_host: Instant,
}

impl GpuClock {
    pub(super) fn start(idle: &Stream) -> Result<Self> {
        let origin = idle.timestamp()?;
        origin.wait().map(|()| Self { origin, on_host: Instant::now() })
    }

    pub(super) fn read(&self, stamps: &Range<Event>) -> Result<Range<Instant>> {
        Ok(self.on_host + stamps.start.since(&self.origin)?..self.on_host + stamps.end.since(&self.origin)?)
    }
}
