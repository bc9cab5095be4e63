//! An AVX-512 register of keys or lane numbers, for what no compiler vectorises by itself.

use std::arch::x86_64::*;
use std::marker::PhantomData;

use super::isa::Avx512;
use crate::row::Word;

/// Sixteen `u32` or eight `u64`. A mask has a bit for each lane, and a lane number wraps around.
///
/// One can be made only from an [`Avx512`], and so it proves the instructions too.
#[derive(Clone, Copy)]
pub(crate) struct Vector<W>(__m512i, PhantomData<W>);

/// Calls the intrinsic for the lanes' width.
macro_rules! by_width {
    ($narrow:ident | $wide:ident ($($argument:expr),*)) => {
        // SAFETY: a `Vector` or an `Avx512` is at hand, and these intrinsics touch no memory.
        unsafe { if size_of::<W>() == 4 { $narrow($($argument),*) as _ } else { $wide($($argument),*) as _ } }
    };
}

impl<W: Word> Vector<W> {
    pub(crate) const LANES: usize = 64 / size_of::<W>();

    /// The first words of a slice.
    #[inline(always)]
    pub(crate) fn load(_: Avx512, words: &[W]) -> Self {
        // SAFETY: the instructions are present, and the slice is as long as a vector.
        Self::of(unsafe { _mm512_loadu_si512(words[..Self::LANES].as_ptr().cast()) })
    }

    /// The same, with the largest word in the lanes past a short slice's end.
    #[inline(always)]
    pub(crate) fn load_padded(_: Avx512, words: &[W]) -> Self {
        // SAFETY: the instructions are present, and the mask keeps the load within the slice.
        Self::of(unsafe {
            _mm512_mask_loadu_epi32(_mm512_set1_epi32(-1), Self::covering(words), words.as_ptr().cast())
        })
    }

    /// A bit for each 32 bits of the words, as far as a vector goes.
    #[inline(always)]
    fn covering(words: &[W]) -> u16 {
        ((1u32 << (size_of_val(words) / 4).min(16)) - 1) as u16
    }

    #[inline(always)]
    pub(crate) fn splat(_: Avx512, word: u64) -> Self {
        Self::of(by_width!(_mm512_set1_epi32 | _mm512_set1_epi64(word as _)))
    }

    /// The numbers from `first` on.
    #[inline(always)]
    pub(crate) fn counting(proof: Avx512, first: usize) -> Self {
        let lanes = Self::load(proof, &std::array::from_fn::<_, 16, _>(|lane| W::narrow(lane as u64)));
        lanes.add(Self::splat(proof, first as u64))
    }

    #[inline(always)]
    fn of(bits: __m512i) -> Self {
        Self(bits, PhantomData)
    }

    /// Fills the start of a slice.
    #[inline(always)]
    pub(crate) fn store(self, words: &mut [W]) {
        // SAFETY: the instructions are present, and the slice is as long as a vector.
        unsafe { _mm512_storeu_si512(words[..Self::LANES].as_mut_ptr().cast(), self.0) };
    }

    /// The same with as many lanes as fit.
    #[inline(always)]
    pub(crate) fn store_first(self, words: &mut [W]) {
        // SAFETY: the instructions are present, and the mask keeps the store within the slice.
        unsafe { _mm512_mask_storeu_epi32(words.as_mut_ptr().cast(), Self::covering(words), self.0) };
    }

    /// The same with each lane's low 32 bits.
    #[inline(always)]
    pub(crate) fn store_narrow(self, words: &mut [u32]) {
        let start = words[..Self::LANES].as_mut_ptr();
        // SAFETY: the instructions are present, and the slice has a word for each lane.
        unsafe {
            match size_of::<W>() {
                4 => _mm512_storeu_si512(start.cast(), self.0),
                _ => _mm256_storeu_si256(start.cast(), _mm512_cvtepi64_epi32(self.0)),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn add(self, other: Self) -> Self {
        Self::of(by_width!(_mm512_add_epi32 | _mm512_add_epi64(self.0, other.0)))
    }

    #[inline(always)]
    pub(crate) fn add_where(self, mask: u32, other: Self) -> Self {
        Self::of(by_width!(_mm512_mask_add_epi32 | _mm512_mask_add_epi64(self.0, mask as _, self.0, other.0)))
    }

    #[inline(always)]
    pub(crate) fn subtract(self, other: Self) -> Self {
        Self::of(by_width!(_mm512_sub_epi32 | _mm512_sub_epi64(self.0, other.0)))
    }

    /// Mirrors `Natural::encode`.
    #[inline(always)]
    pub(crate) fn encode(self, [flip, negative_flip]: [Self; 2]) -> Self {
        self.unfold(negative_flip).xor(flip)
    }

    #[inline(always)]
    pub(crate) fn decode(self, [flip, negative_flip]: [Self; 2]) -> Self {
        self.xor(flip).unfold(negative_flip)
    }

    #[inline(always)]
    fn unfold(self, negative_flip: Self) -> Self {
        // A shift past the width leaves the sign in every bit.
        let signs = by_width!(_mm512_srav_epi32 | _mm512_srav_epi64(self.0, _mm512_set1_epi32(-1)));
        self.xor(Self::of(by_width!(_mm512_and_epi32 | _mm512_and_epi64(signs, negative_flip.0))))
    }

    #[inline(always)]
    fn xor(self, other: Self) -> Self {
        Self::of(by_width!(_mm512_xor_epi32 | _mm512_xor_epi64(self.0, other.0)))
    }

    /// The lesser of each lane, and the greater.
    #[inline(always)]
    pub(crate) fn ordered(self, other: Self) -> [Self; 2] {
        let lesser = by_width!(_mm512_min_epu32 | _mm512_min_epu64(self.0, other.0));
        [Self::of(lesser), Self::of(by_width!(_mm512_max_epu32 | _mm512_max_epu64(self.0, other.0)))]
    }

    /// Swaps each two lanes whose numbers differ by these bits.
    #[inline(always)]
    pub(crate) fn swapped(self, bits: usize) -> Self {
        let lanes: [W; 16] = std::array::from_fn(|lane| W::narrow((lane ^ bits) as u64));
        // SAFETY: `self` proves the instructions, and the array is as long as a vector.
        self.at(Self::of(unsafe { _mm512_loadu_si512(lanes.as_ptr().cast()) }))
    }

    /// Stages of a sorting network. Each orders the lanes whose numbers differ by its bits, if there are such.
    #[inline(always)]
    pub(crate) fn exchange<const STAGES: usize>(mut self, stages: [usize; STAGES]) -> Self {
        for bits in stages {
            if bits < Self::LANES {
                let upper: u32 = [0xaaaa, 0xcccc, 0xf0f0, 0xff00][bits.ilog2() as usize];
                let [lesser, greater] = self.ordered(self.swapped(bits));
                self =
                    Self::of(by_width!(_mm512_mask_mov_epi32 | _mm512_mask_mov_epi64(lesser.0, upper as _, greater.0)));
            }
        }
        self
    }

    #[inline(always)]
    pub(crate) fn less(self, other: Self) -> u32 {
        by_width!(_mm512_cmplt_epu32_mask | _mm512_cmplt_epu64_mask(self.0, other.0))
    }

    #[inline(always)]
    pub(crate) fn equal(self, other: Self) -> u32 {
        by_width!(_mm512_cmpeq_epu32_mask | _mm512_cmpeq_epu64_mask(self.0, other.0))
    }

    #[inline(always)]
    pub(crate) fn at(self, lanes: Self) -> Self {
        Self::of(by_width!(_mm512_permutexvar_epi32 | _mm512_permutexvar_epi64(lanes.0, self.0)))
    }

    /// The lane numbers run through the first vector and on into the second.
    #[inline(always)]
    pub(crate) fn pick([first, second]: [Self; 2], lanes: Self) -> Self {
        Self::of(by_width!(_mm512_permutex2var_epi32 | _mm512_permutex2var_epi64(first.0, lanes.0, second.0)))
    }

    /// Moves the masked lanes to the front.
    #[inline(always)]
    pub(crate) fn compress(self, mask: u32) -> Self {
        Self::of(by_width!(_mm512_mask_compress_epi32 | _mm512_mask_compress_epi64(self.0, mask as _, self.0)))
    }

    /// Replaces the masked lanes by the first ones of `from`.
    #[inline(always)]
    pub(crate) fn expand(self, mask: u32, from: Self) -> Self {
        Self::of(by_width!(_mm512_mask_expand_epi32 | _mm512_mask_expand_epi64(self.0, mask as _, from.0)))
    }

    /// The bits whose numbers are in the masked lanes.
    #[inline(always)]
    pub(crate) fn as_bits(self, proof: Avx512, mask: u32) -> u32 {
        let one = Self::splat(proof, 1).0;
        let bits = by_width!(_mm512_maskz_sllv_epi32 | _mm512_maskz_sllv_epi64(mask as _, one, self.0));
        by_width!(_mm512_reduce_or_epi32 | _mm512_reduce_or_epi64(bits))
    }
}

impl Avx512 {
    /// Spreads the low bits of `bits` over the places that are set in `places`.
    #[inline(always)]
    pub(crate) fn deposit(self, bits: u32, places: u32) -> u32 {
        // SAFETY: this set includes BMI2.
        unsafe { _pdep_u32(bits, places) }
    }
}
