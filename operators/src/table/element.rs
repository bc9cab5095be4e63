//! The Rust types that columns are made from and read as.

use super::{Bits, Column, Encoding, Frame, Type};

/// A Rust type that a column can be made of: a number, `bool`, text or bytes. An `i128` is a decimal without places.
pub trait Element: Default {
    /// The type of such a column.
    const TYPE: Type;

    #[doc(hidden)]
    fn store(values: Vec<Self>) -> Stored;
}

/// An [`Element`] that owns its value, so that a column can be read as it.
pub trait OwnedElement: Element {
    #[doc(hidden)]
    fn reader(column: &Column) -> impl Fn(usize) -> Self;
}

/// No other crate can name this, and so none can implement the traits.
pub struct Stored(pub(crate) Encoding);

macro_rules! numbers {
    ($($number:ty => $data_type:expr, |$stored:ident| $read:expr;)+) => {$(
        impl Element for $number {
            const TYPE: Type = $data_type;

            fn store(values: Vec<Self>) -> Stored {
                Stored(Encoding::Numbers(Frame::plain(size_of::<Self>(), Self::TYPE.bounds()), values.into()))
            }
        }

        impl OwnedElement for $number {
            fn reader(column: &Column) -> impl Fn(usize) -> Self {
                let number = column.numbers();
                move |row| {
                    let $stored = number(row);
                    $read
                }
            }
        }
    )+};
}

numbers! {
    i8 => Type::Int8, |number| number as Self;
    i16 => Type::Int16, |number| number as Self;
    i32 => Type::Int32, |number| number as Self;
    i64 => Type::Int64, |number| number as Self;
    u8 => Type::UInt8, |number| number as Self;
    u16 => Type::UInt16, |number| number as Self;
    u32 => Type::UInt32, |number| number as Self;
    u64 => Type::UInt64, |number| number as Self;
    i128 => Type::Decimal { precision: 38, scale: 0 }, |digits| digits;
    f32 => Type::Float32, |bits| Self::from_bits(bits as u32);
    f64 => Type::Float64, |bits| Self::from_bits(bits as u64);
}

impl Element for bool {
    const TYPE: Type = Type::Boolean;

    fn store(values: Vec<Self>) -> Stored {
        Stored(Encoding::Bits(Bits::collect(values.into_iter())))
    }
}

impl OwnedElement for bool {
    fn reader(column: &Column) -> impl Fn(usize) -> Self {
        let number = column.numbers();
        move |row| number(row) != 0
    }
}

macro_rules! strings {
    ($($string:ty => $data_type:expr),+) => {$(
        impl Element for $string {
            const TYPE: Type = $data_type;

            fn store(values: Vec<Self>) -> Stored {
                Stored(text(values.iter().map(AsRef::as_ref)))
            }
        }
    )+};
}
strings!(&str => Type::Text, String => Type::Text, &[u8] => Type::Bytes, Vec<u8> => Type::Bytes);

impl OwnedElement for String {
    fn reader(column: &Column) -> impl Fn(usize) -> Self {
        let bytes = column.byte_strings();
        move |row| Self::from_utf8_lossy(bytes(row)).into_owned()
    }
}

impl OwnedElement for Vec<u8> {
    fn reader(column: &Column) -> impl Fn(usize) -> Self {
        let bytes = column.byte_strings();
        move |row| bytes(row).to_vec()
    }
}

/// Copies byte strings into one heap.
pub(crate) fn text<'a>(values: impl Iterator<Item = &'a [u8]>) -> Encoding {
    let (mut offsets, mut heap) = (vec![0], Vec::new());
    for value in values {
        heap.extend_from_slice(value);
        offsets.push(heap.len() as u64);
    }
    Encoding::text(offsets, heap)
}
