//! Compiles an algorithm once for each instruction set, and picks one at run time.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use crate::InstructionSet;

/// Proof that the CPU has an instruction set.
pub(crate) trait Isa: Copy {
    /// Copies whole cache lines, past the cache if the instruction set can. Follow the last such
    /// copy with [`finish_streaming`].
    fn stream(self, from: &[u8], to: &mut [u8]);

    /// For code that is written in these instructions.
    #[cfg(target_arch = "x86_64")]
    fn avx512(self) -> Option<Avx512> {
        None
    }
}

/// An algorithm that is compiled for each instruction set. All that `run` calls in its loops must
/// be `#[inline(always)]`, or it is compiled for the plainest one only.
pub(crate) trait Vectorised {
    type Output;

    fn run(self, isa: impl Isa) -> Self::Output;
}

#[derive(Clone, Copy)]
struct Portable;

impl Isa for Portable {
    #[inline(always)]
    fn stream(self, from: &[u8], to: &mut [u8]) {
        to.copy_from_slice(from);
    }
}

macro_rules! x86_sets {
    ($($set:ident: $vector:ty, $store:ident, [$($feature:tt),+], $avx512:expr;)+) => {
        $(
            #[cfg(target_arch = "x86_64")]
            #[derive(Clone, Copy)]
            pub(crate) struct $set(());

            #[cfg(target_arch = "x86_64")]
            impl $set {
                fn is_present() -> bool {
                    $(is_x86_feature_detected!($feature))&&+
                }

                $(#[target_feature(enable = $feature)])+
                fn run<A: Vectorised>(algorithm: A) -> A::Output {
                    algorithm.run(Self(()))
                }
            }

            #[cfg(target_arch = "x86_64")]
            impl Isa for $set {
                #[inline(always)]
                fn stream(self, from: &[u8], to: &mut [u8]) {
                    const WIDTH: usize = size_of::<$vector>();
                    assert!(from.len() == to.len() && to.len().is_multiple_of(WIDTH));
                    assert!(to.as_ptr().addr().is_multiple_of(WIDTH));
                    for (index, to) in to.as_chunks_mut::<WIDTH>().0.iter_mut().enumerate() {
 let from = &from[index * WIDTH..][..WIDTH];
                        // SAFETY: `self` proves the instructions, and the target is an aligned vector.
                        unsafe { $store(to.as_mut_ptr().cast(), from.as_ptr().cast::<$vector>().read_unaligned()) };
                    }
                }

                #[inline(always)]
                fn avx512(self) -> Option<Avx512> {
                    $avx512
                }
            }
        )+

        impl InstructionSet {
            /// The widest that this CPU has.
            pub(crate) fn detect() -> Self {
                $(
                    #[cfg(target_arch = "x86_64")]
                    if $set::is_present() {
                        return Self::$set;
                    }
                )+
                Self::Portable
            }

            pub(crate) fn run<A: Vectorised>(self, algorithm: A) -> A::Output {
                match self {
                    $(
                        #[cfg(target_arch = "x86_64")]
                        // SAFETY: the guard has found the instructions.
                        Self::$set if $set::is_present() => unsafe { $set::run(algorithm) },
                    )+
                    _ => algorithm.run(Portable),
                }
            }
        }
    };
}

x86_sets! {
    Avx512: __m512i, _mm512_stream_si512,
        ["avx512f", "avx512bw", "avx512dq", "avx512vl", "bmi2", "popcnt"], Some(Avx512(()));
    Avx2: __m256i, _mm256_stream_si256, ["avx2", "bmi2", "popcnt"], None;
}

/// Orders streamed lines before every later access.
#[inline(always)]
pub(crate) fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        _mm_sfence();
    }
}

/// Starts to load so many values into the L2 cache. The addresses need not be valid.
#[inline(always)]
pub(crate) fn prefetch_far<T>(_first: *const T, _count: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in (0.._count * size_of::<T>()).step_by(64) {
        // SAFETY: every x86-64 CPU has SSE, and a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(_first.cast::<i8>().wrapping_add(line)) };
    }
}

/// Stores a value in a place that is likely outside the L1 cache. Stores leave the core in order, so
/// their misses would hardly overlap. Those of prefetches do.
#[inline(always)]
pub(crate) fn store_scattered<T: Copy>(place: &mut T, value: T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(place).cast());
    }
    *place = value;
}
