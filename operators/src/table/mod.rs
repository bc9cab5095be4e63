//! Tables: named columns of any types, in chunks that each have their own placement.

#[cfg(any(feature = "arrow", feature = "arrow-59"))]
mod arrow;
mod bounds;
mod column;
mod dictionary;
mod element;
mod encoding;
mod statistics;
mod storage;
mod types;
mod zones;

use std::ops::Range;
use std::sync::Arc;

use crosslane_runtime::memory::{Placement, Residence, View};
use crosslane_runtime::{Error, Result, Runtime, require};
use rayon::prelude::*;

#[cfg(any(feature = "arrow", feature = "arrow-59"))]
pub use self::arrow::{ArrowSchema, ArrowType};
pub(crate) use self::bounds::Bounds;
pub use self::column::Column;
pub(crate) use self::dictionary::{Codes, Dictionary, assign_codes};
pub(crate) use self::element::text;
pub use self::element::{Element, OwnedElement};
pub(crate) use self::encoding::{
    Bits, Bytes, Encoding, Frame, bit, count_ones, text_at, typed, typed_mut, widen, with_stored,
};
pub use self::statistics::Statistics;
pub use self::storage::Storage;
#[cfg(any(feature = "arrow", feature = "arrow-59"))]
pub(crate) use self::storage::convert;
pub(crate) use self::storage::{concatenate, end_to_end};
pub(crate) use self::types::MOST_DIGITS;
pub use self::types::{Carried, TimeUnit, Type};
pub(crate) use self::zones::Zones;

/// A column's name and type.
#[derive(Clone, Debug)]
pub struct Field {
    pub(crate) name: Arc<str>,
    pub(crate) data_type: Type,
    /// With one, the column holds its codes, in every chunk.
    pub(crate) dictionary: Option<Arc<Dictionary>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    pub(crate) rows: usize,
    pub(crate) columns: Vec<Column>,
}

/// Named columns of any types, in chunks that each have their own placement. Clones share the memory.
///
/// ```
/// use crosslane_operators::query::{Column, Table};
///
/// let flights = Table::new([("carrier", Column::new(["UA", "AA"])), ("delay", Column::nullable([Some(11), None]))])?;
/// let twice = Table::concatenate([flights.clone(), flights])?;
/// assert_eq!(twice.to_vec::<i32>("delay")?, [Some(11), None, Some(11), None]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Table {
    pub(crate) fields: Vec<Field>,
    /// None of them is empty.
    pub(crate) chunks: Vec<Chunk>,
}

impl Field {
    /// A column of this name and type.
    pub fn new(name: &str, data_type: Type) -> Self {
        Self { name: name.into(), data_type, dictionary: None }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it holds.
    pub fn data_type(&self) -> &Type {
        &self.data_type
    }
}

impl Table {
    /// A table of one chunk. Nothing is copied.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Column)>) -> Result<Self> {
        let named = columns.into_iter().map(|(name, column)| (Field::new(name, column.data_type.clone()), column));
        let (fields, columns): (Vec<_>, Vec<_>) = named.unzip();
        let rows = columns.first().map_or(0, Column::len);
        for (Field { name, .. }, column) in fields.iter().zip(&columns) {
            require!(column.rows == rows, "the column `{name}` has {} rows, and the first {rows}", column.rows);
        }
        Ok(Self::of_chunks(fields, vec![Chunk { rows, columns }]))
    }

    /// A table with no rows.
    pub fn empty(fields: impl IntoIterator<Item = Field>) -> Self {
        Self::of_chunks(fields.into_iter().map(|field| Field { dictionary: None, ..field }).collect(), Vec::new())
    }

    pub(crate) fn of_chunks(fields: Vec<Field>, mut chunks: Vec<Chunk>) -> Self {
        chunks.retain(|chunk| chunk.rows > 0);
        Self { fields, chunks }
    }

    /// The chunks of some tables whose columns have the same types, under the names of the first.
    ///
    /// Nothing is copied, unless a column has another dictionary in one table than in the next.
    pub fn concatenate(tables: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut tables = Vec::from_iter(tables);
        require!(!tables.is_empty(), "there are no tables to concatenate");
        let mut fields = tables[0].fields.clone();
        for table in &tables {
            let counts = (table.fields.len(), fields.len());
            require!(counts.0 == counts.1, "one table has {} columns, and the first {}", counts.0, counts.1);
            for (Field { name, data_type, .. }, Field { data_type: other, .. }) in fields.iter_mut().zip(&table.fields)
            {
                let differs =
                    || Error::Invalid(format!("`{name}` is {data_type} in one table, and {other} in another"));
                *data_type = data_type.united(other).ok_or_else(differs)?;
            }
        }
        tables.retain(|table| !table.chunks.is_empty());
        for (column, field) in fields.iter_mut().enumerate() {
            field.dictionary = Dictionary::share(&mut tables, column)?;
        }
        Ok(Self::of_chunks(fields, tables.into_iter().flat_map(|table| table.chunks).collect()))
    }

    /// The columns of some tables side by side. Their chunks must have the same sizes. Nothing is copied.
    pub fn zip(tables: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut tables = tables.into_iter();
        let first = tables.next().ok_or_else(|| Error::Invalid("there are no tables to zip".to_owned()))?;
        tables.try_fold(first, |mut all, next| {
            let sizes = |table: &Self| Vec::from_iter(table.chunks.iter().map(|chunk| chunk.rows));
            require!(sizes(&all) == sizes(&next), "the tables to zip have chunks of different sizes");
            all.fields.extend(next.fields);
            all.chunks.iter_mut().zip(next.chunks).for_each(|(chunk, own)| chunk.columns.extend(own.columns));
            Ok(all)
        })
    }

    /// Its columns.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.rows as u64).sum()
    }

    /// The memory of every column of every chunk.
    pub fn views(&self) -> impl Iterator<Item = View<'_, u8>> {
        self.chunks.iter().flat_map(|chunk| &chunk.columns).flat_map(Column::parts).map(Bytes::view)
    }

    /// The size of its chunks, as they are stored.
    pub fn bytes(&self) -> u64 {
        self.views().map(|view| view.len() as u64).sum()
    }

    /// Where the first column of each chunk really is.
    pub fn residences(&self) -> impl Iterator<Item = Residence> {
        let firsts = self.chunks.iter().filter_map(|chunk| chunk.columns.first()?.parts().next());
        firsts.map(|bytes| bytes.buffer().residence())
    }

    /// What is known of the column at this position.
    ///
    /// # Panics
    /// If there is no such column.
    pub fn statistics(&self, column: usize) -> Statistics {
        assert!(column < self.fields.len(), "there is no column {column}");
        self.column(column).map(Column::statistics).fold(Statistics::within(Bounds::exactly(0), 0), Statistics::merge)
    }

    /// The columns at these positions.
    ///
    /// # Panics
    /// If there is no such column.
    pub fn select(&self, columns: impl IntoIterator<Item = usize>) -> Self {
        let columns = Vec::from_iter(columns);
        let chunk = |chunk: &Chunk| Chunk {
            rows: chunk.rows,
            columns: columns.iter().map(|&column| chunk.columns[column].clone()).collect(),
        };
        let fields = columns.iter().map(|&column| self.fields[column].clone());
        Self { fields: fields.collect(), chunks: self.chunks.iter().map(chunk).collect() }
    }

    /// The same columns under other names.
    pub fn renamed<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let names = Vec::from_iter(names);
        require!(names.len() == self.fields.len(), "there are {} names for {} columns", names.len(), self.fields.len());
        self.fields.iter_mut().zip(names).for_each(|(field, name)| field.name = name.into());
        Ok(self)
    }

    /// Those of these rows that it has. Nothing is copied.
    pub fn slice(&self, rows: Range<u64>) -> Result<Self> {
        let (mut chunks, mut start) = (Vec::new(), 0);
        for chunk in &self.chunks {
            let [first, end] =
                [rows.start, rows.end].map(|row| row.saturating_sub(start).min(chunk.rows as u64) as usize);
            if first < end {
                let columns = chunk.columns.iter().map(|column| column.slice(first..end));
                chunks.push(Chunk { rows: end - first, columns: columns.collect::<Result<_>>()? });
            }
            start += chunk.rows as u64;
        }
        Ok(Self::of_chunks(self.fields.clone(), chunks))
    }

    /// Copies one column to the host, with `None` for each null.
    ///
    /// A float, a truth value or text is read as its own type. Any whole number is read as an integer that holds all of
    /// its type: the digits of a decimal as `i128`, for example, or the days of a date as `i32`.
    pub fn to_vec<T: OwnedElement>(&self, name: &str) -> Result<Vec<Option<T>>> {
        let column = self.select([find(&self.fields, name)?]).to_host()?.decoded()?;
        let own = &column.fields[0].data_type;
        let is_whole = |data_type: &Type| !data_type.is_float() && !data_type.is_text_or_bytes();
        let is_held = is_whole(own) && T::TYPE.digits().is_some() && T::TYPE.bounds().contains(own.bounds());
        require!(*own == T::TYPE || is_held, "`{name}` holds {own}, which cannot be read as {}", T::TYPE);
        let values = column.column(0).flat_map(|chunk| {
            let read = T::reader(chunk);
            (0..chunk.rows).map(move |row| chunk.is_valid(row).then(|| read(row)))
        });
        Ok(values.collect())
    }

    /// The chunks of one column.
    pub(crate) fn column(&self, column: usize) -> impl Iterator<Item = &Column> + Clone {
        self.chunks.iter().map(move |chunk| &chunk.columns[column])
    }

    fn map_parts(mut self, convert: impl Fn(&Bytes) -> Result<Bytes>) -> Result<Self> {
        for column in self.chunks.iter_mut().flat_map(|chunk| &mut chunk.columns) {
            *column = column.map_parts(&convert)?;
        }
        Ok(self)
    }

    pub(crate) fn is_on_gpus(&self) -> bool {
        self.views().all(|view| !view.placement().memory.is_host_accessible())
    }

    pub(crate) fn to_host(&self) -> Result<Self> {
        self.clone().map_parts(Bytes::to_host)
    }

    /// Copies the parts that are on the wrong side of the link for this placement.
    pub(crate) fn bring_to(self, runtime: &Runtime, placement: &Placement) -> Result<Self> {
        self.map_parts(|part| match part.is_on_host() == placement.memory.is_host_accessible() {
            true => Ok(part.clone()),
            false => part.copy_to(runtime, placement),
        })
    }

    /// The same rows with no dictionaries. The columns that had one are then on the host.
    pub(crate) fn decoded(&self) -> Result<Self> {
        let mut table = self.clone();
        (0..self.fields.len()).try_for_each(|column| table.decode(column)).map(|()| table)
    }

    fn decode(&mut self, column: usize) -> Result<()> {
        let Some(dictionary) = self.fields[column].dictionary.take() else { return Ok(()) };
        let dictionary = Dictionary { values: dictionary.values.to_host()?, codes: dictionary.codes };
        self.chunks.par_iter_mut().try_for_each(|Chunk { columns, .. }| {
            columns[column] = dictionary.decode(&columns[column].to_host()?)?;
            Ok(())
        })
    }
}

/// The position of a column. An exact name wins over one in another letter case.
pub(crate) fn find(fields: &[Field], name: &str) -> Result<usize> {
    let matching = |is_same: &dyn Fn(&str) -> bool| {
        Vec::from_iter(fields.iter().enumerate().filter(|(_, field)| is_same(&field.name)).map(|(index, _)| index))
    };
    let (exact, folded) = (matching(&|own| own == name), name.to_lowercase());
    match if exact.is_empty() { matching(&|own| own.to_lowercase() == folded) } else { exact }[..] {
        [only] => Ok(only),
        [] => {
            let names = Vec::from_iter(fields.iter().map(Field::name)).join("`, `");
            Err(Error::Invalid(format!("there is no column `{name}`; there are `{names}`")))
        }
        _ => Err(Error::Invalid(format!("several columns are named `{name}`"))),
    }
}

/// Where each of some parts begins, and then their total.
pub(crate) fn starts(lengths: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let ends = lengths.into_iter().scan(0, |total, length| {
        *total += length;
        Some(*total)
    });
    std::iter::once(0).chain(ends).collect()
}
