//! Moves one GPU worker's inputs and outputs, each by the method that suits its memory.

use std::sync::Mutex;

use super::packer::{self, Packer};
use super::stage::{Stage, Stages, copy_past_cache};
use super::{Transfer, gather};
use crate::gpu::{Endpoint, Gpu, Stream, copy_async};
use crate::memory::{Memory, Placement, Registration, View, small_page_bytes};
use crate::{Result, Runtime, lock};

/// With less, the threads wait for each other in the driver. With more, the link waits longer for their first and last block.
const STAGE_BYTES: usize = 2 << 20;

/// Below this, waking threads or pinning costs more than the driver's own staging.
const SMALL_BYTES: usize = 256 << 10;

/// Copies for one GPU worker. Its streams must drain before it is dropped.
pub(in crate::schedule) struct Mover<'a> {
    runtime: &'a Runtime,
    gpu: &'a Gpu,
    transfer: Transfer,
    /// For each copier thread.
    stages: Vec<Mutex<Stages>>,
    packer: Packer<'a>,
    registrations: Vec<Registration>,
}

impl<'a> Mover<'a> {
    pub(in crate::schedule) fn new(runtime: &'a Runtime, gpu: &'a Gpu, transfer: Transfer) -> Self {
        Self {
            runtime,
            gpu,
            transfer,
            stages: Vec::new(),
            packer: Packer::new(runtime, gpu),
            registrations: Vec::new(),
        }
    }

    pub(in crate::schedule) fn method(&self, placement: &Placement) -> Transfer {
        self.transfer.resolve(self.gpu, placement)
    }

    /// Queues copies that fill device memory end to end.
    ///
    /// # Safety
    /// Both must stay valid and otherwise unwritten until the stream has passed the copy, and the
    /// source until this mover is dropped.
    pub(in crate::schedule) unsafe fn upload(
        &mut self,
        stream: &Stream,
        pieces: &[View<u8>],
        to: View<u8>,
    ) -> Result<()> {
        let starts = pieces.iter().scan(0, |next, piece| Some(std::mem::replace(next, *next + piece.len())));
        let copies = pieces.iter().zip(starts).map(|(&piece, start)| [piece, to.slice(start..start + piece.len())]);
        let (mut small, mut others): (Vec<_>, Vec<_>) = copies.partition(|&[from, _]| gather::suits(self.gpu, from));
        if small.len() < gather::FEWEST_PIECES {
            others.append(&mut small);
        }
        // SAFETY: passed on to the caller.
        unsafe {
            others.into_iter().try_for_each(|[from, to]| self.upload_piece(stream, from, to))?;
            if small.is_empty() { Ok(()) } else { gather::upload(self.gpu, stream, &small) }
        }
    }

    /// # Safety
    /// As for [`Mover::upload`].
    unsafe fn upload_piece(&mut self, stream: &Stream, from: View<u8>, to: View<u8>) -> Result<()> {
        let method = self.method(from.placement());
        if method != Transfer::Packed {
            // SAFETY: passed on to the caller.
            return unsafe { self.upload_unchanged(stream, method, from, to) };
        }
        let otherwise = if from.placement().memory == Memory::Pageable { Transfer::Staged } else { Transfer::Copy };
        for start in (0..from.len()).step_by(packer::MOST_BYTES) {
            let [from, to] = [from, to].map(|end| end.slice(start..from.len().min(start + packer::MOST_BYTES)));
            // SAFETY: passed on to the caller.
            unsafe {
                if packer::pays(from, to)? {
                    self.packer.upload(stream, from, to)?;
                } else {
                    self.upload_unchanged(stream, otherwise, from, to)?;
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Mover::upload`].
    unsafe fn upload_unchanged(
        &mut self,
        stream: &Stream,
        method: Transfer,
        from: View<u8>,
        to: View<u8>,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        let copy = |from: View<u8>, to: Endpoint| unsafe {
            copy_async(stream.context(), stream.handle(), from.endpoint(), to, from.len())
        };
        let part = |range: std::ops::Range<usize>| copy(from.slice(range.clone()), to.slice(range).endpoint());
        let method = if from.len() < SMALL_BYTES { Transfer::Copy } else { method };
        if method == Transfer::Register {
            // Neighbouring morsels share a page, which only one could pin, so the ends stay unpinned.
            let page = small_page_bytes();
            let start = from.address.next_multiple_of(page) - from.address;
            let end = start + (from.len() - start) / page * page;
            // SAFETY: the source outlives this mover, whose streams drain before it is dropped.
            // Pinning fails if another morsel has these pages, as in a self-join; they are then staged.
            if let Ok(registration) = unsafe { Registration::new(stream.context(), from.address + start, end - start) }
            {
                self.registrations.push(registration);
                return [0..start, end..from.len(), start..end].into_iter().try_for_each(part);
            }
        } else if method != Transfer::Staged {
            return part(0..from.len());
        }
        self.stage(&[[from, to]], |stage, [from, to]| {
            copy_past_cache(from.as_slice()?, stage.buffer.as_mut_slice()?);
            copy(stage.buffer.view().slice(0..from.len()), to.endpoint())?;
            stage.lend_to(stream)
        })
    }

    /// Whether a download to this placement occupies the calling thread until it is complete.
    pub(in crate::schedule) fn blocks(&self, placement: &Placement) -> bool {
        placement.memory == Memory::Pageable
    }

    /// Queues copies out of device memory, each from its first view to its second.
    ///
    /// # Safety
    /// Both must stay valid, and the target otherwise unused, until the stream has passed the copy.
    pub(in crate::schedule) unsafe fn download(&mut self, stream: &Stream, copies: &[[View<u8>; 2]]) -> Result<()> {
        // SAFETY: passed on to the caller.
        let copy = |from: View<u8>, to: View<u8>| unsafe {
            copy_async(stream.context(), stream.handle(), from.endpoint(), to.endpoint(), from.len())
        };
        let (staged, direct): (Vec<[_; 2]>, Vec<_>) = copies.iter().partition(|[from, to]| {
            from.len() >= SMALL_BYTES && self.blocks(to.placement()) && self.transfer != Transfer::Pageable
        });
        direct.into_iter().try_for_each(|[from, to]| copy(from, to))?;
        if staged.is_empty() {
            return Ok(());
        }
        self.stage(&staged, |stage, [from, to]| {
            let staged = stage.buffer.view().slice(0..from.len());
            copy(from, staged)?;
            stream.mark()?.wait()?;
            // SAFETY: the caller gave us the target, which is pageable, and each thread has its own block.
            let block = unsafe { std::slice::from_raw_parts_mut(to.address as *mut u8, to.len()) };
            copy_past_cache(staged.as_slice()?, block);
            Ok(())
        })
    }

    /// Has the copier threads call `each` on every block of some copies, with a stage that is free.
    fn stage(
        &mut self,
        copies: &[[View<u8>; 2]],
        each: impl Fn(&mut Stage, [View<u8>; 2]) -> Result<()> + Sync,
    ) -> Result<()> {
        let copiers = self.runtime.threads().copiers(self.gpu.node())?;
        while self.stages.len() < copiers.current_num_threads() {
            self.stages.push(Mutex::new(Stages::new(self.runtime, self.gpu, STAGE_BYTES)?));
        }
        let blocks = Mutex::new(copies.iter().flat_map(|&ends| {
            let bytes = ends[0].len();
            (0..bytes)
                .step_by(STAGE_BYTES)
                .map(move |start| ends.map(|end| end.slice(start..bytes.min(start + STAGE_BYTES))))
        }));
        let outcomes = copiers.broadcast(|thread| {
            let stages = &mut *lock(&self.stages[thread.index()]);
            while let Some(block) = { lock(&blocks).next() } {
                each(stages.next_free()?, block)?;
            }
            Ok(())
        });
        outcomes.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_compile_for_the_oldest_and_the_tuned_gpu() {
        for (source, kernel) in [(&gather::SOURCE, &gather::KERNEL), (&packer::SOURCE, &packer::KERNEL)] {
            for architecture in [75, 90] {
                assert!(!source.compile(kernel, architecture).unwrap().image().is_empty());
            }
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn many_pieces_of_any_length_alignment_and_memory_arrive_end_to_end() {
        let bytes = Vec::from_iter((0..2u32 << 20).map(|index| (index.wrapping_mul(0x9e37_79b9) >> 24) as u8));
        let runtime = Runtime::new().unwrap();
        let gpu = runtime.gpu(0).unwrap();
        let (stream, mut mover) = (gpu.stream("test").unwrap(), Mover::new(&runtime, gpu, Transfer::Auto));
        let sources = [Placement::pinned(), Placement::device(0), Placement::pageable()]
            .map(|placement| runtime.buffer_from(&bytes[..], &placement).unwrap());
        let lengths = (0..600).map(|piece| piece * piece % 67).chain([70_001, 16_384, 5, (1 << 20) + 1]);
        let ranges = Vec::from_iter(lengths.enumerate().map(|(piece, len)| 7 * piece..7 * piece + len));
        let views = sources.iter().map(|source| source.view()).cycle();
        let pieces = Vec::from_iter(views.zip(&ranges).map(|(source, range)| source.slice(range.clone())));
        let joined = Vec::from_iter(ranges.iter().flat_map(|range| &bytes[range.clone()]).copied());
        let target = runtime.buffer_from(&vec![7u8; joined.len() + 40], &Placement::device(0)).unwrap();
        assert_eq!(pieces.iter().filter(|&&piece| gather::suits(gpu, piece)).count(), 201);
        // SAFETY: all of them outlive the wait below, and nothing else uses them.
        unsafe { mover.upload(&stream, &pieces, target.view().slice(3..3 + joined.len())) }.unwrap();
        stream.wait().unwrap();
        assert!(target.to_vec().unwrap() == [&[7; 3], &joined[..], &[7; 37]].concat());
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn packed_bytes_arrive_exactly_and_touch_nothing_else() {
        const MIB: usize = 1 << 20;
        // Mostly narrow words, with stretches of every other width.
        let word = |index: u32| {
            let bits = if index / 300 % 29 < 27 { index / 5000 % 9 } else { index / 300 % 33 };
            (i64::from(index.wrapping_mul(0x9e37_79b9) as i32) >> (32 - bits)) as u32
        };
        let words = Vec::from_iter((0..10 * MIB as u32).map(word));
        let (runtime, bytes) = (Runtime::new().unwrap(), bytemuck::cast_slice::<_, u8>(&words));
        let gpu = runtime.gpu(0).unwrap();
        let (stream, mut mover) = (gpu.stream("test").unwrap(), Mover::new(&runtime, gpu, Transfer::Packed));
        let cases = [(0, 4 * MIB), (4, 4 * MIB + 1), (8, 5 * MIB - 1), (12, 5 * MIB + 260), (0, 37 * MIB + 1029)];
        for placement in [Placement::pageable(), Placement::pinned()] {
            let source = runtime.buffer_from(bytes, &placement).unwrap();
            let blank = |(_, len)| runtime.buffer_from(&vec![7u8; 8 + len + 2048], &Placement::device(0)).unwrap();
            let targets = cases.map(blank);
            for ((start, len), target) in cases.into_iter().zip(&targets) {
                let (from, to) = (source.view().slice(start..start + len), target.view().slice(8..8 + len));
                assert!(packer::pays(from, to).unwrap());
                // SAFETY: both outlive the wait below, and nothing else uses them.
                unsafe { mover.upload(&stream, &[from], to) }.unwrap();
            }
            stream.wait().unwrap();
            for ((start, len), target) in cases.into_iter().zip(&targets) {
                let expected = [&[7; 8], &bytes[start..start + len], &[7; 2048]].concat();
                assert!(target.to_vec().unwrap() == expected, "{len} bytes of {placement:?}");
            }
        }
    }
}
