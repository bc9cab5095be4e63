//! What the workers did in one run of a point, as it is stored.

use std::time::Instant;

use crosslane_runtime::schedule::Activity;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) worker: String,
    pub(crate) phase: String,
    pub(crate) rows: u64,
    /// These two are nanoseconds since the operator's call.
    pub(crate) start: u64,
    pub(crate) end: u64,
}

/// By worker, and then by time.
pub(super) fn spans(activities: Vec<Activity>, call: Instant) -> Vec<Span> {
    let mut spans = Vec::from_iter(activities.into_iter().map(|Activity { worker, phase, rows, time, .. }| {
        let [start, end] = [time.start, time.end].map(|moment| (moment - call).as_nanos() as u64);
        Span { worker, phase: phase.to_owned(), rows, start, end }
    }));
    spans.sort_by(|a, b| natord::compare(&a.worker, &b.worker).then(a.start.cmp(&b.start)));
    spans
}
