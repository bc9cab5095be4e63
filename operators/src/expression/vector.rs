//! A register of a program on a CPU: its values for some hundreds of rows.

use bytemuck::{Pod, Zeroable};

use super::Class;

/// Some bytes that a program refers to. Mirrors `Text` in kernels/src/thread/text.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Text {
    address: usize,
    length: usize,
}

impl Text {
    #[inline(always)]
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self { address: bytes.as_ptr().expose_provenance(), length: bytes.len() }
    }

    /// # Safety
    /// It must come from [`Text::of`], and those bytes must last for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: passed on to the caller.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.length) }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// A lane of 8 or 16 bytes for each row.
#[derive(Clone, Default)]
pub(crate) struct Vector(Vec<CacheLine>);

impl Vector {
    pub(crate) fn new(class: Class, rows: usize) -> Self {
        Self(vec![CacheLine::zeroed(); (class.bytes() * rows).div_ceil(size_of::<CacheLine>())])
    }

    pub(crate) fn of_number(class: Class, number: i128, rows: usize) -> Self {
        match class {
            Class::Narrow => Self::filled(class, number as i64, rows),
            _ => Self::filled(class, number, rows),
        }
    }

    pub(crate) fn filled<T: Pod>(class: Class, value: T, rows: usize) -> Self {
        let mut vector = Self::new(class, rows);
        vector.lanes_mut(rows).fill(value);
        vector
    }

    #[inline(always)]
    pub(crate) fn lanes<T: Pod>(&self, rows: usize) -> &[T] {
        &bytemuck::cast_slice(&self.0)[..rows]
    }

    #[inline(always)]
    pub(crate) fn lanes_mut<T: Pod>(&mut self, rows: usize) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.0)[..rows]
    }
}

/// A type that a primitive takes or gives, and how a lane holds it.
pub(super) trait Lane {
    type Stored: Pod;
    const CLASS: Class;

    /// # Safety
    /// A text must meet the terms of [`Text::bytes`].
    unsafe fn load(stored: Self::Stored) -> Self;
    fn store(self) -> Self::Stored;
}

macro_rules! lanes {
    ($($lane:ty: $stored:ty, $class:ident, |$held:ident| $load:expr, |$value:ident| $store:expr;)+) => {$(
        impl Lane for $lane {
            type Stored = $stored;
            const CLASS: Class = Class::$class;

            #[inline(always)]
            unsafe fn load($held: $stored) -> Self {
                $load
            }

            #[inline(always)]
            fn store(self) -> $stored {
                let $value = self;
                $store
            }
        }
    )+};
}

lanes! {
    i64: i64, Narrow, |held| held, |value| value;
    u64: u64, Narrow, |held| held, |value| value;
    f64: f64, Narrow, |held| held, |value| value;
    bool: u64, Narrow, |held| held != 0, |value| value.into();
    i128: i128, Wide, |held| held, |value| value;
    // SAFETY: passed on to the caller.
    &[u8]: Text, Text, |held| unsafe { held.bytes() }, |value| Text::of(value);
}
