//! Lists the rows of each key, for an index that finds only their representative.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crosslane_kernels::{COUNT_MEMBERS, LIST_MEMBERS};
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;

use super::build::Copies;
use crate::expression::{Program, Register};
use crate::gpu::{Launcher, Length, PrefixSums};
use crate::kernel::Instance;
use crate::pipeline::parallel::{allocate, for_ranges, prefix_sums, shared, zeroed};
use crate::pipeline::{Context, Step, fetch_u32};
use crate::scratch::Layout;
use crate::table::{Bounds, Bytes, typed};

/// Two arrays of `u32`. A representative is no member of its own list.
#[derive(Clone)]
pub(super) struct Members {
    /// For each row where its list begins, followed by the length of all lists.
    pub(super) starts: Bytes,
    pub(super) lists: Bytes,
}

impl Members {
    /// From a `u32` for each row.
    pub(super) fn new(context: &Context, representatives: &Bytes) -> Result<Self> {
        let rows = representatives.len() / 4;
        let scratch = Layout::total([4 * rows; 2]) + PrefixSums { counts: rows, sum_width: 4 }.scratch_bytes();
        let step = Step { outputs: vec![4 * (rows + 1), 4 * rows], scratch, ..Step::reading(rows, [representatives]) };
        if !step.suits_gpu(context) {
            return Self::on_cpus(context, typed(representatives.to_host()?.host()));
        }
        let outputs = step.run(context, |task| {
            let (launcher, outputs) =
                (&mut Launcher::on(task.queue, task.scratch), [0, 1].map(|at| task.outputs[at].address()));
            // SAFETY: an index has found these representatives, and the outputs have those sizes.
            unsafe { Self::launch(launcher, task.inputs[0].address(), Length::exactly(rows), outputs) }
        })?;
        Ok(Self { starts: outputs[0].clone(), lists: outputs[1].clone() })
    }

    /// # Safety
    /// Each representative must be one of the rows. There must be room for a member for each row, and for one start more.
    pub(super) unsafe fn launch(
        launcher: &mut Launcher,
        representatives: u64,
        length: Length,
        [starts, lists]: [u64; 2],
    ) -> Result<()> {
        const THREADS: usize = 256;
        const ITEMS: usize = 4;
        let [counting, listing] =
            [COUNT_MEMBERS, LIST_MEMBERS].map(|file| Instance::new(file, format_args!("{ITEMS}")));
        let (rows, grid) = (length.capacity(), Grid::new(length.capacity().div_ceil(THREADS * ITEMS), THREADS));
        let (counts, ranks) = (launcher.zeroed(4 * rows)?, launcher.scratch(4 * rows)?);
        // SAFETY: the counts add up to fewer than the rows.
        unsafe {
            launcher.launch(counting, grid, &[&representatives, &length, &counts, &ranks])?;
            PrefixSums { counts: rows, sum_width: 4 }.launch(launcher, counts, starts)?;
            launcher.launch(listing, grid, &[&representatives, &ranks, &length, &starts, &lists])
        }
    }

    fn on_cpus(context: &Context, representatives: &[u32]) -> Result<Self> {
        let (rows, is_member) = (representatives.len(), |&row: &usize| representatives[row] as usize != row);
        let (mut counts, mut ranks, mut lists) =
            (zeroed(context, 4 * rows)?, allocate(context, 4 * rows)?, allocate(context, 4 * rows)?);
        let (counters, ranks, listed) =
            (shared::<AtomicU32>(&mut counts)?, shared::<AtomicU32>(&mut ranks)?, shared::<AtomicU32>(&mut lists)?);
        for_ranges(context, rows, &|mut range| {
            // Neighbours with one key take one atomic together, which is what saves a frequent key.
            for run in representatives[range.clone()].chunk_by(|a, b| a == b) {
                let members = (range.start..range.start + run.len()).filter(is_member);
                let count = members.clone().count() as u32;
                let first = if count > 0 { counters[run[0] as usize].fetch_add(count, Relaxed) } else { 0 };
                members.zip(first..).for_each(|(row, rank)| ranks[row].store(rank, Relaxed));
                range.start += run.len();
            }
        })?;
        let starts = prefix_sums::<AtomicU32>(context, &counts.into())?;
        let first_of = typed::<u32>(starts.host());
        let place = |row: usize| first_of[representatives[row] as usize] + ranks[row].load(Relaxed);
        for_ranges(context, rows, &|range| {
            range.filter(is_member).for_each(|row| listed[place(row) as usize].store(row as u32, Relaxed))
        })?;
        Ok(Self { starts, lists: lists.into() })
    }

    fn last_row(&self) -> usize {
        self.lists.len() / 4 - 1
    }
}

impl Copies for Members {
    fn count(&self, program: &mut Program, representative: Register) -> Register {
        let next = program.plus(representative, 1);
        let [start, end] = [representative, next].map(|row| fetch_u32(program, &self.starts, self.last_row(), row));
        let others = program.subtract(end, start);
        let count = program.plus(others, 1);
        program.assume(count, Bounds::new(1, self.last_row() as i128 + 1))
    }

    fn member(&self, program: &mut Program, representative: Register, rank: Register) -> Register {
        let start = fetch_u32(program, &self.starts, self.last_row(), representative);
        let (after, is_other) = (program.add(start, rank), program.is_not_zero(rank));
        let place = program.subtract(after, Register::ONE);
        let other = fetch_u32(program, &self.lists, self.last_row(), place);
        program.select(is_other, other, representative)
    }
}
