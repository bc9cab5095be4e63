//! Value columns, whose types are known only at run time.

use crosslane_runtime::memory::{Buffer, Placement, View};
use crosslane_runtime::{Pod, Result, Runtime, require};

/// What a value column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants are Rust's own types")]
pub enum ValueType {
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
    I128,
    /// Plain data of so many bytes, which operators move and never look into.
    Bytes(usize),
}

impl ValueType {
    /// The tag of a type. Operators read a number's memory as that number, so a type that claims such a tag
    /// without its size and alignment counts as plain bytes.
    pub(crate) fn of<T: Value>() -> Self {
        let is_laid_out = T::TYPE.width() == size_of::<T>() && align_of::<T>() == size_of::<T>();
        if is_laid_out { T::TYPE } else { Self::Bytes(size_of::<T>()) }
    }

    /// The bytes in one value.
    pub fn width(self) -> usize {
        match self {
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I128 => 16,
            Self::Bytes(width) => width,
        }
    }
}

/// Plain fixed-size data that a column can hold. An empty `impl` adds a type of your own.
pub trait Value: Pod + Send + Sync {
    /// Its tag.
    const TYPE: ValueType = ValueType::Bytes(size_of::<Self>());
}

macro_rules! values {
    ($($value:ty $(=> $tag:ident)?),+) => {$(
        impl Value for $value {
            $(const TYPE: ValueType = ValueType::$tag;)?
        }
    )+};
}
values!(i32 => I32, u32 => U32, i64 => I64, u64 => U64, f32 => F32, f64 => F64, i128 => I128, i8, u8, i16, u16, u128);

/// The keys of a relation that has only values, such as the result of a scan.
impl Value for () {}

impl<T: Value, const N: usize> Value for [T; N] {}

/// A column of values of one type, some of which may be null.
#[derive(Debug)]
pub struct Column {
    bytes: Buffer<u8>,
    len: usize,
    value_type: ValueType,
    validity: Option<Vec<u8>>,
}

impl Column {
    /// A column of a vector or a buffer, without copying.
    pub fn new<T: Value>(values: impl Into<Buffer<T>>) -> Self {
        const { assert!(size_of::<T>() > 0, "a value needs at least one byte") };
        Self::from_bytes(values.into().into_bytes(), ValueType::of::<T>())
    }

    pub(crate) fn from_bytes(bytes: Buffer<u8>, value_type: ValueType) -> Self {
        Self { len: bytes.len() / value_type.width(), bytes, value_type, validity: None }
    }

    pub(super) fn into_bytes(self) -> Buffer<u8> {
        self.bytes
    }

    /// Marks nulls as Arrow does: row `i` is valid if bit `i % 8` of byte `i / 8` is set.
    pub fn with_validity(self, bitmap: Vec<u8>) -> Result<Self> {
        require!(
            bitmap.len() >= self.len.div_ceil(8),
            "a bitmap of {} bytes cannot cover {} rows",
            bitmap.len(),
            self.len
        );
        Ok(Self { validity: Some(bitmap), ..self })
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What it holds.
    pub fn value_type(&self) -> ValueType {
        self.value_type
    }

    /// Its memory.
    pub fn bytes(&self) -> &Buffer<u8> {
        &self.bytes
    }

    /// Its values, if they are of this type. The place of a null holds an unspecified value.
    pub fn view<T: Value>(&self) -> Result<View<'_, T>> {
        let wanted = ValueType::of::<T>();
        require!(wanted == self.value_type, "the column holds {:?}, not {wanted:?}", self.value_type);
        self.bytes.view().cast()
    }

    /// Its bitmap, if it has one. See [`Column::with_validity`].
    pub fn validity(&self) -> Option<&[u8]> {
        self.validity.as_deref()
    }

    /// Whether a row is not null.
    pub fn is_valid(&self, row: usize) -> bool {
        self.validity().is_none_or(|bitmap| bitmap[row / 8] >> (row % 8) & 1 == 1)
    }

    /// A byte for each row, 1 if it is valid. Unlike bits, these can be moved like any value.
    pub(crate) fn validity_bytes(&self) -> Vec<u8> {
        (0..self.len).map(|row| self.is_valid(row).into()).collect()
    }

    /// The same as numbers, which an aggregate can fold.
    pub(crate) fn marks(&self) -> Vec<u32> {
        (0..self.len).map(|row| self.is_valid(row).into()).collect()
    }

    pub(crate) fn with_validity_bytes(self, bytes: &[u8]) -> Result<Self> {
        self.with_validity(
            bytes.chunks(8).map(|rows| rows.iter().rev().fold(0, |bits, valid| bits << 1 | valid)).collect(),
        )
    }

    pub(super) fn copy_to(&self, runtime: &Runtime, placement: &Placement) -> Result<Self> {
        let mut bytes = runtime.buffer(self.bytes.len(), placement)?;
        bytes.write(0, &self.bytes)?;
        Ok(Self { bytes, validity: self.validity.clone(), ..*self })
    }
}
