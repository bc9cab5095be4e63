//! The values of one column in one chunk.

use std::ops::Range;

use crosslane_runtime::{Result, require};

use super::encoding::{bit, text_at};
use super::{Bits, Bounds, Bytes, Element, Encoding, Frame, Statistics, Type, Zones};

/// Some values of one type, in any memory. Clones share that memory.
///
/// ```
/// use crosslane_operators::query::{Column, Type};
///
/// let names = Column::new(["Öz", "Ames"]);
/// let prices = Column::nullable([Some(1250i64), None]).with_type(Type::decimal(9, 2))?;
/// assert_eq!((names.len(), prices.statistics().nulls()), (2, 1));
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Column {
    pub(crate) data_type: Type,
    pub(crate) rows: usize,
    pub(crate) encoding: Encoding,
    /// The place of a null holds an unspecified value, which may lie outside the statistics.
    pub(crate) validity: Option<Bits>,
    pub(crate) statistics: Statistics,
    pub(crate) zones: Zones,
}

impl Column {
    /// A column of numbers, truth values, text or bytes. A vector of numbers is not copied.
    pub fn new<T: Element>(values: impl IntoIterator<Item = T>) -> Self {
        let values = Vec::from_iter(values);
        Self::measured(T::TYPE, values.len(), T::store(values).0, None)
    }

    /// The same with `None` for each null.
    pub fn nullable<T: Element>(values: impl IntoIterator<Item = Option<T>>) -> Self {
        let (validity, values): (Vec<_>, Vec<_>) =
            values.into_iter().map(|value| (value.is_some(), value.unwrap_or_default())).unzip();
        Self::measured(T::TYPE, values.len(), T::store(values).0, Some(Bits::collect(validity.into_iter())))
    }

    /// Takes whole numbers as another type, such as the digits of decimals or the days of dates.
    pub fn with_type(self, data_type: Type) -> Result<Self> {
        let own = &self.data_type;
        require!(own.is_whole() && data_type.is_whole(), "a column of {own} cannot be taken as {data_type}");
        require!(data_type.bounds().contains(self.statistics.bounds), "the column's numbers do not fit {data_type}");
        Ok(Self { data_type, ..self })
    }

    /// A column on the host, whose statistics are taken from its values.
    pub(crate) fn measured(data_type: Type, rows: usize, encoding: Encoding, validity: Option<Bits>) -> Self {
        let mut column = Self::bounded(data_type.clone(), rows, encoding, data_type.bounds());
        column.validity = validity;
        (column.statistics, column.zones) = Statistics::measure(&column);
        column.validity.take_if(|_| column.statistics.nulls == 0);
        column
    }

    /// A column without nulls in any memory, of whose values only the bounds are known.
    pub(crate) fn bounded(data_type: Type, rows: usize, encoding: Encoding, bounds: Bounds) -> Self {
        let (statistics, zones) = (Statistics::within(bounds, rows as u64), Zones::default());
        Self { data_type, rows, encoding, validity: None, statistics, zones }
    }

    /// Whole numbers for the engine's own use, such as packed keys.
    pub(crate) fn of_words(width: usize, bytes: impl Into<Bytes>, bounds: Bounds) -> Self {
        let bytes = bytes.into();
        Self::bounded(Type::UInt64, bytes.len() / width, Encoding::Numbers(Frame::plain(width, bounds), bytes), bounds)
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// What it holds.
    pub fn data_type(&self) -> &Type {
        &self.data_type
    }

    /// What is known of its values.
    pub fn statistics(&self) -> Statistics {
        self.statistics
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Bytes> {
        self.encoding.parts().chain(self.validity.iter().map(|validity| &validity.bytes))
    }

    pub(crate) fn map_parts(&self, convert: impl Fn(&Bytes) -> Result<Bytes>) -> Result<Self> {
        let mut column = self.clone();
        for part in column.encoding.parts_mut().chain(column.validity.iter_mut().map(|validity| &mut validity.bytes)) {
            *part = convert(part)?;
        }
        Ok(column)
    }

    pub(crate) fn to_host(&self) -> Result<Self> {
        self.map_parts(Bytes::to_host)
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Result<Self> {
        Ok(Self {
            data_type: self.data_type.clone(),
            rows: rows.len(),
            encoding: self.encoding.slice(&rows)?,
            validity: self.validity.as_ref().map(|validity| validity.slice(&rows)),
            statistics: Statistics { bounds: self.bounds_in(&rows), ..self.statistics.of_part(rows.len() as u64) },
            zones: self.zones.skipping(rows.start),
        })
    }

    pub(crate) fn bounds_in(&self, rows: &Range<usize>) -> Bounds {
        self.zones.bounds_in(rows).unwrap_or(self.statistics.bounds)
    }

    /// The same rows and nulls, with other numbers or text in their places.
    pub(crate) fn encoded_as(&self, encoding: Encoding, bounds: Bounds) -> Self {
        let statistics = Statistics { bounds, ..self.statistics };
        Self { encoding, statistics, zones: Zones::default(), ..self.clone() }
    }

    /// This and the next two read a column that is on the host.
    pub(crate) fn is_valid(&self, row: usize) -> bool {
        self.validity.as_ref().is_none_or(|validity| validity.get(row))
    }

    /// Gives the number in any row. It finds the column's memory only once.
    pub(crate) fn numbers(&self) -> impl Fn(usize) -> i128 + Copy {
        let bytes = self.byte_strings();
        move |row| match &self.encoding {
            Encoding::Numbers(frame, _) => frame.get(bytes(row), 0),
            Encoding::Bits(_) => bytes(row)[0].into(),
            _ => bytes(row).len() as i128,
        }
    }

    /// The same for a row's text, or else for the bytes in which its number is stored.
    pub(crate) fn byte_strings<'a>(&'a self) -> impl Fn(usize) -> &'a [u8] + Copy {
        let mut parts = self.encoding.parts().map(Bytes::host);
        let [first, second] = [(); 2].map(|()| parts.next().unwrap_or_default());
        move |row| match self.encoding {
            Encoding::Text { offset_width, .. } => text_at(offset_width, first, second, row),
            Encoding::Numbers(Frame { width, .. }, _) | Encoding::Records { width, .. } => {
                &first[row * width..][..width]
            }
            Encoding::Bits(ref bits) => [&[0], &[1]][usize::from(bit(first, bits.first + row))],
        }
    }
}
