//! What the pipelines of one query share.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::{Mutex, PoisonError};

use crosslane_runtime::Result;
use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Destination, Job};

use super::{DryRun, MOST_TINY_ROWS};
use crate::Tuning;
use crate::cpu::Core;

#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) job: &'a Job<'a>,
    pub(crate) tuning: &'a Tuning,
    pub(crate) core: Core,
    /// Where the query's result is to land.
    pub(crate) home: &'a Placement,
    /// The name of the running pipeline's phase.
    pub(crate) phase: &'static str,
    /// It is drawn for each run, so that no fixed input crowds a hash table. It is odd.
    pub(crate) seed: u64,
    /// Whether the running pipeline's rows go straight to `home`, as the result of a join of relations does.
    is_last: bool,
    /// Whether it is the first part of a pipeline that was cut so that all devices share it.
    is_sifting: bool,
    /// Whether workers read a join's table where the caller has placed it, and get no copies.
    pub(super) shares_tables: bool,
    pub(super) dry_run: &'a DryRun<'a>,
    /// Whether this is that dry run.
    pub(crate) is_dry: bool,
}

impl<'a> Context<'a> {
    /// The name of a query's first pipeline. The others have their numbers after it.
    pub(crate) const PHASE: &'static str = "pipeline";

    pub(crate) fn new(job: &'a Job<'a>, tuning: &'a Tuning, home: &'a Placement, dry_run: &'a DryRun<'a>) -> Self {
        let (core, seed) = (Core::new(job.runtime().topology(), tuning), random_seed());
        Self {
            job,
            tuning,
            core,
            home,
            phase: Self::PHASE,
            seed,
            is_last: false,
            is_sifting: false,
            shares_tables: false,
            dry_run,
            is_dry: false,
        }
    }

    pub(crate) fn reseeded(self) -> Self {
        Self { seed: random_seed(), ..self }
    }

    pub(crate) fn dry(self) -> Self {
        Self { is_dry: true, ..self }
    }

    pub(crate) fn last(self) -> Self {
        Self { is_last: true, ..self }
    }

    /// For rows that are as good as the result. Those for the host leave a GPU at once, while it goes on computing.
    pub(crate) fn near_end(self) -> Self {
        Self { is_last: self.is_last || self.home.memory.is_host_accessible(), ..self }
    }

    /// For a phase that gives about so many rows at most. The host is the sooner done with a few.
    pub(crate) fn giving(self, rows: u64) -> Self {
        if rows <= MOST_TINY_ROWS { self.near_end() } else { self }
    }

    /// For what a pipeline stores on the way to its sink.
    pub(crate) fn midway(self) -> Self {
        Self { is_last: false, ..self }
    }

    pub(super) fn sifting(self) -> Self {
        Self { is_sifting: true, ..self.midway() }
    }

    pub(crate) fn sharing_tables(self, shares_tables: bool) -> Self {
        Self { shares_tables, ..self }
    }

    pub(crate) fn in_phase(self, phase: &'static str) -> Self {
        Self { phase, ..self }
    }

    /// For a pipeline that is this phase of an operator. One of a query keeps its own name.
    pub(crate) fn for_pipeline_of(self, phase: &'static str) -> Self {
        if self.phase.starts_with(Self::PHASE) { self } else { self.in_phase(phase) }
    }

    /// For the pipeline of this index, counted from 0.
    pub(crate) fn for_pipeline(self, index: usize) -> Self {
        // A phase's name lasts for ever, so each is made only once.
        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let (name, mut names) = (Self::name_of(index), NAMES.lock().unwrap_or_else(PoisonError::into_inner));
        let phase = names.get(name.as_str()).copied().unwrap_or_else(|| name.leak());
        names.insert(phase);
        Self { phase, ..self }
    }

    pub(crate) fn name_of(index: usize) -> String {
        if index == 0 { Self::PHASE.to_owned() } else { format!("{} {}", Self::PHASE, index + 1) }
    }

    pub(crate) fn has_gpus(&self) -> bool {
        self.job.gpus(self.phase).len() > 0
    }

    /// For rows that pass through the host. They cross the link several times as fast if it is pinned.
    pub(crate) fn host_memory(&self) -> Placement {
        let first = self.job.gpus(self.phase).next();
        first.map_or_else(Placement::pageable, |(gpu, _)| Placement::pinned().gpu(gpu.ordinal()))
    }

    /// Runs some phases on the CPUs alone if so told, and else on all the query's devices.
    pub(crate) fn on_cpus_if<R>(&self, is_for_cpus: bool, phases: impl FnOnce(&Context) -> Result<R>) -> Result<R> {
        match is_for_cpus && self.has_gpus() {
            true => self.job.on_cpus(|job| phases(&Context { job, ..*self })),
            false => phases(self),
        }
    }

    pub(super) fn on_gpus_if<R>(&self, is_for_gpus: bool, phases: impl FnOnce(&Context) -> Result<R>) -> Result<R> {
        if is_for_gpus { self.job.on_gpus(|job| phases(&Context { job, ..*self })) } else { phases(self) }
    }

    /// Whether it has CPUs and GPUs, and is free to take either kind alone.
    pub(crate) fn may_choose(&self) -> bool {
        self.job.may_choose(self.phase) && !self.is_sifting
    }

    /// Runs a pipeline when it is the query's turn on the GPUs, and again on the CPUs if those run out of memory.
    pub(crate) fn in_turn<R>(&self, pipeline: impl Fn(&Context) -> Result<R>) -> Result<R> {
        if self.is_dry {
            pipeline(self)
        } else {
            self.job.in_turn(self.phase, |job| pipeline(&Context { job, ..*self }))
        }
    }

    /// The part of its budget that a GPU keeps free to work in. It spills what would leave less.
    pub(crate) fn headroom(&self) -> u64 {
        self.job.gpus(self.phase).map(|(_, budget)| budget / 2).max().unwrap_or(0)
    }

    /// Whether the running pipeline's rows are wanted on the host.
    pub(super) fn is_for_host(&self) -> bool {
        self.is_last && self.home.memory.is_host_accessible()
    }

    pub(crate) fn destination(&self) -> Destination {
        match self.is_last {
            true => Destination::Placed(self.home.clone()),
            false => Destination::Worker { headroom: self.headroom() },
        }
    }
}

/// It is odd.
pub(crate) fn random_seed() -> u64 {
    std::hash::RandomState::new().hash_one(()) | 1
}
