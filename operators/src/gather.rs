//! Fetches the values of a column by row index, on a CPU or a GPU.

use bytemuck::cast_slice_mut;
use crosslane_runtime::gpu::{Launchable, Queue, Write};
use crosslane_runtime::{Result, require};

use crate::gpu::{Launcher, Length};
use crate::kernel::Instance;
use crate::row::Word;

const UNITS: [(usize, &str); 5] = [(16, "uint4"), (8, "u64"), (4, "u32"), (2, "u16"), (1, "u8")];

/// Fills the start of `output`, which is all of it if there are enough indices.
///
/// # Safety
/// `find` must take the offset of any value within so many `bytes` to its address.
#[inline(always)]
unsafe fn copy_each(
    bytes: usize,
    width: usize,
    indices: &[impl Word],
    output: &mut [u8],
    find: impl Fn(usize) -> *const u8,
) {
    let values = bytes / width;
    let mut copy = |width: usize| {
        for (value, &index) in output.chunks_exact_mut(width).zip(indices) {
            let index = index.widen() as usize;
            assert!(index < values, "an index is out of bounds");
            // SAFETY: the index is that of a value.
            value.copy_from_slice(unsafe { std::slice::from_raw_parts(find(index * width), width) });
        }
    };
    // A constant width turns each copy into one move.
    match width {
        4 => copy(4),
        8 => copy(8),
        _ => copy(width),
    }
}

pub(crate) fn on_cpu<Index: Word>(input: &[u8], width: usize, indices: &[Index], output: &mut [u8]) {
    // SAFETY: the offsets are those of the input.
    unsafe { copy_each(input.len(), width, indices, output, |start| input.as_ptr().add(start)) };
}

/// The indices run through the first column and on into the second.
pub(crate) fn on_cpu_from_two([first, second]: [&[u8]; 2], width: usize, indices: &[u32], output: &mut [u8]) {
    assert!(first.len().is_multiple_of(width), "a value straddles the two columns");
    // The compiler would turn a choice between the two into a branch, which a merge mispredicts.
    let columns = [first.as_ptr(), second.as_ptr().wrapping_sub(first.len())];
    let find = |start| columns[usize::from(start >= first.len())].wrapping_add(start);
    // SAFETY: each value lies wholly in one column, which `find` picks.
    unsafe { copy_each(first.len() + second.len(), width, indices, output, find) };
}

/// Gathers from a column that would hold each row's position, from `first` on.
pub(crate) fn positions(first: u64, indices: &[u32], output: &mut [u8]) {
    for (position, &index) in cast_slice_mut::<u8, u64>(output).iter_mut().zip(indices) {
        *position = first + u64::from(index);
    }
}

/// The device addresses of a gather.
pub(crate) struct Gather {
    pub(crate) first: u64,
    /// The index from which values are those of another column, and that column.
    pub(crate) second: Option<(u64, u64)>,
    /// With none, values are copied in order.
    pub(crate) indices: Option<u64>,
    pub(crate) length: Length,
    pub(crate) width: usize,
    pub(crate) output: u64,
}

impl Gather {
    /// # Safety
    /// The indices and the output must have its length, and each index must be that of a value, or all ones.
    pub(crate) unsafe fn launch(&self, launcher: &mut Launcher) -> Result<()> {
        let (first_rows, second) = self.second.map_or((u32::MAX, 0), |(rows, column)| (rows as u32, column));
        require!(u32::try_from(self.width).is_ok(), "a value of {} bytes is too wide to gather", self.width);
        let alignment = 1 << (self.first | second | self.output | self.width as u64 | 16).trailing_zeros();
        let (unit, name) = UNITS.into_iter().find(|&(unit, _)| unit <= alignment).unwrap_or((1, "u8"));
        let (units, indices) = ((self.width / unit) as u32, self.indices.unwrap_or(0));
        let grid = launcher.strided(self.length.capacity() * units as usize);
        // SAFETY: passed on to the caller.
        unsafe {
            launcher.launch(
                instance(name),
                grid,
                &[&self.first, &first_rows, &second, &indices, &self.length, &units, &self.output],
            )
        }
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
    require!(
        output.len() == indices.len() * width && u32::try_from(indices.len()).is_ok(),
        "a gather's lengths disagree"
    );
    let (first, length) = (input.address(), Length::exactly(indices.len()));
    let gather =
        Gather { first, second: None, indices: Some(indices.address()), length, width, output: output.address() };
    // SAFETY: the lengths are checked above, and the indices by the caller.
    unsafe { gather.launch(&mut Launcher::on(queue, output.slice(0..0))) }
}

fn instance(unit: &str) -> Instance {
    Instance::new(crosslane_kernels::GATHER, format_args!("{unit}"))
}

#[cfg(test)]
pub(crate) fn instances() -> Vec<Instance> {
    UNITS.map(|(_, unit)| instance(unit)).into()
}
