//! The radix join: partition both sides by one hash, then join each pair of partitions.

use crosslane_runtime::Result;
use crosslane_runtime::schedule::Job;

use super::gpu::{Joiner, MOST_CHUNKS};
use super::phase::{JoinPhase, PackedChunk};
use super::totals::Totals;
use super::{Sides, cpu, phase};
use crate::Tuning;
use crate::cpu::Core;
use crate::kernel::Hardware;
use crate::partition::cpu::one_pass_bits;
use crate::partition::phase::{self as partition_phase, PartitionPhase, Target};
use crate::partition::radix::{MOST_BITS, Radix};
use crate::partition::smallest_gpu_bytes;
use crate::source::Source;

pub(crate) const PHASES: [&str; 2] = [partition_phase::NAME, phase::NAME];

const WIDEST_ROW_BYTES: u64 = 16;

/// The smallest GPU budget to join so many input bytes in.
///
/// Every join morsel copies a run from every partitioned chunk, and there are more of both as the
/// budget shrinks. This much keeps those runs to some KiB.
pub(crate) fn smallest_budget(input_bytes: u64, tuning: &Tuning) -> Result<u64> {
    let bits = tuning.total_bits()?.unwrap_or(0);
    Ok(smallest_gpu_bytes(bits, WIDEST_ROW_BYTES).max((input_bytes << 17).isqrt().next_multiple_of(1 << 20)))
}

pub(crate) fn totals(job: &Job, sources: Sides<&Source>, sign: u64, tuning: &Tuning) -> Result<Totals> {
    let (shapes, core) = (sources.map(Source::shape), Core::new(job.runtime().topology(), tuning));
    let asked_bits = tuning.total_bits()?;
    let plan = Plan::new(job, sources, asked_bits.unwrap_or(0), core, tuning);
    let bits = asked_bits.unwrap_or(plan.bits);
    job.note("radix_bits", bits);
    job.expect_host_bytes(plan.host_bytes)?;

    let radix = Radix::hashed(shapes.build.key_bits(), bits);
    let pieces = sources.try_map(|source| {
        job.run(&PartitionPhase::new(source, radix, Target::Packed { headroom: plan.headroom }, core, tuning))
    })?;
    let chunks = pieces.as_ref().try_map(|pieces| pieces.iter().map(PackedChunk::new).collect())?;
    job.run(&JoinPhase { chunks, shapes, radix, sign, core, tuning })
}

struct Plan {
    bits: u32,
    /// What a GPU leaves free of its budget when it keeps partitioned rows.
    headroom: u64,
    /// The partitioned rows that no GPU will keep.
    host_bytes: u64,
}

impl Plan {
    fn new(job: &Job, sources: Sides<&Source>, asked_bits: u32, core: Core, tuning: &Tuning) -> Self {
        let (shapes, rows) = (sources.map(Source::shape), sources.map(Source::rows));
        let bytes = rows.zip(shapes).map(|(rows, shape)| rows * shape.bytes() as u64);
        let total = bytes.build + bytes.probe;
        let (partitioners, joiners) = (job.gpus(partition_phase::NAME), job.gpus(phase::NAME));
        let budget = partitioners.clone().chain(joiners.clone()).map(|(_, budget)| budget).min().unwrap_or(0);

        // One GPU that holds everything partitions straight down to its tables.
        let has_cpus = PHASES.iter().any(|phase| !job.cpus(phase).is_empty());
        let has_few_chunks = sources.into_iter().all(|source| source.work.len() <= MOST_CHUNKS / 2);
        if let Some((gpu, _)) = joiners.clone().next()
            && !has_cpus
            && joiners.len() == 1
            && has_few_chunks
            && total + bytes.build.max(bytes.probe) + total / 64 + smallest_gpu_bytes(asked_bits, WIDEST_ROW_BYTES)
                <= budget
        {
            let bits = Joiner::new(shapes, 0, Hardware::of(gpu), tuning).bits_for(rows.build);
            return Self { bits, headroom: 0, host_bytes: 0 };
        }

        // Otherwise a GPU partitions each morsel again, and needs only that several fit its budget.
        let bits_for = |size: u64, each: u64| size.div_ceil(each.max(1)).next_power_of_two().ilog2();
        let for_gpus = if joiners.len() == 0 { 0 } else { bits_for(total, (budget / 64).min(16 << 20)).min(12) };
        let for_cpus = if job.cpus(phase::NAME).is_empty() {
            0
        } else {
            // Near the limit of one pass, tables of twice the size cost less than one more bit. A little
            // past it, even tables that overflow the cache cost less than a second pass.
            let wanted = bits_for(rows.build, cpu::partition_rows(shapes.build.key, core));
            let one_pass = one_pass_bits(shapes.probe, core);
            if (one_pass - 1..=one_pass + 2).contains(&wanted) { (wanted - 1).min(one_pass) } else { wanted }
        };
        // Enough partitions that no thread waits long for the last one.
        let for_balance =
            bits_for(rows.build + rows.probe, 1 << 16).min(bits_for(8 * job.cpus(phase::NAME).len() as u64, 1));

        // CPUs would have to fetch what a GPU kept, in many small pieces.
        let headroom = if !job.cpus(phase::NAME).is_empty() { u64::MAX } else { (budget / 8).max(1 << 30) };
        let kept = partitioners.len() as u64 * budget.saturating_sub(headroom);
        Self {
            bits: for_gpus.max(for_cpus).max(for_balance).clamp(1, MOST_BITS),
            headroom,
            host_bytes: total.saturating_sub(kept),
        }
    }
}
