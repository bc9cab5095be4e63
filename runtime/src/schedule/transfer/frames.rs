//! The form in which packed data crosses the link. `unpack.cu` reads it.
//!
//! A frame of data is taken as pairs of 32-bit words, so that the same code suits columns of 4 and of 8
//! bytes. The first words of the pairs make one lane, and the second words another. A lane keeps its
//! least word as a base, and each word's distance from that in as few bytes as the largest needs. Byte
//! `n` of all its distances makes a plane. A plane's word holds one byte from each quarter of the lane,
//! so that vector code needs no shuffles to make it.

use bytemuck::{Pod, Zeroable};

use super::stage::prefetch_next_page;

const PAIRS: usize = 128;
const QUARTER: usize = PAIRS / 4;
pub(super) const FRAME_BYTES: usize = 8 * PAIRS;

/// A parcel is what a thread packs at once, within its L2 cache.
pub(super) const PARCEL_FRAMES: usize = 128;
pub(super) const PARCEL_BYTES: usize = PARCEL_FRAMES * FRAME_BYTES;

/// The planes of a frame that does not shrink.
const MOST_PLANES: usize = FRAME_BYTES / PAIRS;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    bases: [u32; 2],
    planes: [u16; 2],
    first_plane: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Parcel {
    frames: [Frame; PARCEL_FRAMES],
    planes: [[u32; QUARTER]; MOST_PLANES * PARCEL_FRAMES],
}

impl Parcel {
    /// Packs up to [`PARCEL_BYTES`], and gives the part of the parcel that is then in use.
    pub(super) fn pack(&mut self, data: &[u8]) -> &[u8] {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the CPU has the instructions.
            return unsafe { self.pack_with_avx2(data) };
        }
        self.pack_portably(data)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn pack_with_avx2(&mut self, data: &[u8]) -> &[u8] {
        self.pack_portably(data)
    }

    #[inline(always)]
    fn pack_portably(&mut self, data: &[u8]) -> &[u8] {
        let (whole, rest) = data.as_chunks();
        let mut padded = [0; FRAME_BYTES];
        padded[..rest.len()].copy_from_slice(rest);
        let mut used = 0;
        for (index, data) in whole.iter().chain((!rest.is_empty()).then_some(&padded)).enumerate() {
            prefetch_next_page(data);
            let frame = &mut self.frames[index];
            frame.first_plane = used as u32;
            for (lane, words) in lanes(data).iter().enumerate() {
                let (base, planes) = span(words);
                (frame.bases[lane], frame.planes[lane]) = (base, planes as u16);
                for (byte, plane) in self.planes[used..used + planes].iter_mut().enumerate() {
                    let byte_of = |pair: usize| words[pair].wrapping_sub(base) >> (8 * byte) & 0xff;
                    for (pair, place) in plane.iter_mut().enumerate() {
                        *place =
                            (0..4).fold(0, |word, quarter| word | byte_of(quarter * QUARTER + pair) << (8 * quarter));
                    }
                }
                used += planes;
            }
        }
        &bytemuck::bytes_of(self)[..size_of_val(&self.frames) + used * PAIRS]
    }
}

/// Whether the data would shrink to half, going by a few frames.
pub(super) fn halves(data: &[u8]) -> bool {
    const SAMPLES: usize = 8;
    let frames = data.as_chunks().0;
    let sample = frames.iter().step_by(frames.len().div_ceil(SAMPLES).max(1));
    let most = MOST_PLANES * sample.len();
    2 * sample.flat_map(lanes).map(|words| span(&words).1).sum::<usize>() <= most
}

#[inline(always)]
fn lanes(frame: &[u8; FRAME_BYTES]) -> [[u32; PAIRS]; 2] {
    let (mut lanes, words) = ([[0; PAIRS]; 2], frame.as_chunks().0);
    for pair in 0..PAIRS {
        (lanes[0][pair], lanes[1][pair]) =
            (u32::from_le_bytes(words[2 * pair]), u32::from_le_bytes(words[2 * pair + 1]));
    }
    lanes
}

/// A lane's base and its number of planes. Words compare by their signed distance from the first, so
/// that small numbers of both signs lie close together.
#[inline(always)]
fn span(words: &[u32; PAIRS]) -> (u32, usize) {
    let (mut least, mut most) = (0, 0);
    for word in words {
        let distance = word.wrapping_sub(words[0]) as i32;
        (least, most) = (least.min(distance), most.max(distance));
    }
    (words[0].wrapping_add_signed(least), 4 - most.abs_diff(least).leading_zeros() as usize / 8)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn unpacked(packed: &[u8], len: usize) -> Vec<u8> {
        let (frames, planes) = packed.split_at(PARCEL_FRAMES * size_of::<Frame>());
        let word = |index: usize| {
            let frame = bytemuck::cast_slice::<_, Frame>(frames)[index / (2 * PAIRS)];
            let (pair, lane) = (index / 2 % PAIRS, index % 2);
            let first = frame.first_plane as usize + lane * usize::from(frame.planes[0]);
            let place = pair % QUARTER * 4 + pair / QUARTER;
            let bytes = (first..first + usize::from(frame.planes[lane])).map(|plane| planes[plane * PAIRS + place]);
            frame.bases[lane].wrapping_add(bytes.rev().fold(0, |high, byte| high << 8 | u32::from(byte)))
        };
        (0..len.div_ceil(4)).flat_map(|index| word(index).to_le_bytes()).take(len).collect()
    }

    /// Words that lie within some bits, on both sides of a middle.
    fn run() -> impl Strategy<Value = Vec<u8>> {
        let middle = prop_oneof![Just(0), Just(1 << 31), any::<u32>()];
        (middle, 0..=32u32, 0..900u32).prop_map(|(middle, bits, words)| {
            let scatter = |index: u32| (i64::from(index.wrapping_mul(0x9e37_79b9) as i32) >> (32 - bits)) as u32;
            (0..words).flat_map(|index| middle.wrapping_add(scatter(index)).to_le_bytes()).collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_come_back(
            runs in prop::collection::vec(run(), 0..40),
            (skipped, len) in (0..8usize, prop_oneof![Just(PARCEL_BYTES), 0..PARCEL_BYTES]),
        ) {
            let data = Vec::from_iter(runs.concat().into_iter().cycle().take(skipped + len));
            let (data, mut parcel) = (data.get(skipped..).unwrap_or_default(), bytemuck::zeroed_box::<Parcel>());
            prop_assert!(unpacked(parcel.pack(data), data.len()) == data);
            prop_assert!(unpacked(parcel.pack_portably(data), data.len()) == data);
        }
    }

    #[test]
    fn close_values_of_either_width_and_sign_shrink() {
        fn planes_a_frame<T: Pod>(value: impl Fn(i64) -> T) -> (usize, bool) {
            let values = Vec::from_iter((0..(PARCEL_BYTES / size_of::<T>()) as i64).map(value));
            let (data, mut parcel) = (bytemuck::cast_slice(&values), bytemuck::zeroed_box::<Parcel>());
            ((parcel.pack(data).len() / PARCEL_FRAMES - size_of::<Frame>()) / PAIRS, halves(data))
        }
        assert_eq!(planes_a_frame(|_| 1.5f64), (0, true));
        assert_eq!(planes_a_frame(|row| row + (1 << 40)), (1, true));
        assert_eq!(planes_a_frame(|row| (row % 101 - 50) as i32), (2, true));
        assert_eq!(planes_a_frame(|row| row % 101 - 50), (2, true));
        assert_eq!(planes_a_frame(|row| (row * 100) as u32), (4, true));
        assert_eq!(planes_a_frame(|row| (row * 1000) as u32), (6, false));
        assert_eq!(planes_a_frame(|row| (row * 0x9e37_79b9) as u32), (8, false));
    }
}
