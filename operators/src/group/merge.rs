//! Finishes the groups of a hashed sink. Its records are radix-partitioned until each partition's groups fit a table.
//! A morsel is then a range of partitions, with their runs in every page.

use std::ops::{Range, RangeInclusive};

use bytemuck::{Pod, Zeroable};
use crosslane_runtime::gpu::Grid;
use crosslane_runtime::memory::Location;
use crosslane_runtime::schedule::*;
use crosslane_runtime::{Error, Result};

use super::Groups;
use super::gpu::{Layout, MOST_SLOTS, THREADS};
use super::hashed::{Page, Pages};
use super::records::Format;
use super::table::GroupTable;
use crate::cpu::{Isa, Vectorised};
use crate::kernel::Hardware;
use crate::partition::phase::{self as partition, PartitionPhase, Piece, Target};
use crate::partition::radix::Radix;
use crate::pipeline::{Context, Step, VECTOR_ROWS};
use crate::source::Source;
use crate::table::{typed, typed_mut};
use crate::tuning::MOST_BITS;

const PHASE: &str = "merge";

/// Their addresses are a kernel's arguments. There are more only if a GPU has spilled its own, or has had no room to join
/// those of the CPUs. They then lie in the host's memory, where the CPUs merge them. Mirrors kernels/src/merge_groups.cu.
const MOST_GPU_PAGES: usize = 128;

pub(super) fn run(context: &Context, pages: Pages) -> Result<Vec<Groups>> {
    let is_on_host = pages.of_format.iter().flatten().all(|page| page[0].is_on_host());
    context.giving(pages.groups).on_cpus_if(is_on_host && context.may_choose(), |context| merge(context, pages))
}

fn merge(context: &Context, Pages { layout, of_format, groups }: Pages) -> Result<Vec<Groups>> {
    let joined =
        of_format.into_iter().zip(&layout.formats).map(|(pages, it)| with_small_ones_joined(context, pages, it));
    let of_format = joined.collect::<Result<Vec<_>>>()?;
    let records: usize =
        of_format.iter().zip(&layout.formats).map(|(pages, format)| count_records(pages, format)).sum();
    let has_few_pages = of_format.iter().map(Vec::len).sum::<usize>() <= MOST_GPU_PAGES / 2;
    let tables =
        context.job.gpus(PHASE).map(|(gpu, _)| layout.merge(Hardware::of(gpu)).ok().map(|(_, table)| table.room));
    let gpu_room = tables.min().flatten().filter(|_| has_few_pages);
    let bits = partition_bits(context, &layout, gpu_room, groups as usize, records);
    let radix = Radix::seeded(context.seed.rotate_left(21), 8 * layout.formats[0].head_bytes as u32, bits);

    let mut pieces = Vec::new();
    for (format, pages) in of_format.into_iter().enumerate() {
        let own = partition(context, layout.formats[format].widths(), pages, radix)?;
        pieces.extend(own.into_iter().map(|piece| (format, piece)));
    }
    let mut starts = vec![0; (1 << bits) + 1];
    for (_, piece) in &pieces {
        starts.iter_mut().zip(piece.bounds.as_slice()?).for_each(|(start, &bound)| *start += u64::from(bound));
    }
    context.on_cpus_if(gpu_room.is_none() || pieces.len() > MOST_GPU_PAGES, |context| {
        context.job.run(&Merge { context, layout: &layout, pieces: &pieces, starts: &starts, groups })
    })
}

fn count_records(pages: &[Page], format: &Format) -> usize {
    pages.iter().map(|page| page[0].len() / format.head_bytes).sum()
}

fn bytes(page: &Page) -> usize {
    page[0].len() + page[1].len()
}

/// A GPU would otherwise partition each in a morsel of its own, and a scan that CPUs share leaves hundreds.
fn with_small_ones_joined(context: &Context, pages: Vec<Page>, format: &Format) -> Result<Vec<Page>> {
    const LEAST_LARGE_BYTES: usize = 8 << 20;
    let (small, large): (Vec<_>, Vec<_>) = pages.into_iter().partition(|page| bytes(page) < LEAST_LARGE_BYTES);
    let columns = [0, 1].map(|column| small.iter().map(|page| page[column].view()).collect());
    let (context, step) =
        (&context.in_phase(partition::NAME), Step::joining(count_records(&small, format), columns.into()));
    if small.len() < 2 || !step.suits_gpu(context) {
        return Ok([large, small].concat());
    }
    let joined = step.copy(context)?.try_into().expect("a page has two columns");
    Ok([large, vec![joined]].concat())
}

/// Enough bits that a partition's groups fit a table, and that every worker has partitions to take.
fn partition_bits(context: &Context, layout: &Layout, gpu_room: Option<usize>, groups: usize, records: usize) -> u32 {
    /// With more, the runs in a CPU's pages would be too short.
    const MOST_CPU_BITS: u32 = 11;
    let (table_groups, least_records, workers, most_bits) = match gpu_room {
        Some(room) => (room * 7 / 8, 1 << 11, 256, MOST_BITS),
        None => (context.core.cache_bytes / 2 / (8 * layout.words() + 8), 1 << 14, 128, MOST_CPU_BITS),
    };
    groups
        .div_ceil(table_groups.max(1))
        .max((records / least_records).min(workers))
        .next_power_of_two()
        .ilog2()
        .min(most_bits)
}

/// Pages go a part at a time, and are freed as they go, so that the records are never all there twice.
fn partition(context: &Context, widths: [usize; 2], mut pages: Vec<Page>, radix: Radix) -> Result<Vec<Piece>> {
    const LEAST_PART_BYTES: usize = 256 << 20;
    let part_bytes = (pages.iter().map(bytes).sum::<usize>() / 3).max(LEAST_PART_BYTES);
    let (columns, mut pieces) = (1 + usize::from(widths[1] > 0), Vec::new());
    while !pages.is_empty() {
        let totals = pages.iter().scan(0, |total, page| Some(std::mem::replace(total, *total + bytes(page))));
        let part = Vec::from_iter(pages.drain(..totals.take_while(|&before| before < part_bytes).count()));
        let views = part.iter().map(|page| page[..columns].iter().map(|column| column.view()).collect());
        let (source, target) = (
            Source::of_views(widths[..columns].to_vec(), views.collect()),
            Target::KeptColumns { headroom: context.headroom() },
        );
        pieces.extend(context.job.run(&PartitionPhase::new(&source, radix, target, context.core, context.tuning))?);
    }
    Ok(pieces)
}

struct Merge<'a> {
    context: &'a Context<'a>,
    layout: &'a Layout,
    /// Each with its format. Those of rows come first.
    pieces: &'a [(usize, Piece)],
    /// The records before each partition, and then all of them.
    starts: &'a [u64],
    /// An estimate.
    groups: u64,
}

#[derive(Clone)]
struct Partitions {
    range: Range<usize>,
    records: u64,
    location: Location,
    /// The number of their groups, once a page has proved too small for those.
    groups: Option<u64>,
}

impl Morsel for Partitions {
    fn rows(&self) -> u64 {
        self.records
    }

    fn location(&self) -> Location {
        self.location
    }

    fn position(&self) -> impl Ord + use<> {
        self.range.start
    }
}

/// Mirror `Pages` and `Groups` in kernels/src/merge_groups.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawPages {
    pages: [[u64; 3]; MOST_GPU_PAGES],
    of_rows: u32,
    count: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawGroups {
    columns: [u64; 1 + MOST_SLOTS],
    room: u64,
}

impl Merge<'_> {
    fn partitions(&self, range: Range<usize>, like: &Partitions) -> Partitions {
        Partitions { records: self.starts[range.end] - self.starts[range.start], range, ..*like }
    }

    /// The width of the keys, and then that of each slot.
    fn widths(&self) -> impl Iterator<Item = usize> + Clone {
        std::iter::once(8 * self.layout.keys).chain(self.layout.folds.iter().map(|_| 8))
    }
}

impl Phase for Merge<'_> {
    type Morsel = Partitions;
    type Output = Vec<Groups>;

    fn name(&self) -> &'static str {
        PHASE
    }

    /// The work is on a GPU only if all of it is, since every morsel reads every page.
    fn work(&self) -> Vec<Partitions> {
        let mut locations = self.pieces.iter().map(|(_, piece)| piece.columns[0].view().location());
        let Some(first) = locations.next() else { return Vec::new() };
        let location = if locations.all(|other| other == first) { first } else { Location::Host };
        vec![self.partitions(0..self.starts.len() - 1, &Partitions { range: 0..0, records: 0, location, groups: None })]
    }

    fn morsel_rows(&self, work: &Partitions, worker: Worker) -> RangeInclusive<u64> {
        match worker {
            Worker::Cpu { .. } => 1 << 14..=1 << 20,
            Worker::Gpu(gpu) if work.location == Location::Gpu(gpu.ordinal()) => 1 << 30..=1 << 30,
            Worker::Gpu(_) => 1 << 22..=1 << 25,
        }
    }

    fn cut(&self, work: &Partitions, size: Size) -> Result<(Partitions, Vec<Partitions>)> {
        let Range { start, end } = work.range;
        let wanted = self.starts[start].saturating_add(size.target.min(size.limit));
        let middle = (self.starts.partition_point(|&before| before <= wanted) - 1).clamp(start + 1, end);
        let rest = (middle < end).then(|| self.partitions(middle..end, work));
        Ok((self.partitions(start..middle, work), rest.into_iter().collect()))
    }

    /// Each page gives three inputs: its heads, its payloads and its bounds.
    fn needs(&self, morsel: &Partitions, _: Worker) -> Result<Needs<'_>> {
        /// The estimate may be some percent short, and a few partitions may have far more than their share.
        const SPARE_GROUPS: u64 = 256;
        let (Range { start, end }, mut needs) = (morsel.range.clone(), Needs::default().output(8, Destination::Host));
        for (format, Piece { bounds, columns }) in self.pieces {
            let [first, last] =
                [start, end].map(|partition| bounds.as_slice().map(|bounds| bounds[partition] as usize));
            let (records, widths) = (first?..last?, self.layout.formats[*format].widths());
            for (column, width) in [&columns[0], &columns[columns.len() - 1]].into_iter().zip(widths) {
                needs = needs.input([column.view().slice(records.start * width..records.end * width)]);
            }
            needs = needs.input([bounds.view().slice(start..end + 1).as_bytes()]);
        }
        let share = self.groups * morsel.range.len() as u64 / (self.starts.len() as u64 - 1);
        let room = morsel.groups.unwrap_or(share + share / 8 + SPARE_GROUPS).min(morsel.records) as usize;
        Ok(self.widths().fold(needs, |needs, width| needs.page(room * width, self.context.destination())))
    }

    fn run(&self, morsel: &Partitions, task: CpuTask) -> Result<()> {
        self.context.core.instructions.run(OnCpu { merge: self, partitions: morsel.range.len(), task });
        Ok(())
    }

    fn queue(&self, morsel: &Partitions, task: GpuTask) -> Result<()> {
        let (queue, count, hardware) = (task.queue, task.outputs[0], Hardware::of(task.queue.gpu()));
        let (instance, table) = self.layout.merge(hardware).map_err(Error::Invalid)?;
        let of_rows = self.pieces.iter().filter(|(format, _)| *format == 0).count() as u32;
        let mut input = RawPages { of_rows, count: self.pieces.len() as u32, ..RawPages::zeroed() };
        input.pages.as_flattened_mut().iter_mut().zip(&task.inputs).for_each(|(place, input)| *place = input.address());
        let mut output =
            RawGroups { room: (task.pages[0].len() / (8 * self.layout.keys)) as u64, ..RawGroups::zeroed() };
        output.columns.iter_mut().zip(&task.pages).for_each(|(place, page)| *place = page.address());

        let (partitions, room) = (morsel.range.len(), table.room as u32);
        let grid = Grid::new(partitions.min(hardware.multiprocessors * table.resident_blocks), THREADS)
            .shared_bytes(table.shared_bytes);
        queue.fill(&count.cast()?, 0)?;
        let (kernel, seed) = (instance.load(queue.gpu())?, self.context.seed);
        // SAFETY: each page has the records that its bounds describe, and the kernel writes no more groups than `room`.
        unsafe { queue.launch(&kernel, grid, &[&input, &(partitions as u32), &seed, &room, &output, &count]) }
    }

    fn progress(&self, morsel: &Partitions, summary: &[u8], pages: &[usize]) -> Result<Progress<Partitions>> {
        let groups = typed::<u64>(summary)[0];
        Ok(match groups as usize * 8 * self.layout.keys <= pages[0] {
            true => Progress::filled(self.widths().map(|width| width * groups as usize)),
            false => {
                Progress::filled(self.widths().map(|_| 0)).resume(Partitions { groups: Some(groups), ..morsel.clone() })
            }
        })
    }

    fn combine(&self, finished: Vec<Finished<Partitions>>) -> Result<Vec<Groups>> {
        let groups = |Finished { mut pages, .. }| Groups {
            keys: pages.remove(0).into(),
            slots: pages.into_iter().map(Into::into).collect(),
        };
        Ok(finished.into_iter().map(groups).collect())
    }
}

struct OnCpu<'a> {
    merge: &'a Merge<'a>,
    partitions: usize,
    task: CpuTask<'a>,
}

impl Vectorised for OnCpu<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, _: impl Isa) {
        let Self { merge: Merge { context, layout, pieces, starts, groups }, partitions, mut task } = self;
        let (inputs, mut table) = (
            task.inputs.concat(),
            GroupTable::new(layout.keys, &layout.folds, context.seed, *groups as usize / (starts.len() - 1)),
        );
        let (mut vectors, mut written) = (vec![0; layout.words() * VECTOR_ROWS], 0);
        for partition in 0..partitions {
            table.clear();
            for (&(format, _), &[heads, payloads, bounds]) in pieces.iter().zip(inputs.as_chunks().0) {
                let [first, end] =
                    [partition, partition + 1].map(|at| (typed::<u32>(bounds)[at] - typed::<u32>(bounds)[0]) as usize);
                for start in (first..end).step_by(VECTOR_ROWS) {
                    let count = VECTOR_ROWS.min(end - start);
                    let mut columns =
                        Vec::from_iter(vectors.chunks_exact_mut(VECTOR_ROWS).map(|vector| &mut vector[..count]));
                    layout.formats[format].load([heads, payloads], start, &mut columns);
                    let columns = Vec::from_iter(columns.into_iter().map(|column| &*column));
                    table.hash(&columns);
                    table.add(&columns, usize::MAX);
                }
            }
            let (keys, slots) = task.pages.split_at_mut(1);
            if let Some(keys) =
                typed_mut::<u64>(keys[0]).get_mut(written * layout.keys..(written + table.len()) * layout.keys)
            {
                for (key, entry) in keys.chunks_exact_mut(layout.keys).zip(table.entries()) {
                    key.iter_mut().zip(entry).for_each(|(place, word)| *place = *word);
                }
                for (column, word) in slots.iter_mut().zip(layout.keys..) {
                    typed_mut::<u64>(column)[written..]
                        .iter_mut()
                        .zip(table.entries())
                        .for_each(|(place, entry)| *place = entry[word]);
                }
            }
            written += table.len();
        }
        typed_mut(task.outputs[0])[0] = written as u64;
    }
}
