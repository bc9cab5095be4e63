//! Goes on from probe rows to their pairs, where build keys repeat.
//!
//! The probe rows are stored with the number of their pairs. The new flow is then just the positions of all pairs, each of
//! which searches for its probe row and fetches what it needs of both sides. So the pairs are never written, and workers
//! share them evenly however few probe rows they come from (the load-balanced search of Baxter's moderngpu).

use std::sync::atomic::AtomicU64;

use crosslane_runtime::Result;

use super::build::{Copies, Lookup};
use crate::expression::{Primitive, Register, Value};
use crate::gpu::{Launcher, PrefixSums};
use crate::pipeline::{Context, Flow, Kept, Restored, Step, Stored, parallel};
use crate::table::{Bounds, Bytes, Type, typed};

/// A flow with the probe side's columns.
pub(super) struct Matches {
    pub(super) flow: Flow,
    /// Of the build row that each row is paired with. A probe row that has none may be there once, with nothing found.
    pub(super) build: Lookup,
    /// The position that the probe row had, if that is wanted.
    pub(super) probe_row: Option<Register>,
}

impl Matches {
    /// The rows that each of its own stands for, while its build rows are representatives.
    pub(super) fn weight(&mut self, index: &dyn Copies) -> Register {
        let count = index.count(&mut self.flow.program, self.build.row);
        self.flow.program.select(self.build.found, count, Register::ONE)
    }

    /// The build row and the probe row are the extras.
    pub(super) fn store(self, context: &Context, columns: &[bool], words: &[Register]) -> Result<Stored> {
        let number = |register| Value::new(Type::UInt64, register);
        let build_row = Value { valid: self.build.found, ..number(self.build.row) };
        let extras = &Vec::from_iter([build_row].into_iter().chain(self.probe_row.map(number)));
        Stored::new(context, self.flow, Kept { columns, words, extras })
    }

    pub(super) fn restore(flow: Flow, extras: &[Value]) -> Self {
        Self {
            flow,
            build: Lookup { found: extras[0].valid, row: extras[0].data },
            probe_row: extras.get(1).map(|row| row.data),
        }
    }

    /// From each probe row's representative to each of the rows that it stands for.
    pub(super) fn expand(mut self, context: &Context, carried: &[bool], index: &dyn Copies) -> Result<Self> {
        let (weight, keeps_order) = (self.weight(index), self.flow.keeps_order);
        let probes = self.store(context, carried, &[weight])?.contiguous(context)?;
        let offsets =
            probes.pieces(0).next().map_or_else(|| Ok(vec![0u64].into()), |counts| offsets(context, counts))?;
        let total = typed::<u64>(offsets.slice(offsets.len() - 8..offsets.len()).to_host()?.host())[0];

        let mut flow = Flow::counting(total as usize).keeping_order(keeps_order);
        let (position, probe) = (flow.position(), find_probe_row(context, &mut flow, &offsets)?);
        let Restored { columns, extras, .. } = probes.fetch(&mut flow.program, probe);
        let mut pairs = Self::restore(flow.with_values(&probes.fields, columns), &extras);
        let program = &mut pairs.flow.program;
        let arguments = [program.memory(offsets), probe];
        let first_pair = program.apply(Primitive::LookUp, &arguments, position.bounds);
        let rank = program.subtract(position, first_pair);
        pairs.build.row = index.member(program, pairs.build.row, rank);
        Ok(pairs)
    }
}

fn offsets(context: &Context, counts: &Bytes) -> Result<Bytes> {
    let (rows, sums) = (counts.len() / 4, PrefixSums { counts: counts.len() / 4, sum_width: 8 });
    let step = Step { outputs: vec![8 * (rows + 1)], scratch: sums.scratch_bytes(), ..Step::reading(rows, [counts]) };
    if !step.suits_gpu(context) {
        return parallel::prefix_sums::<AtomicU64>(context, &counts.to_host()?);
    }
    let mut outputs = step.run(context, |task| {
        // SAFETY: the output has one place more than there are counts.
        unsafe {
            sums.launch(
                &mut Launcher::on(task.queue, task.scratch),
                task.inputs[0].address(),
                task.outputs[0].address(),
            )
        }
    })?;
    Ok(outputs.remove(0))
}

/// The probe row of each pair in a flow of them all.
fn find_probe_row(context: &Context, pairs: &mut Flow, offsets: &Bytes) -> Result<Register> {
    /// The first of each block of pairs searches beforehand. Every probe row has a pair, so the others have no more rows
    /// to search than the block is long.
    const BLOCK_BITS: u32 = 5;
    /// With fewer probe rows a search is short anyway. With longer runs of pairs, neighbours search alike.
    const FEWEST_ROWS: u64 = 1 << 14;
    let (probe_rows, total) = (offsets.len() as u64 / 8 - 1, pairs.table.rows());
    let search = |flow: &mut Flow, pair: Register, first: Register, count: u64| {
        let arguments = [flow.program.memory(offsets.clone()), pair, first, flow.program.literal(count.into())];
        flow.program.apply(Primitive::Bisect, &arguments, Bounds::new(0, probe_rows.saturating_sub(1).into()))
    };
    let position = pairs.position();
    if probe_rows < FEWEST_ROWS || total >> BLOCK_BITS > probe_rows {
        return Ok(search(pairs, position, Register::ZERO, probe_rows));
    }
    let mut blocks = Flow::counting(total.div_ceil(1 << BLOCK_BITS) as usize);
    let block = blocks.position();
    let first_pair = blocks.program.shift_left(block, BLOCK_BITS);
    let words = &[search(&mut blocks, first_pair, Register::ZERO, probe_rows)];
    let first_rows = Stored::new(context, blocks, Kept { words, ..Kept::default() })?.contiguous(context)?;
    let block = pairs.program.shift_right(position, BLOCK_BITS);
    let first_row = first_rows.fetch(&mut pairs.program, block).words[0];
    Ok(search(pairs, position, first_row, 1 << BLOCK_BITS))
}
