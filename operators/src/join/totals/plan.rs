//! Partitions both sides alike, as finely as the tables of counts and the GPUs' budgets call for.

use crosslane_runtime::Result;
use crosslane_runtime::schedule::Job;

use super::bitmaps::cpu::Bitmap;
use super::bitmaps::gpu::TiledJoin;
use super::co_partitions::Partitions;
use super::gpu::{Joiner, MOST_CHUNKS};
use super::phase::CountPhase;
use super::{Shapes, Sides, Totals, cpu};
use crate::cpu::Core;
use crate::join::choose::{self, bits_for};
use crate::join::phase::{JOIN, OF_RADIX, PARTITION};
use crate::kernel::Hardware;
use crate::morsel::smallest_gpu_bytes;
use crate::partition::cpu::one_pass_bits;
use crate::partition::phase::{PartitionPhase, Target};
use crate::partition::radix::Radix;
use crate::pipeline::Context;
use crate::source::Source;
use crate::tuning::{MOST_BITS, Tuning};

const WIDEST_ROW_BYTES: u64 = 16;

/// The smallest GPU budget to join so many input bytes in.
///
/// Every join morsel copies a run from every partitioned chunk, and there are more of both as the
/// budget shrinks. This much keeps those runs to some KiB.
pub(crate) fn smallest_budget(input_bytes: u64, tuning: &Tuning) -> Result<u64> {
    let bits = tuning.total_bits()?.unwrap_or(0);
    Ok(smallest_gpu_bytes(bits, WIDEST_ROW_BYTES).max((input_bytes << 17).isqrt().next_multiple_of(1 << 20)))
}

/// The totals of an inner join, unless a key floods both sides. `sign` is XORed into each probe row's value.
pub(super) fn count(
    context: &Context,
    sources: Sides<&Source>,
    sign: u64,
    has_repeats: bool,
) -> Result<Option<Totals>> {
    if let Some(tiled) = TiledJoin::plan(context, sources, has_repeats) {
        return tiled.run(context, sources, sign);
    }
    let (Context { job, core, tuning, seed, .. }, shapes, rows) =
        (*context, sources.map(Source::packed_shape), sources.map(Source::rows));
    let (for_tables, for_bitmaps) =
        (bits_for_cpu_tables(shapes, rows.build, core), Bitmap::bits_for(shapes.build.key, core));
    let is_large = choose::suits_bitmaps(rows.build, rows.probe);
    let for_cpus = for_bitmaps.filter(|_| is_large).map_or(for_tables, |bits| bits.max(for_tables.saturating_sub(2)));
    let plan = Plan::new(job, sources, for_cpus, tuning)?;
    let radix = Radix::spreading(seed, shapes.build.key_bits(), tuning.total_bits()?.unwrap_or(plan.bits));
    job.note("radix_bits", radix.bits);
    job.expect_host_bytes(plan.host_bytes)?;
    let pieces = sources.try_map(|source| {
        job.run(&PartitionPhase::new(source, radix, Target::Packed { headroom: plan.headroom }, core, tuning))
    })?;
    let has_bitmaps =
        for_bitmaps.is_some_and(|bits| radix.bits + 1 >= bits) && (is_large || tuning.radix_bits.is_some());
    let partitions = Partitions::new(&pieces, shapes, radix)?;
    if partitions.is_flooded(choose::flood_rows(rows.build + rows.probe, radix.bits)) {
        return Ok(None);
    }
    job.run(&CountPhase { partitions, sign, seed, has_bitmaps, core, tuning }).map(Some)
}

/// For tables of so many rows in all. Near the limit of one pass, tables of twice the size cost less than
/// one more bit. A little past it, even tables that overflow the cache cost less than a second pass.
fn bits_for_cpu_tables(shapes: Shapes, rows: u64, core: Core) -> u32 {
    let wanted = bits_for(rows, cpu::partition_rows(shapes.build.key, core));
    let one_pass = one_pass_bits(shapes.probe, core);
    if (one_pass - 1..=one_pass + 2).contains(&wanted) { (wanted - 1).min(one_pass) } else { wanted }
}

#[derive(Default)]
struct Plan {
    bits: u32,
    headroom: u64,
    /// The partitioned rows that no GPU will keep.
    host_bytes: u64,
}

impl Plan {
    /// For CPUs that want so many bits.
    fn new(job: &Job, sources: Sides<&Source>, for_cpus: u32, tuning: &Tuning) -> Result<Self> {
        let (shapes, rows) = (sources.map(Source::packed_shape), sources.map(Source::rows));
        let bytes = rows.zip(shapes).map(|(rows, shape)| rows * shape.bytes() as u64);
        let (total, budget) = (bytes.build + bytes.probe, job.unused_gpu_bytes(&OF_RADIX).unwrap_or(0));
        let (joining_cpus, mut joiners) = (job.cpus(JOIN).len() as u64, job.gpus(JOIN));

        // One GPU that holds everything partitions straight down to its tables.
        let working = bytes.build.max(bytes.probe) + total / 64;
        if joiners.len() == 1
            && OF_RADIX.iter().all(|phase| job.cpus(phase).is_empty())
            && total + working + smallest_gpu_bytes(tuning.total_bits()?.unwrap_or(0), WIDEST_ROW_BYTES) <= budget
            && sources.into_iter().all(|source| source.work.len() <= MOST_CHUNKS / 2)
            && let Some((gpu, _)) = joiners.clone().next()
        {
            return Ok(Self {
                bits: Joiner::new(shapes, 0, Hardware::of(gpu), tuning).bits_for(rows.build),
                ..Self::default()
            });
        }

        // Otherwise a GPU partitions each morsel again, and needs only that several fit its budget.
        let for_gpus = joiners.next().map_or(0, |_| bits_for(total, (budget / 64).min(16 << 20)).min(12));
        let for_cpus = if joining_cpus == 0 { 0 } else { for_cpus };
        // Enough partitions that no thread waits long for the last one.
        let for_balance = bits_for(rows.build + rows.probe, 1 << 16).min(bits_for(8 * joining_cpus, 1));
        let headroom = match job.unused_gpu_bytes(&[JOIN]) {
            Some(budget) if joining_cpus == 0 => (budget / 8).max(1 << 30),
            // CPUs would have to fetch what a GPU kept, in many small pieces.
            _ => u64::MAX,
        };
        let kept = job.gpus(PARTITION).len() as u64 * budget.saturating_sub(headroom);
        let bits = for_gpus.max(for_cpus).max(for_balance).clamp(1, MOST_BITS);
        Ok(Self { bits, headroom, host_bytes: total.saturating_sub(kept) })
    }
}
