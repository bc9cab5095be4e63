//! One conformance suite, over every kind of memory. Each test has a runtime of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crosslane_runtime::gpu::{Grid, Source};
use crosslane_runtime::memory::{ALIGNMENT, Advice, Buffer, DeviceAllocator, Location, Memory, Numa, Pages, Placement};
use crosslane_runtime::{Error, Runtime};

const LENGTHS: [usize; 6] = [0, 1, 63, 4097, 524_288, 1_500_001];

fn pattern(len: usize, seed: u32) -> Vec<u32> {
    (0..len as u32).map(|index| index.wrapping_mul(2_654_435_761) ^ seed).collect()
}

fn conforms(placement: Placement) {
    let runtime = Runtime::new().unwrap();
    live_buffers_keep_their_own_contents(&runtime, &placement);
    the_pool_counts_limits_and_trims(&runtime, &placement);
    let mut buffer = runtime.buffer_from(&pattern(1_500_001, 0)[..], &placement).unwrap();
    assert_eq!(buffer.as_slice().is_ok(), placement.memory.is_host_accessible());
    assert!(buffer.write(1_500_000, &[1, 2]).is_err());
    assert!(matches!(runtime.buffer::<u64>(usize::MAX, &placement), Err(Error::OutOfMemory { .. })));

    let residence = buffer.residence();
    let known_bytes = if placement.memory == Memory::Unified { 0 } else { 6_000_004 };
    assert_eq!((residence.memory, residence.bytes.values().sum::<u64>()), (placement.memory, known_bytes));
    if placement.memory != Memory::Pageable {
        a_stream_reaches_all_of_it(&runtime, &mut buffer);
    }
    drop(runtime);
    assert_eq!(buffer.view().slice(5..7).to_vec().unwrap().len(), 2, "a buffer outlives its runtime");
}

fn live_buffers_keep_their_own_contents(runtime: &Runtime, placement: &Placement) {
    let mut live = Vec::new();
    for (seed, len) in (0..).zip(LENGTHS.repeat(4)) {
        let buffer = runtime.buffer_from(&pattern(len, seed)[..], placement).unwrap();
        assert!(buffer.address().is_multiple_of(ALIGNMENT) && buffer.len() == len);
        live.push((seed, buffer));
        if seed % 3 == 2 {
            live.swap_remove(seed as usize * 7 % live.len());
        }
    }
    for (seed, buffer) in &live {
        let mut copy = runtime.buffer::<u32>(buffer.len() + 1, placement).unwrap();
        copy.write(1, buffer).unwrap();
        assert!(copy.view().slice(1..copy.len()).to_vec().unwrap() == pattern(buffer.len(), *seed));
    }
}

fn the_pool_counts_limits_and_trims(runtime: &Runtime, placement: &Placement) {
    let pool = runtime.pool(placement).unwrap();
    pool.reset_peak();
    pool.set_limit(Some(3 << 20));
    let held = runtime.buffer::<u8>(2 << 20, placement).unwrap();
    let refused = runtime.buffer::<u8>(2 << 20, placement).unwrap_err();
    assert_eq!(refused, Error::out_of_memory(placement.memory, 2 << 20, 1 << 20));
    pool.trim();
    assert!(pool.usage().current == 2 << 20 && pool.usage().reserved >= 2 << 20);
    drop(held);
    pool.trim();
    pool.set_limit(None);
    assert_eq!((pool.usage().current, pool.usage().peak, pool.usage().reserved), (0, 2 << 20, 0));
}

fn a_stream_reaches_all_of_it(runtime: &Runtime, buffer: &mut Buffer<u32>) {
    let gpu = runtime.gpu(0).unwrap();
    let source = Source::new("flip.cu", "__global__ void flip(unsigned* x) { x[blockIdx.x] ^= 5; }");
    let flip = gpu.kernel(&source, "flip").unwrap();
    let fresh = runtime.buffer_from(&pattern(buffer.len(), 8)[..], &Placement::pinned()).unwrap();
    // The kernel reads what the host wrote, and then what a queued copy did.
    for (source, expected) in [(None, 5), (Some(&fresh), 8 ^ 5)] {
        let flipped = gpu.scope(|scope| {
            let (queue, words) = (scope.queue("flip")?, scope.lend_mut(&mut *buffer).launchable()?);
            if let Some(source) = source {
                queue.copy(&scope.lend(source), &words)?;
            }
            // SAFETY: there is one block for each word.
            unsafe { queue.launch(&flip, Grid::new(words.len(), 1), &[&words]) }
        });
        assert!(flipped.is_ok() && buffer.to_vec().unwrap() == pattern(buffer.len(), expected));
    }
}

fn first_node() -> usize {
    Runtime::new().unwrap().topology().nodes()[0].id
}

macro_rules! conformance {
    ($($(#[$attribute:meta])? $name:ident: $placement:expr;)+) => {$(
        #[test]
        $(#[$attribute])?
        fn $name() {
            conforms($placement);
        }
    )+};
}

conformance! {
    pageable: Placement::pageable();
    small_pages: Placement::pageable().pages(Pages::Small).numa(Numa::Node(first_node()));
    interleaved: Placement::pageable().numa(Numa::Interleave);
    shares: Placement::pageable().numa(Numa::Shares(vec![(first_node(), 1), (first_node(), 2)]));
    #[ignore = "needs a GPU"] pinned: Placement::pinned();
    #[ignore = "needs a GPU"] pinned_small_pages: Placement::pinned().pages(Pages::Small).numa(Numa::Interleave);
    #[ignore = "needs a GPU"] unified: Placement::unified();
    #[ignore = "needs a GPU"] device: Placement::device(0);
    #[ignore = "needs a GPU"] hybrid: Placement::hybrid(2 << 20);
    #[ignore = "needs a GPU"] hybrid_all_on_host: Placement::hybrid(0);
}

#[test]
#[cfg_attr(address_sanitizer, ignore = "fences take room too")]
fn freed_memory_is_used_again_and_neighbours_merge() {
    let (runtime, host) = (Runtime::new().unwrap(), Placement::pageable().numa(Numa::Interleave));
    drop(runtime.buffer::<u8>(8 << 20, &host).unwrap());
    let parts: Vec<_> = (0..8).map(|_| runtime.buffer::<u8>(1 << 20, &host).unwrap()).collect();
    drop(parts);
    drop(runtime.buffer::<u8>(8 << 20, &host).unwrap());
    assert_eq!(runtime.pool(&host).unwrap().usage().reserved, 8 << 20);
}

#[test]
fn casts_check_size_and_alignment() {
    let words = Buffer::from(vec![0u64; 2]);
    let bytes = words.view().as_bytes();
    assert_eq!(bytes.slice(4..12).cast::<u32>().unwrap().len(), 2);
    assert!(bytes.slice(4..12).cast::<u64>().is_err() && bytes.slice(0..6).cast::<u32>().is_err());
}

#[test]
#[ignore = "needs a GPU"]
fn a_hybrid_buffer_fills_its_budget_first() {
    let runtime = Runtime::new().unwrap();
    let mut buffer = runtime.buffer::<u8>(10 << 20, &Placement::hybrid(5 << 20)).unwrap();
    let node = Location::Node(runtime.gpu(0).unwrap().node());
    assert_eq!(buffer.locations(), [(0..4 << 20, Location::Gpu(0)), (4 << 20..10 << 20, node)]);
    buffer.keep(3 << 20..6 << 20);
    assert_eq!(buffer.locations(), [(0..1 << 20, Location::Gpu(0)), (1 << 20..3 << 20, node)]);
}

#[test]
#[ignore = "needs a GPU"]
fn prefetch_and_advice_keep_the_contents() {
    let runtime = Runtime::new().unwrap();
    let buffer = runtime.buffer_from(&pattern(1 << 20, 1)[..], &Placement::unified()).unwrap();
    for location in [Location::Gpu(0), Location::Host, Location::Node(first_node())] {
        for advice in [Advice::Prefer(location), Advice::AccessedBy(location), Advice::ReadMostly] {
            buffer.view().advise(advice).unwrap();
        }
        buffer.view().prefetch(location).unwrap();
        assert!(buffer.as_slice().unwrap() == pattern(1 << 20, 1));
    }
    assert!(Buffer::from(vec![1u8]).view().prefetch(Location::Host).is_err());
}

/// Hands out the parts of one buffer in turn, and counts the bytes that are out.
struct Arena {
    memory: Buffer<u8>,
    used: AtomicUsize,
    lent: Arc<AtomicUsize>,
}

// SAFETY: no part is handed out twice.
unsafe impl DeviceAllocator for Arena {
    fn allocate(&self, bytes: usize) -> Option<u64> {
        let start =
            self.used.try_update(Relaxed, Relaxed, |used| Some(used + bytes).filter(|&end| end <= self.memory.len()));
        start
            .ok()
            .inspect(|_| _ = self.lent.fetch_add(bytes, Relaxed))
            .map(|start| (self.memory.address() + start) as u64)
    }

    unsafe fn free(&self, _: u64, bytes: usize) {
        self.lent.fetch_sub(bytes, Relaxed);
    }

    fn free_bytes(&self) -> u64 {
        (self.memory.len() - self.used.load(Relaxed)) as u64
    }
}

#[test]
#[ignore = "needs a GPU"]
fn device_memory_can_come_from_the_programs_allocator() {
    let (runtime, device, lent) = (Runtime::new().unwrap(), Placement::device(0), Arc::<AtomicUsize>::default());
    let arena = |bytes| Arena {
        memory: Runtime::new().unwrap().buffer(bytes, &device).unwrap(),
        used: 0.into(),
        lent: lent.clone(),
    };
    runtime.gpu(0).unwrap().use_allocator(arena(1 << 20)).unwrap();
    let buffer = runtime.buffer_from(&pattern(1 << 16, 0)[..], &device).unwrap();
    assert!(buffer.to_vec().unwrap() == pattern(1 << 16, 0));
    assert_eq!((lent.load(Relaxed), runtime.gpu(0).unwrap().free_memory()), (1 << 18, Ok(3 << 18)));
    assert_eq!(
        runtime.buffer::<u8>(1 << 20, &device).unwrap_err(),
        Error::out_of_memory(Memory::Device, 1 << 20, 3 << 18)
    );
    drop(buffer);
    assert_eq!(lent.load(Relaxed), 0);
    let second = runtime.gpu(0).unwrap().use_allocator(arena(256)).unwrap_err();
    assert_eq!(second.to_string(), "GPU 0 already has an allocator of the program's");
}
