//! GPU algorithms from rows to rows. The scheduler's morsels and a caller's own stream run the same ones.

mod bundle;
mod carrier;
mod launcher;
mod prefix_sums;
mod rows;
mod tiles;

use crosslane_runtime::gpu::{Launchable, Queue, Read, Write};
use crosslane_runtime::memory::ALIGNMENT;
use crosslane_runtime::{Result, require};

pub(crate) use self::bundle::Bundle;
pub(crate) use self::carrier::Carrier;
pub(crate) use self::launcher::{Launcher, STATUS_BYTES};
pub(crate) use self::prefix_sums::PrefixSums;
pub(crate) use self::rows::{Keyed, Length, Rows};
pub(crate) use self::tiles::{Family, Tile};
use crate::kernel::Hardware;

/// A radix sort's look-back holds a position and a tile's rows in 31 bits.
pub(crate) const MOST_ROWS: usize = (1 << 31) - (1 << 17);

/// Stands for the width of a column that has a bit for each row, in words of 32.
pub(crate) const BITMAP: usize = usize::MAX;

pub(crate) fn column_bytes(width: usize, rows: usize) -> usize {
    if width == BITMAP { 4 * rows.div_ceil(32) } else { width * rows }
}

pub(crate) fn check_rows(rows: usize) -> Result<()> {
    require!(rows <= MOST_ROWS, "a GPU takes at most {MOST_ROWS} rows at once, not {rows}");
    Ok(())
}

/// # Safety
/// Given columns of these widths and this capacity, a summary and the scratch that it takes, its
/// kernels must stay within them, and write to no input.
pub(crate) unsafe trait Algorithm {
    /// Of one input's keys, and then its values.
    fn input_widths(&self, input: usize) -> &[usize];

    fn output_widths(&self) -> Vec<usize> {
        self.input_widths(0).to_vec()
    }

    /// The most rows that inputs of so many can give.
    fn capacity(&self, inputs: &[usize]) -> usize {
        inputs[0]
    }

    /// The size of what the output's count points to. The count is its first `u32`.
    fn summary_bytes(&self) -> usize {
        4
    }

    /// # Safety
    /// The columns must have its widths and their capacities, and the output must have its summary.
    unsafe fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()>;
}

/// The memory of one input or output.
pub(crate) struct Lent<'s, 'a, Mode> {
    pub(crate) columns: &'a [Launchable<'s, u8, Mode>],
    pub(crate) capacity: usize,
    /// An input without one fills its capacity.
    pub(crate) summary: Option<Launchable<'s, u8, Mode>>,
}

impl<Mode> Lent<'_, '_, Mode> {
    fn rows(&self, widths: &[usize], summary_bytes: usize) -> Result<Rows> {
        let lengths = self.columns.iter().map(|column| column.len());
        let has_summary =
            |summary: Launchable<u8, Mode>| summary.len() >= summary_bytes && summary.address().is_multiple_of(8);
        check_rows(self.capacity)?;
        require!(
            lengths.eq(widths.iter().map(|&width| column_bytes(width, self.capacity)))
                && self.summary.is_none_or(has_summary),
            "the columns do not hold {} rows of {widths:?} bytes",
            self.capacity
        );
        let length = Length::new(self.summary.map(|summary| summary.address()), self.capacity);
        Ok(Rows { columns: self.columns.iter().map(Launchable::address).collect(), length })
    }
}

/// Goes through an algorithm without a GPU, to learn its scratch and its kernels.
pub(crate) fn dry_run(algorithm: &dyn Algorithm, hardware: Hardware, inputs: &[usize]) -> Result<Launcher<'static>> {
    let rows = |columns, capacity| Rows { columns: vec![0; columns], length: Length::exactly(capacity) };
    let output = rows(algorithm.output_widths().len(), algorithm.capacity(inputs));
    let inputs: Vec<_> =
        (0..).zip(inputs).map(|(input, &capacity)| rows(algorithm.input_widths(input).len(), capacity)).collect();
    let mut launcher = Launcher::for_dry_run(hardware);
    // SAFETY: this launcher launches nothing.
    unsafe { algorithm.launch(&mut launcher, &inputs, &output) }.map(|()| launcher)
}

/// Everything must be used on this queue only.
pub(crate) fn queue<'s>(
    algorithm: &dyn Algorithm,
    queue: Queue<'s>,
    inputs: &[Lent<'s, '_, Read>],
    (columns, summary): (&[Launchable<'s, u8, Write>], Launchable<'s, u8, Write>),
    scratch: Launchable<'s, u8, Write>,
) -> Result<()> {
    let capacities: Vec<_> = inputs.iter().map(|input| input.capacity).collect();
    let output = Lent { columns, capacity: algorithm.capacity(&capacities), summary: Some(summary) };
    let output = output.rows(&algorithm.output_widths(), algorithm.summary_bytes())?;
    let inputs = (0..)
        .zip(inputs)
        .map(|(input, lent)| lent.rows(algorithm.input_widths(input), 4))
        .collect::<Result<Vec<_>>>()?;
    require!(
        scratch.address().is_multiple_of(ALIGNMENT as u64),
        "scratch must start on a multiple of {ALIGNMENT} bytes"
    );
    // SAFETY: the memory is what the algorithm asks for, and it promises the rest.
    unsafe { algorithm.launch(&mut Launcher::on(queue, scratch), &inputs, &output) }
}

/// The kernels that an algorithm launches on large inputs.
#[cfg(test)]
pub(crate) fn instances(algorithm: &dyn Algorithm, hardware: Hardware) -> Vec<crate::kernel::Instance> {
    dry_run(algorithm, hardware, &[1 << 22; 2]).unwrap().instances
}
