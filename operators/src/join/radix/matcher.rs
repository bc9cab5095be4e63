//! Joins pairs of partitions on one GPU, through tables in shared memory.
//!
//! One kernel finds the representative of every row of a partitioned side, and a pipeline that scans that side reads them
//! by position. The build side is matched with itself first, which shows whether its keys repeat.

use crosslane_kernels::MATCH_PARTITIONS;
use crosslane_runtime::Result;
use crosslane_runtime::gpu::{Argument, Grid};
use crosslane_runtime::schedule::GpuTask;

use super::{Digits, Keys, Partitioned};
use crate::expression::Register;
use crate::join::build::{Copies, Finder, Index, Lookup};
use crate::join::hash::{self, Layout, Table};
use crate::join::members::Members;
use crate::join::{EquiJoin, JoinScheme, choose};
use crate::kernel::{Hardware, Instance};
use crate::partition::gpu::Segments;
use crate::pipeline::{Context, Flow, Step, Stored, fetch_u32};
use crate::row::cuda_word;
use crate::table::{Bounds, Bytes, typed};

/// A longer probe partition is shared among blocks, each of which makes the table again.
const SHARE_ROWS: usize = 1 << 16;

/// The threads of a block, if the GPUs have room for one. Three or four large ones share a multiprocessor of an H100.
fn threads(context: &Context, key_width: usize) -> Option<usize> {
    let room = context.job.gpus(context.phase).map(|(gpu, _)| Hardware::of(gpu).shared_bytes).min()?;
    [512, 256].into_iter().find(|&threads| shared_bytes(threads, key_width) <= room)
}

/// The largest of the tables in kernels/src/block/row_tables.cuh has 9 keys and 17 words for each thread.
fn shared_bytes(threads: usize, key_width: usize) -> usize {
    threads * (9 * key_width + 17 * 4)
}

/// With so many, a partition's table is made in one round unless some key is frequent.
pub(super) fn fewest_bits(context: &Context, rows: &Stored, layout: Layout) -> Option<u32> {
    let keys = if let Layout::Direct { range, .. } = layout { range } else { rows.rows() };
    Some(choose::bits_for(keys as u64, 8 * threads(context, rows.widths()[0])? as u64).max(1))
}

/// What blocks make their tables from.
#[derive(Clone)]
struct Tables {
    build: Keys,
    key_width: usize,
    threads: usize,
    /// The name of their template.
    template: &'static str,
}

impl Tables {
    /// Gives the representatives of a side's words, unless the GPU has no room. If it is not yet known whether build keys
    /// repeat, the side must be the build side, and that is given too.
    fn find(&self, context: &Context, side: &Keys, has_repeats: Option<bool>) -> Result<Option<(Bytes, bool)>> {
        let (&Self { key_width, threads, template, .. }, rows) = (self, side[0].len() / self.key_width);
        let step =
            Step { outputs: vec![4 * rows], summary: Some(4), ..Step::reading(rows, side.iter().chain(&self.build)) };
        let queue = |GpuTask { queue, inputs, outputs, .. }: GpuTask| {
            let [words, bounds, build, build_bounds] = [0, 1, 2, 3].map(|input| inputs[input].address());
            let partitions = Segments { bounds, count: side[1].len() as u32 / 4 - 1, rows: rows as u32 };
            let (bytes, may_repeat) = (shared_bytes(threads, key_width), u32::from(has_repeats.unwrap_or(true)));
            let blocks = Hardware::of(queue.gpu()).resident_blocks(threads, 32, bytes)?;
            let kernel = instance(template, key_width, threads, blocks).load(queue.gpu())?;
            let grid = Grid::new(partitions.blocks(SHARE_ROWS), threads).shared_bytes(bytes);
            let (found, flag) = (outputs[0].address(), has_repeats.map_or(outputs[1].address(), |_| 0));
            let arguments: [&dyn Argument; 8] =
                [&build, &build_bounds, &words, &partitions, &context.seed, &may_repeat, &found, &flag];
            queue.fill(&outputs[1].cast()?, 0)?;
            // SAFETY: each side's bounds are those of its words, by the same digits. The output has a place for each word.
            unsafe { queue.launch(&kernel, grid, &arguments) }
        };
        let outputs = step.suits_gpu(context).then(|| step.run(context, queue)).transpose()?;
        Ok(outputs.map(|outputs| (outputs[0].clone(), typed::<u32>(outputs[1].host())[0] != 0)))
    }
}

fn instance(template: &str, key_width: usize, threads: usize, blocks: usize) -> Instance {
    let key = cuda_word(key_width);
    Instance::new(MATCH_PARTITIONS, format_args!("{template}, {key}, {threads}, {SHARE_ROWS}, {blocks}"))
}

#[derive(Clone)]
pub(in crate::join) struct Matcher {
    pub(in crate::join) digits: Digits,
    tables: Tables,
    /// Of the whole table that stands in if the GPU has no room for the probe side.
    layout: Layout,
    has_repeats: bool,
    members: Option<Members>,
    /// For each build row, and for each probe row: its representative as a `u32`, or `u32::MAX` if it has none.
    found: [Bytes; 2],
}

impl Matcher {
    /// There is none if the partitions are too long, or if this is for the CPUs.
    pub(super) fn new(
        join: &EquiJoin,
        context: &Context,
        side: Partitioned,
        digits: Digits,
        layout: Layout,
    ) -> Result<Option<Self>> {
        let (key_width, is_fine) =
            (side.rows.widths()[0], fewest_bits(context, &side.rows, layout) <= Some(digits.bits));
        let Some((build, threads)) = side.keys.zip(threads(context, key_width)).filter(|_| is_fine) else {
            return Ok(None);
        };
        let longest = typed::<u32>(build[1].to_host()?.host()).windows(2).map(|bounds| bounds[1] - bounds[0]).max();
        let (scheme, template) = match (layout, join.method.scheme) {
            _ if longest > Some(choose::MOST_MATCHED_ROWS) => return Ok(None),
            (Layout::Direct { .. }, _) => ("perfect", "PerfectRows"),
            (_, JoinScheme::Linear) => ("linear", "LinearRows"),
            _ => ("chaining", "ChainedRows"),
        };
        let tables = Tables { build, key_width, threads, template };
        let Some((own, has_repeats)) = tables.find(context, &tables.build, None)? else { return Ok(None) };
        let members = (has_repeats && join.lists_matches()).then(|| Members::new(context, &own)).transpose()?;
        hash::note(context, scheme, ", in shared memory", has_repeats);
        Ok(Some(Self { digits, tables, layout, has_repeats, members, found: [own.clone(), own] }))
    }

    /// The index for a scan of this probe side.
    pub(in crate::join) fn probed(
        &self,
        join: &EquiJoin,
        context: &Context,
        build: &Stored,
        probe: &Partitioned,
    ) -> Result<Index> {
        let found =
            probe.keys.as_ref().map(|keys| self.tables.find(context, keys, Some(self.has_repeats))).transpose()?;
        Ok(match found.flatten() {
            Some((found, _)) => Index::Matched(Self { found: [self.found[0].clone(), found], ..self.clone() }),
            None if probe.rows.rows() == 0 => Index::Matched(self.clone()),
            None => Index::Radix(Table::build(context, build, self.layout, join.lists_matches())?, self.digits),
        })
    }

    fn read(&self, flow: &mut Flow, found: &Bytes) -> Lookup {
        let (position, program) = (flow.position(), &mut flow.program);
        let (row, rows) = (fetch_u32(program, found, u32::MAX as usize, position), self.found[0].len() as i128 / 4);
        let count = program.literal(rows);
        Lookup { found: program.less(row, count), row: program.assume(row, Bounds::new(0, rows - 1)) }
    }
}

impl Finder for Matcher {
    fn has_repeats(&self) -> bool {
        self.has_repeats
    }

    fn look_up(&self, flow: &mut Flow, _: Register) -> Lookup {
        self.read(flow, &self.found[1])
    }

    fn own_representative(&self, flow: &mut Flow, _: Register) -> Register {
        self.read(flow, &self.found[0]).row
    }

    fn copies(&self) -> &dyn Copies {
        self.members.as_ref().expect("the join lists matches")
    }
}

#[cfg(test)]
pub(crate) fn instances() -> Vec<Instance> {
    let tables = [("PerfectRows", 4), ("LinearRows", 8), ("ChainedRows", 4)];
    tables.map(|(table, key_width)| instance(table, key_width, 256, 1)).into()
}
