//! The radix join: partition both sides alike, then join each pair of partitions.

use crosslane_runtime::Result;
use crosslane_runtime::memory::Location;
use crosslane_runtime::schedule::Job;

use super::co_partitions::{self, Partitions};
use super::count::bitmap::Bitmap;
use super::count::gpu::{Joiner, MOST_CHUNKS};
use super::count::{CountPhase, cpu};
use super::directory::Scheme;
use super::hits::{Faults, Found, Recorder};
use super::partition_lookup::{BlockTables, PartitionLookup};
use super::totals::Totals;
use super::{Shapes, Sides};
use crate::Tuning;
use crate::cpu::Core;
use crate::kernel::Hardware;
use crate::partition::cpu::one_pass_bits;
use crate::partition::phase::{self as partition_phase, PartitionPhase, Piece, Target};
use crate::partition::radix::{Digits, Hash, MOST_BITS, Radix};
use crate::partition::smallest_gpu_bytes;
use crate::source::Source;

pub(super) const PHASES: [&str; 2] = [partition_phase::NAME, co_partitions::NAME];

const WIDEST_ROW_BYTES: u64 = 16;

/// The smallest GPU budget to join so many input bytes in.
///
/// Every join morsel copies a run from every partitioned chunk, and there are more of both as the
/// budget shrinks. This much keeps those runs to some KiB.
pub(super) fn smallest_budget(input_bytes: u64, tuning: &Tuning) -> Result<u64> {
    let bits = tuning.total_bits()?.unwrap_or(0);
    Ok(smallest_gpu_bytes(bits, WIDEST_ROW_BYTES).max((input_bytes << 17).isqrt().next_multiple_of(1 << 20)))
}

/// What a GPU leaves free of its budget when it keeps rows for a later phase.
pub(super) fn headroom(job: &Job, later_phase: &str) -> u64 {
    match job.unused_gpu_bytes(&[later_phase]) {
        Some(budget) if job.cpus(later_phase).is_empty() => (budget / 8).max(1 << 30),
        // CPUs would have to fetch what a GPU kept, in many small pieces.
        _ => u64::MAX,
    }
}

/// The totals of an inner join.
pub(super) fn count(job: &Job, sources: Sides<&Source>, sign: u64, core: Core, tuning: &Tuning) -> Result<Totals> {
    let (shapes, rows) = (sources.map(Source::packed_shape), sources.build.rows());
    let has_few_chunks = sources.into_iter().all(|source| source.work.len() <= MOST_CHUNKS / 2);
    let bits_on = |hardware| has_few_chunks.then(|| Joiner::new(shapes, 0, hardware, tuning).bits_for(rows));
    let for_tables = bits_for_cpu_tables(shapes, rows, core);
    let for_bitmaps = Bitmap::bits_for(shapes.build.key, core);
    // Clearing the bitmaps takes a fixed time, which only many rows beyond the cache make up for.
    let is_large = rows >= 1 << 22 && rows + sources.probe.rows() >= 1 << 25;
    let for_cpus = for_bitmaps.filter(|_| is_large).map_or(for_tables, |bits| bits.max(for_tables.saturating_sub(2)));
    let plan = Plan::new(job, sources, (for_cpus, 0), &bits_on, tuning)?;
    let radix = Radix::hashed(Hash::Join, shapes.build.key_bits(), tuning.total_bits()?.unwrap_or(plan.bits));
    let pieces = plan.partition(job, sources, radix, core, tuning)?;
    let has_bitmaps =
        for_bitmaps.is_some_and(|bits| radix.bits + 1 >= bits) && (is_large || tuning.radix_bits.is_some());
    let partitions = Partitions::new(&pieces, shapes, radix, true)?;
    job.run(&CountPhase { partitions, sign, has_bitmaps, core, tuning })
}

/// Gives up on a partition whose build rows would fill its table more than `most_parts` times.
pub(super) fn look_up(
    job: &Job,
    sources: Sides<&Source>,
    (scheme, most_parts): (Scheme, u32),
    recorder: &Recorder,
    tuning: &Tuning,
) -> Result<Found> {
    let (shapes, rows, core) = (recorder.shapes, sources.build.rows(), recorder.core);
    let is_one_chunk =
        |source: &Source| matches!(&source.work[..], [only] if matches!(only.location, Location::Gpu(_)));
    let bits_on = |hardware| {
        sources.into_iter().all(is_one_chunk).then(|| BlockTables::new(scheme, shapes, hardware, tuning).bits_for(rows))
    };
    let hit_bytes = recorder
        .destination
        .as_ref()
        .map_or(0, |_| sources.probe.rows() * recorder.widths().iter().sum::<usize>() as u64);
    // A directory takes about half as much again as a table of counts does.
    let for_cpus = bits_for_cpu_tables(shapes, scheme.room_for(rows * 3 / 2), core);
    let plan = Plan::new(job, sources, (for_cpus, hit_bytes), &bits_on, tuning)?;
    // A morsel takes all of a partition's build rows, so those must fit a GPU whatever was asked.
    let bits = tuning.total_bits()?.map_or(plan.bits, |asked| asked.max(plan.least_bits));
    let radix = scheme.partitions(Radix::hashed(Hash::Join, shapes.build.key_bits(), bits));
    let pieces = plan.partition(job, sources, radix, core, tuning)?;
    let partitions = Partitions::new(&pieces, shapes, radix, false)?;
    let most_build_rows = partitions.most_build_rows(0..radix.fanout());
    let likely_rows = 4 * (scheme.room_for(rows) >> bits) + 4096;
    if most_parts < u32::MAX && most_build_rows > likely_rows {
        return Ok(Found { faults: Faults { has_repeats: false, overflows: true }, ..Found::default() });
    }
    job.run(&PartitionLookup { partitions, scheme, most_parts, most_build_rows, recorder, tuning })
}

/// That cut a size into parts of at most `each`.
fn bits_for(size: u64, each: u64) -> u32 {
    size.div_ceil(each.max(1)).next_power_of_two().ilog2()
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
    /// With fewer, a GPU's budget would not hold several partitions.
    least_bits: u32,
    headroom: u64,
    /// The partitioned rows that no GPU will keep.
    host_bytes: u64,
}

impl Plan {
    /// For CPUs that want so many bits, and so many bytes of output. `bits_on` gives those that a
    /// GPU's tables need, if they can take the chunks that partitioning will make.
    fn new(
        job: &Job,
        sources: Sides<&Source>,
        (for_cpus, output_bytes): (u32, u64),
        bits_on: &dyn Fn(Hardware) -> Option<u32>,
        tuning: &Tuning,
    ) -> Result<Self> {
        let (shapes, rows) = (sources.map(Source::packed_shape), sources.map(Source::rows));
        let bytes = rows.zip(shapes).map(|(rows, shape)| rows * shape.bytes() as u64);
        let (total, budget) = (bytes.build + bytes.probe, job.unused_gpu_bytes(&PHASES).unwrap_or(0));
        let (joining_cpus, mut joiners) = (job.cpus(co_partitions::NAME).len() as u64, job.gpus(co_partitions::NAME));

        // One GPU that holds everything partitions straight down to its tables.
        let working = bytes.build.max(bytes.probe).max(output_bytes) + total / 64;
        if joiners.len() == 1
            && PHASES.iter().all(|phase| job.cpus(phase).is_empty())
            && total + working + smallest_gpu_bytes(tuning.total_bits()?.unwrap_or(0), WIDEST_ROW_BYTES) <= budget
            && let Some(bits) = joiners.clone().next().and_then(|(gpu, _)| bits_on(Hardware::of(gpu)))
        {
            return Ok(Self { bits, ..Self::default() });
        }

        // Otherwise a GPU partitions each morsel again, and needs only that several fit its budget.
        let least_bits = joiners.next().map_or(0, |_| bits_for(total, (budget / 64).min(16 << 20)).min(12));
        let for_cpus = if joining_cpus == 0 { 0 } else { for_cpus };
        // Enough partitions that no thread waits long for the last one.
        let for_balance = bits_for(rows.build + rows.probe, 1 << 16).min(bits_for(8 * joining_cpus, 1));

        let headroom = headroom(job, co_partitions::NAME);
        let kept = job.gpus(partition_phase::NAME).len() as u64 * budget.saturating_sub(headroom);
        let bits = least_bits.max(for_cpus).max(for_balance).clamp(1, MOST_BITS);
        Ok(Self { bits, least_bits, headroom, host_bytes: total.saturating_sub(kept) })
    }

    fn partition(
        &self,
        job: &Job,
        sources: Sides<&Source>,
        radix: Radix,
        core: Core,
        tuning: &Tuning,
    ) -> Result<Sides<Vec<Piece>>> {
        job.note("radix_bits", radix.bits);
        job.expect_host_bytes(self.host_bytes)?;
        sources.try_map(|source| {
            job.run(&PartitionPhase::new(source, radix, Target::Packed { headroom: self.headroom }, core, tuning))
        })
    }
}
