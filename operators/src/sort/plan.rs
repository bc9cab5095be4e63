//! The phases of one sort.

use std::sync::Arc;

use crosslane_runtime::Result;
use crosslane_runtime::schedule::{Demand, Devices, Job};

use super::cpu_compare::Comparator;
use super::gpu::GpuSort;
use super::key_ranges::{GPU_GROUP_ROWS, KeyRanges};
use super::phase::{Cutter, SortPhase, Sorted};
use super::runs::Runs;
use super::spans::Spans;
use crate::cpu::Core;
use crate::gpu::Carrier;
use crate::morsel::{self, Columns};
use crate::options::Options;
use crate::order::{GpuFunction, Natural};
use crate::partition::phase::{self as partition, PartitionPhase, Piece, Target};
use crate::row::Format;
use crate::source::Source;

pub(super) enum Method<'a> {
    Radix(Natural),
    Compare(Arc<dyn Comparator + 'a>),
}

pub(super) struct Plan<'a> {
    pub(super) method: Method<'a>,
    pub(super) on_gpu: Option<GpuFunction>,
    pub(super) options: &'a Options,
}

impl Method<'_> {
    pub(super) fn is_less(&self, first: &[u8], second: &[u8]) -> bool {
        match self {
            Self::Radix(order) => order.rank_of_bytes(first) < order.rank_of_bytes(second),
            Self::Compare(comparator) => comparator.holds(first, second),
        }
    }
}

impl<'a> Plan<'a> {
    pub(super) fn demand(&self, input: &Source) -> Demand {
        const PHASES: &[&str] = &[partition::NAME, Spans::NAME, Runs::NAME];
        let (name, rate) = match self.method {
            Method::Radix(_) => ("radix sort", 0.6e9),
            Method::Compare(_) => ("merge sort", 0.1e9),
        };
        // The scratch and the positions of an argsort count too.
        let row_bytes = 2 * input.format().output_widths().iter().sum::<usize>();
        morsel::demand((name, PHASES), input.views(), row_bytes, self.on_gpu.is_some())
            .cpu_bytes_per_second(rate)
            .exchanges_data()
    }

    /// For rows whose positions start at `first_position`.
    pub(super) fn on_gpu(&self, format: Format, first_position: u64) -> Result<GpuSort<'a>> {
        let radix_bits = if let Method::Radix(order) = self.method { Some(order.bits()) } else { None };
        let (widths, carrier) = (format.widths.clone(), Carrier::new(format, morsel::gpu_code(self.on_gpu.clone())?));
        Ok(GpuSort { widths, carrier, radix_bits, tries_buckets: true, first_position, tuning: &self.options.tuning })
    }

    pub(super) fn run(&self, job: &Job, input: &Source) -> Result<Vec<Columns>> {
        let (core, widths) =
            (Core::new(job.runtime().topology(), &self.options.tuning), input.format().output_widths());
        let key_ranges = self.key_ranges(job, input, core)?;
        if input.views().all(|view| view.placement().memory.is_host_accessible()) {
            let copies = if key_ranges.is_some() { 2 } else { 1 };
            job.expect_host_bytes(copies * input.rows() * widths.iter().sum::<usize>() as u64)?;
        }
        let sorted = match key_ranges {
            None => self.sort(job, core, input, input, Spans::ungrouped(input))?,
            Some(ranges) => {
                let phase =
                    PartitionPhase::new(input, ranges.digits(), Target::Columns(None), core, &self.options.tuning);
                let pieces: Vec<Piece> = job.run_preferring(Devices::Cpu, &phase)?;
                let bounds = pieces.iter().map(|piece| piece.bounds.as_slice()).collect::<Result<_>>()?;
                let source = Source::of_columns(widths.clone(), pieces.iter().map(|piece| &piece.columns));
                self.sort(job, core, input, &source, Spans::grouped(&source, bounds))?
            }
        };

        let (mut whole, runs): (Vec<_>, Vec<_>) = sorted.into_iter().partition(|part| part.group_start.is_none());
        if !runs.is_empty() {
            let source = Source::of_columns(widths, runs.iter().map(|run| &run.columns));
            whole.extend(self.sort(job, core, input, &source, Runs::new(&source, &runs, &self.method)?)?);
            whole.sort_unstable_by_key(|part| part.first_row);
        }
        Ok(whole.into_iter().map(|part| part.columns).collect())
    }

    /// Partitioning would only add a trip over the link for rows that are on a GPU.
    fn key_ranges(&self, job: &Job, input: &Source, core: Core) -> Result<Option<KeyRanges>> {
        let is_on_host = input.views().all(|view| view.placement().memory.is_host_accessible());
        match self.method {
            Method::Radix(order) if is_on_host && !job.cpus(partition::NAME).is_empty() => {
                let in_cache = (core.cache_bytes / 4 / input.shape().bytes()) as u64;
                let group_rows = if job.gpus(Spans::NAME).len() > 0 { GPU_GROUP_ROWS } else { in_cache };
                KeyRanges::sample(input, order, core, group_rows, &self.options.tuning)
            }
            _ => Ok(None),
        }
    }

    fn sort<C: Cutter>(
        &self,
        job: &Job,
        core: Core,
        input: &Source,
        source: &Source,
        cutter: C,
    ) -> Result<Vec<Sorted>> {
        let (threads, format) = (job.cpus(C::NAME).len(), source.format());
        job.run(&SortPhase { plan: self, core, threads, input, source, format, cutter })
    }
}
