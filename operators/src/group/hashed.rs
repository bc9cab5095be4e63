//! The sink for any keys. It folds rows into a small table for as long as that pays, and sets the others aside.
//!
//! The table is a CPU's cache or a block's shared memory. A row whose group finds no room there is written as a record.
//! When most rows miss, the table's groups are written as records too, and it starts afresh, so that it follows
//! keys that change along the input. If it had taken only a few rows for each group, many rows then bypass it before it
//! is tried again (Müller et al., SIGMOD 2015).

use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;
use crosslane_runtime::schedule::{Destination, GpuTask, Needs, Progress, Worker};

use super::gpu::{Layout, THREADS};
use super::table::GroupTable;
use super::{Grouping, sketch};
use crate::cpu::{Isa, Vectorised};
use crate::kernel::Hardware;
use crate::pipeline::{Context, Flow, Launch, MOST_TINY_ROWS, Rows, Sink, SinkKernel, SinkMemory, Slice, scan};
use crate::table::{Bytes, typed_mut};

// These mirror kernels/src/group_hashed.cu.
/// A table is emptied once more rows than this miss it for each that hits.
const MISSES_PER_HIT: usize = 2;
/// It has paid if it took at least so many rows for each of its groups.
const ROWS_PER_GROUP: usize = 4;
/// If it has not, so many rows for each of them bypass it.
const BYPASSED_PER_GROUP: usize = 128;

/// The heads and the payloads of some records.
pub(super) type Page = [Bytes; 2];

/// All that the sink has written.
pub(super) struct Pages {
    pub(super) layout: Layout,
    /// Of rows, and of states.
    pub(super) of_format: [Vec<Page>; 2],
    /// An estimate of the groups among them.
    pub(super) groups: u64,
}

pub(super) fn run(context: &Context, flow: &Flow, grouping: &Grouping) -> Result<Pages> {
    let layout = Layout::new(grouping);
    // The next phase's kernel compiles while this one's does.
    for (gpu, _) in context.job.gpus(context.phase).filter(|_| !flow.table.chunks.is_empty()) {
        layout
            .merge(Hardware::of(gpu))
            .iter()
            .for_each(|(instance, _)| _ = instance.prepare(context.job.runtime(), gpu));
    }
    let sink = Hashed {
        layout: &layout,
        seed: context.seed,
        estimate: grouping.estimate,
        // Some of it spills from the L2 cache to the next, which costs less than writing and partitioning the rows.
        cpu_groups: (2 * context.core.cache_bytes / (8 * layout.words() + 8)).max(16),
        has_gpus: context.has_gpus(),
        destination: Destination::Worker { headroom: context.headroom() },
    };
    let outputs = [&grouping.words[..], &grouping.slots.inputs].concat();
    let (mut of_format, mut sketches) = ([Vec::new(), Vec::new()], Vec::new());
    for morsel in scan(context, flow, &flow.program.clone().compile(outputs, grouping.fault), &sink)? {
        let mut pages = morsel.pages.into_iter().map(Bytes::from);
        for own in &mut of_format {
            own.extend(pages.next().zip(pages.next()).map(Page::from).filter(|page| page[0].len() > 0));
        }
        sketches.extend(morsel.state.map(|state| state.view().cast::<u32>()?.to_vec()).transpose()?);
    }
    Ok(Pages { layout, of_format, groups: sketch::estimate(&sketches) })
}

/// Its counts are the records of rows and of states, and each kind has two pages. A worker's state is its sketch.
struct Hashed<'a> {
    layout: &'a Layout,
    seed: u64,
    estimate: u64,
    cpu_groups: usize,
    has_gpus: bool,
    destination: Destination,
}

/// Mirrors `Page` in kernels/src/group_hashed.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawPage {
    heads: u64,
    payloads: u64,
    room: u64,
}

impl Hashed<'_> {
    /// The blocks for so many rows, and the groups that each one's table takes.
    fn on_gpu(&self, hardware: Hardware, rows: usize) -> (usize, usize) {
        let (table, tiles) = (self.layout.table(hardware), rows.div_ceil(THREADS * self.layout.items()));
        (tiles.min(hardware.multiprocessors * table.resident_blocks), table.room)
    }
}

impl Sink for Hashed<'_> {
    fn counts(&self) -> usize {
        2
    }

    /// With many groups, a CPU writes most rows as records, which costs it far more than their copy does the link.
    fn handover_bytes(&self) -> f64 {
        if self.estimate <= MOST_TINY_ROWS { 0.0 } else { 100.0 }
    }

    fn morsel_rows(&self, scan: RangeInclusive<u64>, worker: Worker) -> RangeInclusive<u64> {
        /// Partitioning copies a page, so several small ones take less memory than one large.
        const MOST_ON_GPU: u64 = 1 << 26;
        match worker {
            // A GPU could finish the whole scan while a CPU was at one large morsel.
            Worker::Cpu { .. } if self.has_gpus => *scan.start()..=1 << 21,
            // A morsel ends by writing its whole table, which should be a small part of its work.
            Worker::Cpu { .. } => 1 << 17..=1 << 21,
            Worker::Gpu(_) => (*scan.start()).min(MOST_ON_GPU)..=(*scan.end()).min(MOST_ON_GPU),
        }
    }

    /// Where few groups are expected, the pages are small. A morsel that outgrows them runs again with `room` for all.
    fn needs<'a>(&self, needs: Needs<'a>, morsel: &Slice, worker: Worker, _: usize) -> Needs<'a> {
        let rows = morsel.range.rows.len();
        let (tables, groups) = match worker {
            Worker::Cpu { .. } => (1, self.cpu_groups),
            Worker::Gpu(gpu) => self.on_gpu(Hardware::of(gpu), rows),
        };
        // Beside a table's last contents, each state stands for several rows that it took or that bypassed it.
        let last_states = tables * groups;
        let room = match morsel.room == 0 && self.estimate <= groups as u64 {
            true => [rows / 64, rows / 64 + last_states],
            false => [rows, rows / ROWS_PER_GROUP + last_states],
        };
        let widths = self
            .layout
            .formats
            .iter()
            .zip(room)
            .flat_map(|(format, room)| format.widths().map(|width| width * room.min(rows)));
        widths.fold(needs.state(4 * sketch::REGISTERS), |needs, bytes| needs.page(bytes, self.destination.clone()))
    }

    fn run(&self, rows: Rows, memory: SinkMemory) -> Result<()> {
        rows.instructions().run(OnCpu { sink: self, rows, memory })
    }

    fn kernel(&self, hardware: Hardware) -> Result<SinkKernel, String> {
        self.layout.hashed(hardware)
    }

    fn queue<'s>(&self, morsel: &Slice, task: &GpuTask<'s>, launch: Launch<'_, 's>) -> Result<()> {
        let hardware = Hardware::of(task.queue.gpu());
        let (table, (blocks, groups)) = (self.layout.table(hardware), self.on_gpu(hardware, morsel.range.rows.len()));
        let [rows, states] = [0, 1].map(|format| {
            let (heads, payloads) = (task.pages[2 * format], task.pages[2 * format + 1]);
            let room = (heads.len() / self.layout.formats[format].head_bytes) as u64;
            RawPage { heads: heads.address(), payloads: payloads.address(), room }
        });
        let grid = Grid::new(blocks, THREADS).shared_bytes(table.shared_bytes);
        launch(grid, &[], &[&self.seed, &(groups as u32), &rows, &states, &task.state])
    }

    fn progress(&self, morsel: &Slice, counts: &[u64], pages: &[usize]) -> Progress<Slice> {
        let filled = self
            .layout
            .formats
            .iter()
            .zip(counts)
            .flat_map(|(format, &count)| format.widths().map(|width| width * count as usize));
        match filled.clone().zip(pages).all(|(filled, &room)| filled <= room) {
            true => Progress::filled(filled),
            false => Progress::filled([0; 4]).resume(Slice { room: 1, ..morsel.clone() }),
        }
    }
}

struct OnCpu<'a> {
    sink: &'a Hashed<'a>,
    rows: Rows<'a>,
    memory: SinkMemory<'a>,
}

/// Appends records of one format, if they fit, and counts their keys in the sketch. Says whether they fit.
#[inline(always)]
fn write<Words: Iterator<Item = u64>>(
    layout: &Layout,
    memory: &mut SinkMemory,
    format: usize,
    hashes: impl Iterator<Item = u64> + Clone,
    column: impl Fn(usize) -> Words,
) -> bool {
    let (start, registers) = (memory.counts[format], typed_mut(memory.state));
    memory.counts[format] += hashes.clone().inspect(|&hash| sketch::count(registers, hash)).count() as u64;
    let [heads, payloads, ..] = &mut memory.pages[2 * format..] else { unreachable!("a format has two pages") };
    let fits = memory.counts[format] as usize * layout.formats[format].head_bytes <= heads.len();
    if fits {
        layout.formats[format].store([heads, payloads], start as usize, hashes, column);
    }
    fits
}

impl Vectorised for OnCpu<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn run(self, _: impl Isa) -> Result<()> {
        let Self { sink: &Hashed { layout, seed, estimate, cpu_groups, .. }, mut rows, mut memory } = self;
        let flush = |table: &GroupTable, memory: &mut SinkMemory| {
            let hashes = table.entries().map(|entry| table.hash_of(entry));
            write(layout, memory, 1, hashes, |word| table.entries().map(move |entry| entry[word]))
        };
        let mut table =
            GroupTable::new(layout.keys, &layout.folds, seed, cpu_groups.min(estimate as usize).min(rows.total()));
        let (mut taken, mut to_bypass, mut fits) = (0, 0usize, true);
        while fits && let Some(count) = rows.next_vector()? {
            let columns = Vec::from_iter((0..layout.words()).map(|word| rows.output::<u64>(word)));
            table.hash(&columns);
            if to_bypass > 0 {
                to_bypass = to_bypass.saturating_sub(count);
                fits =
                    write(layout, &mut memory, 0, table.hashes.iter().copied(), |word| columns[word].iter().copied());
                continue;
            }
            table.add(&columns, cpu_groups);
            let missed = &table.missed;
            fits = write(layout, &mut memory, 0, missed.iter().map(|&row| table.hashes[row as usize]), |word| {
                let column = columns[word];
                missed.iter().map(move |&row| column[row as usize])
            });
            taken += count - missed.len();
            if missed.len() > MISSES_PER_HIT * (count - missed.len()) {
                to_bypass = if taken < ROWS_PER_GROUP * table.len() { BYPASSED_PER_GROUP * table.len() } else { 0 };
                fits &= flush(&table, &mut memory);
                table.clear();
                taken = 0;
            }
        }
        flush(&table, &mut memory);
        Ok(())
    }
}
