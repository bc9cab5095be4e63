//! Builds a table on one GPU, which keeps it.

use bytemuck::{Pod, Zeroable};
use crosslane_kernels::{FIND_KEYS, File, INSERT_KEYS};
use crosslane_runtime::Result;
use crosslane_runtime::gpu::{Grid, Launchable};
use crosslane_runtime::schedule::GpuTask;

use super::{Keys, Layout};
use crate::gpu::{Launcher, Length};
use crate::kernel::Instance;
use crate::pipeline::{Context, Step};
use crate::row::cuda_word;
use crate::table::{Bytes, typed};

/// Mirrors `TableParts` in kernels/src/thread/join_table.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RawTable {
    parts: [u64; 2],
    part_words: [u64; 2],
    wide_keys: u64,
    seed: u64,
}

/// A table and its words, by their addresses.
pub(crate) struct OnGpu {
    pub(in crate::join) layout: Layout,
    pub(crate) parts: [u64; 2],
    pub(crate) words: u64,
    pub(crate) width: usize,
    pub(crate) length: Length,
    pub(crate) seed: u64,
}

impl OnGpu {
    pub(crate) fn raw(&self) -> RawTable {
        let (part_words, wide_keys) =
            (self.layout.bytes().map(|bytes| bytes as u64 / 8), if self.width == 8 { self.words } else { 0 });
        RawTable { parts: self.parts, part_words, wide_keys, seed: self.seed }
    }

    /// # Safety
    /// The memory must be what the layout asks for, and be empty. There must be more slots than rows.
    pub(crate) unsafe fn insert(&self, launcher: &mut Launcher, has_repeats: u64) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch(launcher, INSERT_KEYS, has_repeats) }
    }

    /// # Safety
    /// The table must have every key, and there must be room for a `u32` for each row.
    pub(crate) unsafe fn find_all(&self, launcher: &mut Launcher, representatives: u64) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch(launcher, FIND_KEYS, representatives) }
    }

    unsafe fn launch(&self, launcher: &mut Launcher, file: File, output: u64) -> Result<()> {
        let grid = Grid::new(self.length.capacity().div_ceil(256), 256);
        // SAFETY: both kernels take these arguments.
        unsafe {
            launcher.launch(
                on_table(file, self.layout, self.width),
                grid,
                &[&self.words, &self.length, &self.raw(), &output],
            )
        }
    }
}

impl Keys {
    fn at(&self, words: u64, parts: [u64; 2]) -> OnGpu {
        OnGpu {
            layout: self.layout,
            parts,
            words,
            width: self.width,
            length: Length::exactly(self.rows()),
            seed: self.seed,
        }
    }
}

fn on_table(file: File, layout: Layout, key_width: usize) -> Instance {
    let table = match layout {
        Layout::Direct { .. } => "DirectTable",
        Layout::Linear { .. } => "LinearTable",
        Layout::Chained { .. } => "ChainedTable",
    };
    Instance::new(file, format_args!("{table}, {}", cuda_word(key_width)))
}

/// Under `auto` the CPUs do not wait for a kernel to compile.
pub(super) fn is_ready(context: &Context, layout: Layout, key_width: usize) -> bool {
    let is_compiled = |(gpu, _)| on_table(INSERT_KEYS, layout, key_width).prepare(context.job.runtime(), gpu);
    !context.job.is_auto(context.phase) || context.job.gpus(context.phase).all(is_compiled)
}

/// Gives the table's parts, and whether any key repeats.
pub(super) fn insert(context: &Context, keys: &Keys) -> Result<([Bytes; 2], bool)> {
    let step =
        Step { outputs: keys.layout.bytes().into(), summary: Some(4), ..Step::reading(keys.rows(), [&keys.words]) };
    let outputs = step.run(context, |GpuTask { queue, inputs, outputs, scratch, .. }| {
        let zeroed = outputs[..keys.layout.zeroed_parts()].iter().chain(&outputs[2..]);
        zeroed.filter(|part| !part.is_empty()).try_for_each(|part| queue.fill(&part.cast()?, 0))?;
        let table = keys.at(inputs[0].address(), [0, 1].map(|part| address(&outputs[part])));
        // SAFETY: the outputs are the layout's parts, which have just been cleared.
        unsafe { table.insert(&mut Launcher::on(queue, scratch), outputs[2].address()) }
    })?;
    Ok(([0, 1].map(|part| outputs[part].clone()), typed::<u32>(outputs[2].host())[0] != 0))
}

fn address<Mode>(part: &Launchable<u8, Mode>) -> u64 {
    if part.is_empty() { 0 } else { part.address() }
}

/// Gives a `u32` for each row.
pub(super) fn representatives(context: &Context, keys: &Keys, parts: &[Bytes; 2]) -> Result<Bytes> {
    let step =
        Step { outputs: vec![4 * keys.rows()], ..Step::reading(keys.rows(), [&keys.words].into_iter().chain(parts)) };
    let mut outputs = step.run(context, |task: GpuTask| {
        let table = keys.at(task.inputs[0].address(), [1, 2].map(|part| address(&task.inputs[part])));
        // SAFETY: the table was built from these words, and the output has that size.
        unsafe { table.find_all(&mut Launcher::on(task.queue, task.scratch), task.outputs[0].address()) }
    })?;
    Ok(outputs.remove(0))
}

/// A join on a stream has the others.
#[cfg(test)]
pub(crate) fn instances() -> Vec<Instance> {
    let tables = [(Layout::Direct { range: 1, has_rows: true }, 4), (Layout::Chained { rows: 1 }, 8)];
    let of_file = |file| tables.map(|(layout, width)| on_table(file, layout, width));
    [INSERT_KEYS, FIND_KEYS].into_iter().flat_map(of_file).collect()
}
