//! Goes on from probe rows to their pairs, where build keys repeat.
//!
//! The probe rows are stored with the number of their pairs. The new flow is then just the positions of all pairs, each of
//! which searches for its probe row and fetches what it needs of both sides. So the pairs are never written, and workers
//! share them evenly however few probe rows they come from (the load-balanced search of Baxter's moderngpu).

use crosslane_runtime::Result;

use super::table::{Lookup, Members, suits_gpu};
use super::{cpu, gpu};
use crate::expression::{Primitive, Register, Value};
use crate::pipeline::{Context, Flow, Stored, fetch_u32};
use crate::table::{Bounds, Bytes, Type, typed};

/// A flow with the probe side's columns.
pub(super) struct Matches {
    pub(super) flow: Flow,
    /// Of the build row that each row is paired with. A probe row that has none may be there once, with nothing found.
    pub(super) build: Lookup,
    /// The position that the probe row had, if that is wanted.
    pub(super) probe_row: Option<Register>,
}

/// From each probe row's representative to each of that one's members.
pub(super) fn expand(context: &Context, matches: Matches, carried: &[bool], members: &Members) -> Result<Matches> {
    let (Matches { mut flow, build: Lookup { found, row }, probe_row }, build_rows) = (matches, members.rows.len() / 4);
    let (program, number) = (&mut flow.program, |register| Value::new(Type::UInt32, register));
    let next = program.plus(row, 1);
    let [start, end] = [row, next].map(|row| fetch_u32(program, &members.starts, build_rows, row));
    let count = program.subtract(end, start);
    let count = program.assume(count, Bounds::new(1, build_rows as i128));
    let extras = [number(program.select(found, count, Register::ONE)), Value { valid: found, ..number(start) }];
    let mut probes = Stored::new(context, flow, carried, extras.into_iter().chain(probe_row.map(number)).collect())?;
    probes.table = probes.table.contiguous(context.job.runtime())?;

    let counts = probes.table.column(probes.kept().end).flat_map(|column| column.parts()).next();
    let offsets = counts.map_or_else(|| Ok(vec![0u64].into()), |counts| offsets(context, counts))?;
    let total = typed::<u64>(offsets.slice(offsets.len() - 8..offsets.len()).to_host()?.host())[0];
    let mut flow = Flow::counting(total as usize);
    let (position, probe) = (flow.position(), find_probe_row(context, &mut flow, &offsets)?);
    let program = &mut flow.program;
    let (columns, extras) = probes.fetch(program, probe);
    let arguments = [program.memory(offsets), probe];
    let first_pair = program.apply(Primitive::LookUp, &arguments, position.bounds);
    let rank = program.subtract(position, first_pair);
    let member = program.add(extras[1].data, rank);
    let build = Lookup { found: extras[1].valid, row: fetch_u32(program, &members.rows, build_rows - 1, member) };
    Ok(Matches { flow: flow.with_values(&probes.fields, columns), build, probe_row: extras.get(2).map(|row| row.data) })
}

fn offsets(context: &Context, counts: &Bytes) -> Result<Bytes> {
    match suits_gpu(context, counts, counts.len() / 4, 3 * counts.len()) {
        true => gpu::offsets(context, counts),
        false => cpu::offsets(context, &counts.to_host()?),
    }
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
    let first_row = Value::new(Type::UInt32, search(&mut blocks, first_pair, Register::ZERO, probe_rows));
    let mut first_rows = Stored::new(context, blocks, &[], vec![first_row])?;
    first_rows.table = first_rows.table.contiguous(context.job.runtime())?;
    let block = pairs.program.shift_right(position, BLOCK_BITS);
    let (_, extras) = first_rows.fetch(&mut pairs.program, block);
    Ok(search(pairs, position, extras[0].data, 1 << BLOCK_BITS))
}
