//! The scheduling policy: which worker takes which work next, and how much of it.
//!
//! It has no threads and no clock of its own, so that simulated workers can test it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use super::Morsel;
use crate::memory::Location;
use crate::topology::Topology;

/// Where a worker runs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Affinity {
    pub(super) node: usize,
    pub(super) gpu: Option<usize>,
}

pub(super) struct Dispatcher<M> {
    queues: Vec<WorkQueue<M>>,
    workers: Vec<WorkerState>,
}

struct WorkQueue<M> {
    work: VecDeque<M>,
    rows: u64,
}

struct WorkerState {
    is_gpu: bool,
    /// The queues that it may take from, nearest first.
    queues: Vec<usize>,
    /// Rows a second, once it has finished a morsel.
    rate: Option<f64>,
    finished: u64,
    /// Rows taken and not finished.
    backlog: u64,
    /// When it began on the oldest of those.
    busy_since: f64,
    active: bool,
}

/// A piece of work, from which the worker should cut a morsel of about `rows`.
pub(super) struct Offer<M> {
    pub(super) work: M,
    pub(super) rows: u64,
    pub(super) queue: usize,
}

impl<M: Morsel> Dispatcher<M> {
    pub(super) fn new(work: Vec<M>, affinities: &[Affinity], topology: &Topology) -> Self {
        let mut by_location = BTreeMap::new();
        for piece in work {
            let queue = by_location.entry(piece.location()).or_insert(WorkQueue { work: VecDeque::new(), rows: 0 });
            queue.rows += piece.rows();
            queue.work.push_back(piece);
        }
        let worker = |affinity: &Affinity| {
            let distance = |location: &Location| match *location {
                Location::Gpu(gpu) if affinity.gpu == Some(gpu) => Some(0),
                // A GPU computes on its own memory faster than anyone could copy it out.
                Location::Gpu(gpu) => affinities.iter().all(|other| other.gpu != Some(gpu)).then_some(u64::MAX),
                Location::Node(node) => Some(2 * topology.distance(affinity.node, node)),
                Location::Host => Some(2 * topology.distance(affinity.node, affinity.node) + 1),
            };
            let mut queues: Vec<_> =
                by_location.keys().zip(0..).filter_map(|(at, index)| Some((distance(at)?, index))).collect();
            queues.sort_unstable();
            let queues = queues.into_iter().map(|(_, index)| index).collect();
            WorkerState {
                is_gpu: affinity.gpu.is_some(),
                queues,
                rate: None,
                finished: 0,
                backlog: 0,
                busy_since: 0.0,
                active: true,
            }
        };
        Self { workers: affinities.iter().map(worker).collect(), queues: by_location.into_values().collect() }
    }

    /// The worker's next work, or `None` if it should stop. Follow it with [`Dispatcher::accept`].
    pub(super) fn offer(
        &mut self,
        worker: usize,
        now: f64,
        sizes: impl Fn(&M) -> RangeInclusive<u64>,
    ) -> Option<Offer<M>> {
        if !self.workers[worker].active {
            return None;
        }
        let offer =
            self.workers[worker].queues.iter().find_map(|&queue| Some((queue, self.queues[queue].work.front()?)));
        let sized = offer.and_then(|(queue, work)| Some((queue, self.morsel_rows(worker, queue, now, sizes(work))?)));
        let Some((queue, rows)) = sized else {
            self.workers[worker].active = false;
            return None;
        };
        let work = self.queues[queue].work.pop_front()?;
        self.queues[queue].rows -= work.rows();
        Some(Offer { work, rows, queue })
    }

    /// Notes that the worker took `rows` of an offer, and puts back the rest.
    pub(super) fn accept(&mut self, worker: usize, now: f64, rows: u64, queue: usize, rest: Vec<M>) {
        let state = &mut self.workers[worker];
        if state.backlog == 0 {
            state.busy_since = now;
        }
        state.backlog += rows;
        for piece in rest.into_iter().rev() {
            self.queues[queue].rows += piece.rows();
            self.queues[queue].work.push_front(piece);
        }
    }

    /// Takes back what a worker's morsel left undone. That worker goes on, even if it had been told to stop.
    pub(super) fn resume(&mut self, worker: usize, rest: M) {
        self.workers[worker].active = true;
        let queue = &mut self.queues[self.workers[worker].queues[0]];
        queue.rows += rest.rows();
        queue.work.push_front(rest);
    }

    /// Notes that the worker finished its oldest morsel.
    pub(super) fn finish(&mut self, worker: usize, now: f64, rows: u64) {
        let state = &mut self.workers[worker];
        let measured = rows.max(1) as f64 / (now - state.busy_since).max(1e-9);
        // The harmonic mean, which one morsel that seemed to take no time cannot blow up.
        state.rate = Some(state.rate.map_or(measured, |rate| 2.0 / (1.0 / rate + 1.0 / measured)));
        state.finished += rows;
        state.backlog -= rows;
        state.busy_since = now;
    }

    /// A part of the worker's fair share of what is left, so that morsels shrink toward the end.
    /// `None` if faster workers would finish everything before this one finished its smallest.
    fn morsel_rows(&self, worker: usize, queue: usize, now: f64, sizes: RangeInclusive<u64>) -> Option<u64> {
        /// Workers nearer in rate than this count as equals, since rates are noisy.
        const CLEARLY_FASTER: f64 = 1.5;
        let (me, (smallest, largest)) = (&self.workers[worker], sizes.into_inner());
        let sharers = self.workers.iter().filter(|other| other.active && other.queues.contains(&queue));
        if sharers.clone().count() == 1 {
            return Some(largest);
        }
        let Some(rate) = me.rate else { return Some(smallest) };
        let left = me.queues.iter().map(|&queue| self.queues[queue].rows).sum::<u64>() as f64;

        let faster = sharers.clone().filter(|other| other.rate.is_some_and(|other| other > CLEARLY_FASTER * rate));
        let faster = faster.filter(|other| me.queues.iter().all(|queue| other.queues.contains(queue)));
        let their_rate: f64 = faster.clone().filter_map(|other| other.rate).sum();
        let their_rows = left + faster.map(|other| other.rows_ahead(now)).sum::<f64>();
        if their_rate > 0.0 && (me.rows_ahead(now) + left.min(smallest as f64)) / rate > their_rows / their_rate {
            return None;
        }

        let total_rate: f64 = sharers.clone().map(|other| other.rate.unwrap_or(rate)).sum();
        if sharers.clone().all(|other| !other.is_gpu) {
            return Some(((left * rate / total_rate / 2.0) as u64).clamp(smallest, largest));
        }
        // A GPU has several morsels in flight, whose rows count among those that are still to be done.
        let unfinished = left + sharers.map(|other| other.rows_ahead(now)).sum::<f64>();
        Some(
            me.rows_beside_gpus(unfinished * rate / total_rate - me.rows_ahead(now), rate * now)
                .clamp(smallest, largest),
        )
    }
}

impl WorkerState {
    /// Its next morsel in a phase that has GPUs, from its fair share and the rows that it could have done so far.
    fn rows_beside_gpus(&self, share: f64, rows_so_far: f64) -> u64 {
        if self.is_gpu {
            return (share / 4.0) as u64;
        }
        // Each morsel of a CPU may leave pieces for a GPU to gather, so none but the last is a tiny part of the phase.
        let rows = (share / 3.0).max(share.min(rows_so_far / 8.0));
        // A GPU's first morsels understate its rate, or have yet to end. Growing step by step leaves time to learn it.
        (rows as u64).min(3 * self.finished)
    }

    /// The part of its backlog that it has probably not done yet.
    fn rows_ahead(&self, now: f64) -> f64 {
        (self.backlog as f64 - self.rate.unwrap_or(0.0) * (now - self.busy_since)).max(0.0)
    }
}
