//! Reads, writes or copies every word of a buffer once, on CPUs or on a GPU.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use crosslane_runtime::gpu::{Grid, Launchable, Queue, Source, Write};
use crosslane_runtime::memory::Buffer;
use crosslane_runtime::{Result, Runtime, require};

static SOURCE: LazyLock<Source> = LazyLock::new(|| Source::new("touch.cu", include_str!("touch.cu")).built_in());

/// A pattern of accesses. A written word is its own index, as every word of the source is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Touch {
    pub(super) reads: bool,
    pub(super) writes: bool,
    /// The words in each run of a random pattern. It and the buffer's length are powers of two.
    pub(super) random_run: Option<usize>,
}

/// A bijection on `bits` bits. Mirrors touch.cu.
fn shuffle(run: usize, bits: u32) -> usize {
    (0..2).fold(run, |run, _| {
        let run = run.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1) & ((1 << bits) - 1);
        run ^ run >> bits.div_ceil(2)
    })
}

/// Reads a buffer in order, with an equal part for each CPU.
pub(crate) fn read_on_cpus(runtime: &Runtime, cpus: &[usize], buffer: &Buffer<u64>) -> Result<()> {
    let touch = Touch { reads: true, writes: false, random_run: None };
    touch.on_cpus(runtime, cpus, buffer.as_slice()?, &mut []).map(|sum| _ = std::hint::black_box(sum))
}

impl Touch {
    /// Returns the wrapping sum of the words read. The slice that is not used may be empty.
    pub(super) fn on_cpus(self, runtime: &Runtime, cpus: &[usize], source: &[u64], target: &mut [u64]) -> Result<u64> {
        let (words, total) = (source.len().max(target.len()), AtomicU64::new(0));
        // Random reads roam the whole buffer. A thread that writes keeps to a part of its own.
        let part_words = match self.random_run {
            Some(run) if self.writes => (words / cpus.len().next_power_of_two()).max(run),
            Some(run) => words.div_ceil(cpus.len()).next_multiple_of(run),
            None => words.div_ceil(cpus.len()),
        };
        let mut targets = target.chunks_mut(part_words);
        let parts = Vec::from_iter(
            (0..words).step_by(part_words).map(|first| Mutex::new((first, targets.next().unwrap_or_default()))),
        );
        let mut by_node = cpus.to_vec();
        by_node.sort_by_key(|&id| runtime.topology().cpus().iter().find(|cpu| cpu.id == id).map(|cpu| cpu.node));
        runtime.on_cpus(&by_node, |thread| {
            for part in parts.iter().skip(thread).step_by(cpus.len()) {
                let (first, target) = &mut *part.lock().expect("each part has one thread");
                total.fetch_add(self.part(source, *first..words.min(*first + part_words), target), Relaxed);
            }
        })?;
        Ok(total.into_inner())
    }

    fn part(self, source: &[u64], part: std::ops::Range<usize>, target: &mut [u64]) -> u64 {
        let run = self.random_run.unwrap_or(part.len());
        let (base, span) = if self.writes { (part.start, part.len()) } else { (0, source.len()) };
        let (bits, mut sum) = ((span / run).ilog2(), 0u64);
        for start in part.clone().step_by(run) {
            let start = if self.random_run.is_some() {
                base + shuffle((start - base) >> run.ilog2(), bits) * run
            } else {
                start
            };
            match (self.reads, self.writes) {
                (true, false) => sum = source[start..start + run].iter().fold(sum, |sum, &word| sum.wrapping_add(word)),
                (true, true) => target[start - part.start..][..run].copy_from_slice(&source[start..start + run]),
                _ => target[start - part.start..][..run]
                    .iter_mut()
                    .zip(start as u64..)
                    .for_each(|(word, index)| *word = index),
            }
        }
        sum
    }

    /// Queues the kernel, which leaves the sum of the words read in `total`.
    pub(super) fn queue<'s>(
        self,
        queue: Queue<'s>,
        (source, target): (Launchable<'s, u64>, Launchable<'s, u64, Write>),
        first_word: u64,
        total: Launchable<'s, u64, Write>,
    ) -> Result<()> {
        const THREADS: usize = 256;
        const BLOCKS_PER_MULTIPROCESSOR: usize = 32;
        let words = if self.reads { source.len() } else { target.len() };
        let is_wide =
            self.random_run != Some(1) && (source.address() | target.address() | (8 * words as u64)).is_multiple_of(16);
        let (unit, run) = (1 + usize::from(is_wide), self.random_run.unwrap_or(words));
        let is_shuffle = self.random_run.is_none() || words.is_power_of_two() && run.is_power_of_two() && run <= words;
        require!(is_shuffle && (!self.writes || target.len() == words) && total.len() == 1, "the lengths disagree");

        let kernel = queue.gpu().kernel(&SOURCE, &self.kernel_name(unit))?;
        let blocks =
            (words / unit).div_ceil(THREADS).min(queue.gpu().properties().multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
        let (units, run_bits, shuffle_bits) = ((words / unit) as u64, (run / unit).ilog2(), (words / run).ilog2());
        queue.fill(&total.cast()?, 0)?;
        // SAFETY: the kernel visits a permutation of the units, whose number is checked above.
        unsafe {
            queue.launch(
                &kernel,
                Grid::new(blocks, THREADS),
                &[&source, &target, &units, &first_word, &run_bits, &shuffle_bits, &total],
            )
        }
    }

    fn kernel_name(self, unit_words: usize) -> String {
        format!("touch<{unit_words}, {}, {}>", self.reads, self.writes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_compiles() {
        for (architecture, unit) in [(75, 1), (90, 2)] {
            let name = Touch { reads: true, writes: true, random_run: None }.kernel_name(unit);
            assert!(SOURCE.compile(&name, architecture).unwrap().image().starts_with(b"\x7fELF"));
        }
    }
}
