//! Fetches the values of a column by row index, on a CPU or a GPU.

use crosslane_runtime::gpu::{Grid, Launchable, Queue, Write};
use crosslane_runtime::{Result, require};

use crate::kernel::Instance;

const UNITS: [(usize, &str); 5] = [(16, "uint4"), (8, "u64"), (4, "u32"), (2, "u16"), (1, "u8")];

pub(crate) fn on_cpu(input: &[u8], width: usize, indices: &[u32], output: &mut [u8]) {
    #[inline(always)]
    fn copy(input: &[u8], width: usize, indices: &[u32], output: &mut [u8]) {
        for (value, &index) in output.chunks_exact_mut(width).zip(indices) {
            value.copy_from_slice(&input[index as usize * width..][..width]);
        }
    }
    // A constant width turns each copy into one move.
    match width {
        4 => copy(input, 4, indices, output),
        8 => copy(input, 8, indices, output),
        _ => copy(input, width, indices, output),
    }
}

/// # Safety
/// When the kernel runs, every index must be that of a value in `input`.
pub(crate) unsafe fn on_gpu<'s>(
    queue: Queue<'s>,
    input: Launchable<'s, u8>,
    width: usize,
    indices: Launchable<'s, u32>,
    output: Launchable<'s, u8, Write>,
) -> Result<()> {
    const THREADS: usize = 256;
    const BLOCKS_PER_MULTIPROCESSOR: usize = 64;
    require!(
        output.len() == indices.len() * width && u32::try_from(indices.len().max(width)).is_ok(),
        "a gather's lengths disagree"
    );
    let alignment = 1 << (input.address() | output.address() | width as u64).trailing_zeros();
    let (unit, name) = UNITS.into_iter().find(|&(unit, _)| unit <= alignment).unwrap_or((1, "u8"));
    let most_blocks = queue.gpu().properties().multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
    let grid = Grid::new((output.len() / unit).div_ceil(THREADS).min(most_blocks), THREADS);
    let (kernel, rows, units) = (instance(name).load(queue.gpu())?, indices.len() as u32, (width / unit) as u32);
    // SAFETY: the lengths are checked above, and the indices by the caller.
    unsafe { queue.launch(&kernel, grid, &[&input, &indices, &rows, &units, &output]) }
}

fn instance(unit: &str) -> Instance {
    Instance::new(crosslane_kernels::GATHER, format_args!("{unit}"))
}

#[cfg(test)]
pub(crate) fn instances() -> Vec<Instance> {
    UNITS.map(|(_, unit)| instance(unit)).into()
}
