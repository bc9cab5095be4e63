//! The sink that notes which numbers a pipeline gives, such as those of the rows that have found a match.

use crosslane_kernels::MARK_ROWS;
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;
use crosslane_runtime::schedule::{GpuTask, Needs, Progress, Worker};
use rayon::prelude::*;

use super::fetch::fetch_bit;
use super::{Context, Flow, Launch, Rows, Sink, SinkKernel, SinkMemory, Slice, scan};
use crate::expression::{Program, Register};
use crate::kernel::Hardware;
use crate::table::{Bits, Bytes};

const THREADS: usize = 256;
const ITEMS: usize = 4;

/// A bit for each number. There are none if the pipeline had no rows.
#[derive(Clone, Default)]
pub(crate) struct Marks(Option<Bits>);

impl Marks {
    /// Runs a flow, in whose rows `number` is below `count`.
    pub(crate) fn new(context: &Context, flow: &Flow, number: Register, count: u64) -> Result<Self> {
        let (sink, compiled) = (Marking { count }, flow.program.clone().compile(vec![number], Register::ZERO));
        let fits_gpus = context.job.unused_gpu_bytes(&[context.phase]).is_none_or(|unused| count / 8 <= unused / 4);
        let finished = context.on_cpus_if(!fits_gpus, |context| scan(context, flow, &compiled, &sink))?;
        Self::of_states(finished.into_iter().filter_map(|morsel| morsel.state).map(Bytes::from).collect())
    }

    /// The numbers that either has. The two must have been made for the same count.
    pub(crate) fn or(self, other: Self) -> Result<Self> {
        Self::of_states([self.0, other.0].into_iter().flatten().map(|bits| bits.bytes).collect())
    }

    fn of_states(mut states: Vec<Bytes>) -> Result<Self> {
        Ok(Self(if states.len() > 1 { Some(union(&states)?) } else { states.pop() }.map(Bits::new)))
    }

    pub(crate) fn has(&self, program: &mut Program, number: Register) -> Register {
        self.0.as_ref().map_or(Register::ZERO, |bits| fetch_bit(program, bits, number))
    }
}

fn union(states: &[Bytes]) -> Result<Bytes> {
    const BLOCK_BYTES: usize = 1 << 16;
    let (mut all, states) =
        (vec![0u8; states[0].len()], states.iter().map(Bytes::to_host).collect::<Result<Vec<_>>>()?);
    all.par_chunks_mut(BLOCK_BYTES).enumerate().for_each(|(index, block)| {
        for state in &states {
            block.iter_mut().zip(&state.host()[index * BLOCK_BYTES..]).for_each(|(all, own)| *all |= own);
        }
    });
    Ok(all.into())
}

/// Each worker has all the bits as its state.
pub(super) struct Marking {
    pub(super) count: u64,
}

pub(super) fn kernel() -> SinkKernel {
    SinkKernel { file: MARK_ROWS, template_arguments: THREADS.to_string(), items: ITEMS, addresses: 0 }
}

impl Sink for Marking {
    fn counts(&self) -> usize {
        0
    }

    fn needs<'a>(&self, needs: Needs<'a>, _: &Slice, _: Worker, _: usize) -> Needs<'a> {
        needs.state(4 * self.count.div_ceil(32) as usize)
    }

    fn run(&self, mut rows: Rows, memory: SinkMemory) -> Result<()> {
        while rows.next_vector()?.is_some() {
            rows.output::<u64>(0).iter().for_each(|&number| memory.state[number as usize / 8] |= 1 << (number % 8));
        }
        Ok(())
    }

    fn kernel(&self, _: Hardware) -> Result<SinkKernel, String> {
        Ok(kernel())
    }

    fn queue<'s>(&self, morsel: &Slice, task: &GpuTask<'s>, launch: Launch<'_, 's>) -> Result<()> {
        launch(Grid::new(morsel.range.rows.len().div_ceil(THREADS * ITEMS), THREADS), &[], &[&self.count, &task.state])
    }

    fn progress(&self, _: &Slice, _: &[u64], _: &[usize]) -> Progress<Slice> {
        Progress::filled([])
    }
}
