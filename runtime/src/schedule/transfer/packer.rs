//! The `packed` transfer: CPU threads shrink data while the link is busy, and a kernel restores it.

use std::sync::{LazyLock, Mutex};

use super::frames::{self, FRAME_BYTES, PARCEL_BYTES, PARCEL_FRAMES, Parcel};
use super::stage::{Stages, copy_past_cache};
use crate::gpu::{Gpu, Grid, Ledger, Queue, Source, Stream, copy_async};
use crate::memory::{Memory, View};
use crate::{Result, Runtime, lock};

/// Of one upload.
pub(super) const MOST_BYTES: usize = 32 << 20;

/// The link carries less than this before the threads have woken.
const LEAST_BYTES: usize = 4 << 20;

/// So many make a copy that nears the link's rate.
const COPIED_PARCELS: usize = 16;

const WARPS: usize = 8;

pub(super) static SOURCE: LazyLock<Source> =
    LazyLock::new(|| Source::new("unpack.cu", include_str!("unpack.cu")).built_in());
pub(super) static KERNEL: LazyLock<String> =
    LazyLock::new(|| format!("unpack<{WARPS}, {PARCEL_FRAMES}, {}>", size_of::<Parcel>()));

/// Packed bytes cross the host's memory twice more, which only a large saving on the link makes up for.
pub(super) fn pays(from: View<u8>, to: View<u8>) -> Result<bool> {
    Ok(from.len() >= LEAST_BYTES && to.is_aligned_to(8) && frames::halves(from.as_slice()?))
}

pub(super) struct Packer<'a> {
    runtime: &'a Runtime,
    gpu: &'a Gpu,
    stages: Option<Stages>,
}

impl<'a> Packer<'a> {
    pub(super) fn new(runtime: &'a Runtime, gpu: &'a Gpu) -> Self {
        Self { runtime, gpu, stages: None }
    }

    /// The threads take parcels from the front. Whenever the link would wait for them, it takes pinned
    /// ones from the back as they are. So few or busy CPUs make it hardly slower than a copy.
    ///
    /// # Safety
    /// As for [`copy_async`], and the upload must be one that [`pays`].
    pub(super) unsafe fn upload(&mut self, stream: &Stream, from: View<u8>, to: View<u8>) -> Result<()> {
        let (kernel, copiers) = (self.gpu.kernel(&SOURCE, &KERNEL)?, self.runtime.threads().copiers(self.gpu.node())?);
        let room = MOST_BYTES / PARCEL_BYTES * size_of::<Parcel>();
        let stages = self.stages.take().map_or_else(|| Stages::new(self.runtime, self.gpu, room), Ok)?;
        let stage = self.stages.insert(stages).next_free()?;
        let places = stage.buffer.as_mut_slice()?.chunks_mut(size_of::<Parcel>());
        let parcels = Mutex::new(from.as_slice()?.chunks(PARCEL_BYTES).zip(places));
        let pack = || {
            let mut parcel = bytemuck::zeroed_box::<Parcel>();
            while let Some((data, place)) = { lock(&parcels).next() } {
                let packed = parcel.pack(data);
                self.gpu.context().count_link_bytes(packed.len());
                copy_past_cache(packed, place);
            }
        };
        let mut packed = from.len();
        copiers.in_place_scope(|scope| {
            // The feeder needs a CPU too.
            (1..copiers.current_num_threads().max(2)).for_each(|_| scope.spawn(|_| pack()));
            let mut last_copy_begun = stream.mark()?;
            while from.placement().memory == Memory::Pinned && lock(&parcels).len() > 0 {
                if !last_copy_begun.is_done()? {
                    std::thread::yield_now();
                    continue;
                }
                let bytes: usize = lock(&parcels).by_ref().rev().take(COPIED_PARCELS).map(|(data, _)| data.len()).sum();
                (packed, last_copy_begun) = (packed - bytes, stream.mark()?);
                let [from, to] = [from, to].map(|end| end.slice(packed..packed + bytes).endpoint());
                // SAFETY: passed on to the caller.
                unsafe { copy_async(stream.context(), stream.handle(), from, to, bytes) }?;
            }
            Result::Ok(())
        })?;
        let (ledger, grid) = (Ledger::new(self.gpu), Grid::new(packed.div_ceil(WARPS * FRAME_BYTES), 32 * WARPS));
        let (parcels, data) = (stage.buffer.view().address, to.address);
        // SAFETY: the stage keeps those parcels until the stream has passed the kernel, and the target is aligned.
        unsafe { Queue::new(&ledger, stream)?.launch(&kernel, grid, &[&parcels, &data, &(packed as u32)]) }?;
        stage.lend_to(stream)
    }
}
