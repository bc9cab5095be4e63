//! Relations: the face of a table that has a key of a known type, and plain values of fixed widths.

#[cfg(feature = "arrow")]
mod arrow;
mod column;
mod erased;
mod table;

use std::sync::Arc;

use crosslane_runtime::memory::{Buffer, Placement, View};
use crosslane_runtime::{Error, Result, Runtime, require};

pub use column::{Column, Value, ValueType};
pub(crate) use erased::{Erased, Schema};

/// A type that partitions and joins can be keyed by: `i32`, `u32`, `i64` or `u64`.
pub trait Key: SortKey + Ord + Into<i128> {}

/// A type with an order of its own: a [`Key`], or `f32` or `f64` in the order of `total_cmp`.
pub trait SortKey: Value + sealed::Ordered {}

/// What operators read. With a [`Relation`] they have a method `run`,
/// and with a [`GpuRelation`](crate::GpuRelation) a method `queue`.
pub trait Input: sealed::Sealed {
    /// The type of its keys.
    type Key: Value;

    /// The type of each value column.
    fn value_types(&self) -> &[ValueType];
}

impl<K> sealed::Sealed for Relation<K> {}

impl<K: Value> Input for Relation<K> {
    type Key = K;

    fn value_types(&self) -> &[ValueType] {
        &self.value_types
    }
}

pub(crate) mod sealed {
    pub trait Sealed {}

    pub trait Ordered {
        fn is_less(&self, other: &Self) -> bool;
    }
}

macro_rules! sort_keys {
    ($compare:ident: $($key:ty),+) => {$(
        impl SortKey for $key {}

        impl sealed::Ordered for $key {
            #[inline(always)]
            fn is_less(&self, other: &Self) -> bool {
                self.$compare(other).is_lt()
            }
        }
    )+};
}
sort_keys!(cmp: i32, u32, i64, u64);
sort_keys!(total_cmp: f32, f64);

impl<K: SortKey + Ord + Into<i128>> Key for K {}

/// Some rows of a relation: a column of keys, and value columns of the same length.
#[derive(Debug)]
pub struct Chunk<K> {
    /// An operator may share them with a table, for as long as it runs.
    keys: Arc<Buffer<K>>,
    values: Vec<Column>,
}

/// A list of chunks with the same columns. Each chunk has a placement of its own.
///
/// ```
/// use crosslane_operators::{Chunk, Column, Relation};
///
/// let first = Chunk::new(vec![7u32, 8], [Column::new(vec![0.5f64, 1.5])])?;
/// let second = Chunk::new(vec![9u32], [Column::new(vec![2.5f64])])?;
/// let relation = Relation::new([first, second])?;
/// assert_eq!(relation.keys_to_vec()?, [7, 8, 9]);
/// assert_eq!(relation.values_to_vec::<f64>(0)?, [0.5, 1.5, 2.5]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
#[derive(Debug)]
pub struct Relation<K> {
    chunks: Vec<Chunk<K>>,
    value_types: Vec<ValueType>,
}

impl<K: Value> Chunk<K> {
    /// A chunk of these keys and values, which may be vectors or buffers. Nothing is copied.
    pub fn new(keys: impl Into<Buffer<K>>, values: impl IntoIterator<Item = Column>) -> Result<Self> {
        let (keys, values) = (Arc::new(keys.into()), Vec::from_iter(values));
        for (index, column) in values.iter().enumerate() {
            require!(
                column.len() == keys.len(),
                "value column {index} has {} rows, and the keys {}",
                column.len(),
                keys.len()
            );
        }
        Ok(Self { keys, values })
    }

    pub(crate) fn of_bytes(keys: Buffer<u8>, values: Vec<Column>) -> Result<Self> {
        match size_of::<K>() {
            0 => Self::new(bytemuck::zeroed_vec::<K>(values.first().map_or(0, Column::len)), values),
            _ => Self::new(keys.cast::<K>()?, values),
        }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// The keys.
    pub fn keys(&self) -> &Buffer<K> {
        &self.keys
    }

    /// The value columns.
    pub fn values(&self) -> &[Column] {
        &self.values
    }

    /// Takes it apart.
    pub fn into_parts(self) -> (Buffer<K>, Vec<Column>) {
        (Arc::into_inner(self.keys).expect("no operator is running on the chunk"), self.values)
    }

    /// The keys and then each value column.
    pub(crate) fn into_bytes(self) -> Vec<Buffer<u8>> {
        let (keys, values) = self.into_parts();
        std::iter::once(keys.into_bytes()).chain(values.into_iter().map(Column::into_bytes)).collect()
    }

    fn value_types(&self) -> Vec<ValueType> {
        self.values.iter().map(Column::value_type).collect()
    }

    /// The keys and then each value column.
    pub(crate) fn views(&self) -> impl Iterator<Item = View<'_, u8>> {
        std::iter::once(self.keys.view().as_bytes()).chain(self.values.iter().map(|column| column.bytes().view()))
    }
}

impl<K: Value> Relation<K> {
    /// A relation of these chunks, in order.
    pub fn new(chunks: impl IntoIterator<Item = Chunk<K>>) -> Result<Self> {
        let chunks = Vec::from_iter(chunks);
        Self::with_types(chunks.first().map(Chunk::value_types).unwrap_or_default(), chunks)
    }

    pub(crate) fn with_types(value_types: Vec<ValueType>, chunks: Vec<Chunk<K>>) -> Result<Self> {
        for (index, types) in chunks.iter().map(Chunk::value_types).enumerate() {
            require!(types == value_types, "chunk {index} has values of {types:?}, and the first of {value_types:?}");
        }
        Ok(Self { chunks, value_types })
    }

    /// The number of rows.
    pub fn len(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.len() as u64).sum()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of all its keys and values.
    pub fn bytes(&self) -> u64 {
        self.views().map(|view| view.len() as u64).sum()
    }

    /// The chunks.
    pub fn chunks(&self) -> &[Chunk<K>] {
        &self.chunks
    }

    /// Takes it apart.
    pub fn into_chunks(self) -> Vec<Chunk<K>> {
        self.chunks
    }

    /// The type of each value column.
    pub fn value_types(&self) -> &[ValueType] {
        &self.value_types
    }

    /// A relation with the same columns and no chunks.
    pub fn without_rows(&self) -> Self {
        Self { chunks: Vec::new(), value_types: self.value_types.clone() }
    }

    /// A copy, chunk by chunk, in other memory.
    pub fn copy_to(&self, runtime: &Runtime, placement: &Placement) -> Result<Self> {
        let copy = |chunk: &Chunk<K>| {
            let mut keys = runtime.buffer(chunk.len(), placement)?;
            keys.write(0, chunk.keys())?;
            let values = chunk.values.iter().map(|column| column.copy_to(runtime, placement));
            Chunk::new(keys, values.collect::<Result<Vec<_>>>()?)
        };
        Self::with_types(self.value_types.clone(), self.chunks.iter().map(copy).collect::<Result<_>>()?)
    }

    /// Copies all keys to the host.
    pub fn keys_to_vec(&self) -> Result<Vec<K>> {
        self.concatenate(|chunk| Ok(chunk.keys.view()))
    }

    /// Copies all values of one column to the host. It is an error if any is null.
    pub fn values_to_vec<T: Value>(&self, column: usize) -> Result<Vec<T>> {
        self.value_type(column)?;
        let has_bitmap = self.chunks.iter().any(|chunk| chunk.values[column].validity().is_some());
        if has_bitmap && let Some(row) = self.validity(column).position(|is_valid| !is_valid) {
            let cause = format!("value column {column} is null in row {row}; use `nullable_values_to_vec`");
            return Err(Error::Invalid(cause));
        }
        self.concatenate(|chunk| chunk.values[column].view())
    }

    /// Copies all values of one column to the host, with `None` for each null.
    ///
    /// ```
    /// use crosslane_operators::{Chunk, Column, Relation};
    ///
    /// let prices = Column::new(vec![5u32, 0, 7]).with_validity(vec![0b101])?;
    /// let relation = Relation::from(Chunk::new(vec![1u32, 2, 3], [prices])?);
    /// assert_eq!(relation.nullable_values_to_vec::<u32>(0)?, [Some(5), None, Some(7)]);
    /// # Ok::<(), crosslane_operators::Error>(())
    /// ```
    pub fn nullable_values_to_vec<T: Value>(&self, column: usize) -> Result<Vec<Option<T>>> {
        self.value_type(column)?;
        let values = self.concatenate(|chunk| chunk.values[column].view())?;
        Ok(self.validity(column).zip(values).map(|(is_valid, value)| is_valid.then_some(value)).collect())
    }

    fn validity(&self, column: usize) -> impl Iterator<Item = bool> {
        self.chunks.iter().flat_map(move |chunk| (0..chunk.len()).map(move |row| chunk.values[column].is_valid(row)))
    }

    fn concatenate<T: Value>(&self, view: impl Fn(&Chunk<K>) -> Result<View<T>>) -> Result<Vec<T>> {
        let mut all = bytemuck::zeroed_vec(self.len() as usize);
        let mut rest = &mut all[..];
        for chunk in &self.chunks {
            let (part, after) = rest.split_at_mut(chunk.len());
            view(chunk)?.copy_to_slice(part)?;
            rest = after;
        }
        Ok(all)
    }

    pub(crate) fn value_type(&self, column: usize) -> Result<ValueType> {
        require!(
            column < self.value_types.len(),
            "there is no value column {column}; there are {}",
            self.value_types.len()
        );
        Ok(self.value_types[column])
    }

    /// The memory of every column of every chunk.
    pub fn views(&self) -> impl Iterator<Item = View<'_, u8>> {
        self.chunks.iter().flat_map(Chunk::views)
    }
}

impl<K: Value> From<Chunk<K>> for Relation<K> {
    fn from(chunk: Chunk<K>) -> Self {
        Self { value_types: chunk.value_types(), chunks: vec![chunk] }
    }
}

/// A relation of keys alone.
impl<K: Value> From<Vec<K>> for Relation<K> {
    fn from(keys: Vec<K>) -> Self {
        Chunk { keys: Arc::new(keys.into()), values: Vec::new() }.into()
    }
}
