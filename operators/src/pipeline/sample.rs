//! Measures how many of a scan's rows pass each of its filters, by running those on a few rows.

use crosslane_runtime::Result;
use crosslane_runtime::memory::Placement;

use super::cpu::Vectors;
use super::work::{inputs, operations};
use super::{Context, Flow, Slice};
use crate::expression::{Compiled, Operation, Step};
use crate::table::Bytes;

/// Rows with like values often lie together, so the sample has many short stretches.
const STRETCHES: usize = 16;
const STRETCH_ROWS: usize = 256;

/// For each of a program's steps and then for its sink, the share of the rows that gets there.
#[derive(Clone, Debug)]
pub(super) struct Shares {
    pub(super) at_step: Vec<f64>,
    /// So many steps were run. The later filters count as passing every row.
    pub(super) measured: usize,
}

impl Shares {
    pub(super) fn unknown(compiled: &Compiled) -> Self {
        Self { at_step: vec![1.0; compiled.steps.len() + 1], measured: 0 }
    }

    /// Of work on the host. It stops at a caller's function, and before it would fetch more than so many bytes from a GPU.
    pub(super) fn measure(
        context: &Context,
        (flow, compiled): (&Flow, &Compiled),
        work: &[&Slice],
        mut far_bytes: usize,
    ) -> Result<Self> {
        let (all, mut shares) = (&compiled.program.memories, Self::unknown(compiled));
        let is_out_of_reach = |&(_, operation): &(usize, Operation)| match operation {
            Operation::Memory(it) if !all[it].is_on_host() => {
                far_bytes.checked_sub(all[it].len()).map(|left| far_bytes = left).is_none()
            }
            Operation::Load(it) | Operation::Validity(it) => !work
                .iter()
                .flat_map(|slice| flow.table.chunks[slice.range.chunk].columns[it].parts())
                .all(Bytes::is_on_host),
            other => matches!(other, Operation::Call(_)),
        };
        let end = operations(compiled, &compiled.steps).find(is_out_of_reach).map_or(compiled.steps.len(), |it| it.0);
        let Some(last) = compiled.steps[..end].iter().rposition(|step| matches!(step, Step::Filter(_))) else {
            return Ok(shares);
        };
        let filters =
            Compiled { program: compiled.program.clone(), steps: compiled.steps[..=last].into(), outputs: vec![] };
        let mut memories = all.clone();
        for (_, operation) in operations(&filters, &filters.steps) {
            if let Operation::Memory(it) = operation
                && let Some((gpu, _)) = context.job.gpus(context.phase).next().filter(|_| !all[it].is_on_host())
            {
                memories[it] = all[it].copy_to(context.job.runtime(), &Placement::pinned().gpu(gpu.ordinal()))?;
            }
        }

        let (vectors, mut passed, mut sampled) = (Vectors::new(&filters), vec![0; last + 1], 0);
        let starts = crate::table::starts(work.iter().map(|slice| slice.range.rows.len()));
        for row in (0..STRETCHES).map(|stretch| starts[work.len()] / STRETCHES * stretch) {
            let piece = starts.partition_point(|&start| start <= row) - 1;
            let (range, offset) = (&work[piece].range, row - starts[piece]);
            let (chunk, start) = (&flow.table.chunks[range.chunk], range.rows.start + offset);
            let rows = start..range.rows.end.min(start + STRETCH_ROWS);
            let inputs =
                inputs(&filters, chunk, &rows)?.iter().map(|it| it.view.as_slice()).collect::<Result<Vec<_>>>()?;
            let position =
                flow.first_position + flow.table.chunks[..range.chunk].iter().map(|it| it.rows).sum::<usize>();
            sampled += rows.len();
            vectors
                .start(context.core, chunk, rows, position, &inputs, |it| memories[it].host())
                .count_into(&mut passed)?;
        }
        for (step, passed) in
            passed.into_iter().enumerate().filter(|(step, _)| matches!(filters.steps[*step], Step::Filter(_)))
        {
            shares.at_step[step + 1..].fill((passed + 1) as f64 / (sampled + 1) as f64);
        }
        Ok(Self { measured: last + 1, ..shares })
    }
}
