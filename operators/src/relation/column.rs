//! Value columns, whose types are known only at run time.

use crosslane_runtime::memory::{Buffer, Placement, View};
use crosslane_runtime::{Pod, Result, Runtime, require};

use crate::table::{self, Bits, Bounds, Bytes, Encoding, Frame, Type};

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

    /// The type that a table gives such values.
    pub(crate) fn in_table(self) -> Type {
        match self {
            Self::I32 => Type::Int32,
            Self::U32 => Type::UInt32,
            Self::I64 => Type::Int64,
            Self::U64 => Type::UInt64,
            Self::F32 => Type::Float32,
            Self::F64 => Type::Float64,
            Self::I128 => Type::decimal(38, 0),
            Self::Bytes(_) => Type::Bytes,
        }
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
    /// A table's column that is plain, shares its buffer with nothing, and has its validity on the host.
    pub(crate) stored: table::Column,
    value_type: ValueType,
}

impl Column {
    /// A column of a vector or a buffer, without copying.
    pub fn new<T: Value>(values: impl Into<Buffer<T>>) -> Self {
        const { assert!(size_of::<T>() > 0, "a value needs at least one byte") };
        Self::from_bytes(values.into().into_bytes(), ValueType::of::<T>())
    }

    pub(crate) fn from_bytes(bytes: Buffer<u8>, value_type: ValueType) -> Self {
        let (width, data_type, bytes) = (value_type.width(), value_type.in_table(), Bytes::from(bytes));
        let (rows, numbers) = (bytes.len() / width, if width == 16 { Bounds::I128 } else { data_type.bounds() });
        let (encoding, bounds) = match value_type {
            ValueType::Bytes(_) => (Encoding::Records { width, bytes }, Bounds::exactly(width as i128)),
            _ => (Encoding::Numbers(Frame::plain(width, numbers), bytes), numbers),
        };
        Self { stored: table::Column::bounded(data_type, rows, encoding, bounds), value_type }
    }

    /// Its memory, by value.
    pub fn into_bytes(self) -> Buffer<u8> {
        let bytes = self.values().clone();
        drop(self);
        bytes.into_buffer().expect("nothing shares a column's buffer")
    }

    fn values(&self) -> &Bytes {
        self.stored.parts().next().expect("an encoding has a part")
    }

    /// Marks nulls as Arrow does: row `i` is valid if bit `i % 8` of byte `i / 8` is set.
    pub fn with_validity(mut self, bitmap: Vec<u8>) -> Result<Self> {
        require!(
            bitmap.len() >= self.len().div_ceil(8),
            "a bitmap of {} bytes cannot cover {} rows",
            bitmap.len(),
            self.len()
        );
        (self.stored.validity, self.stored.statistics.nulls) = (Some(Bits::new(bitmap)), self.len() as u64);
        Ok(self)
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.stored.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.stored.is_empty()
    }

    /// What it holds.
    pub fn value_type(&self) -> ValueType {
        self.value_type
    }

    /// Its memory.
    pub fn bytes(&self) -> &Buffer<u8> {
        self.values().buffer()
    }

    /// Its values, if they are of this type. The place of a null holds an unspecified value.
    pub fn view<T: Value>(&self) -> Result<View<'_, T>> {
        let wanted = ValueType::of::<T>();
        require!(wanted == self.value_type, "the column holds {:?}, not {wanted:?}", self.value_type);
        self.values().view().cast()
    }

    /// Its bitmap, if it has one. See [`Column::with_validity`].
    pub fn validity(&self) -> Option<&[u8]> {
        self.stored.validity.as_ref().map(|bits| bits.bytes.host())
    }

    /// Whether a row is not null.
    pub fn is_valid(&self, row: usize) -> bool {
        self.stored.is_valid(row)
    }

    /// A byte for each row, 1 if it is valid. Unlike bits, these can be moved like any value.
    pub(crate) fn validity_bytes(&self) -> Vec<u8> {
        (0..self.len()).map(|row| self.is_valid(row).into()).collect()
    }

    /// The same as numbers, which an aggregate can fold.
    pub(crate) fn validity_words(&self) -> Vec<u32> {
        (0..self.len()).map(|row| self.is_valid(row).into()).collect()
    }

    pub(crate) fn with_validity_bytes(self, bytes: &[u8]) -> Result<Self> {
        self.with_validity(
            bytes.chunks(8).map(|rows| rows.iter().rev().fold(0, |bits, valid| bits << 1 | valid)).collect(),
        )
    }

    pub(super) fn copy_to(&self, runtime: &Runtime, placement: &Placement) -> Result<Self> {
        let mut stored = self.stored.clone();
        stored.encoding.parts_mut().try_for_each(|part| part.copy_to(runtime, placement).map(|copy| *part = copy))?;
        Ok(Self { stored, ..*self })
    }
}
