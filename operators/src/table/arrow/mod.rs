//! Tables from and to Arrow's record batches. One file has the code, and is compiled for each version of arrow-rs.

#[cfg(feature = "arrow-59")]
mod version_59;
#[cfg(feature = "arrow")]
mod version_60;

use crosslane_runtime::Result;

use super::{Table, Type};

/// The `Schema` of arrow-rs 60 with the feature `arrow`, and that of arrow-rs 59 with the feature `arrow-59`.
pub trait ArrowSchema: Sized {
    /// That version's `RecordBatch`.
    type Batch;

    #[doc(hidden)]
    fn import(&self, batches: &[Self::Batch]) -> Result<Table>;

    #[doc(hidden)]
    fn export(&self, table: &Table) -> Result<Vec<Self::Batch>>;

    #[doc(hidden)]
    fn describe(table: &Table) -> Result<Self>;
}

/// The `DataType` of the same versions.
pub trait ArrowType {
    /// The type of a column that is made from an array of this type.
    fn column_type(&self) -> Type;
}

impl Table {
    /// A table with a chunk for each batch, and with the statistics of its columns.
    ///
    /// Plain arrays are shared, and never written to. Views are copied. Text in a small dictionary stays in one.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use arrow_array::{ArrayRef, RecordBatch, StringArray};
    /// use crosslane_operators::query::Table;
    ///
    /// let batch = RecordBatch::try_from_iter([("city", Arc::new(StringArray::from(vec!["Graz"])) as ArrayRef)])?;
    /// let table = Table::from_arrow(&*batch.schema(), std::slice::from_ref(&batch))?;
    /// assert_eq!(table.to_arrow(&*batch.schema())?, [batch]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_arrow<S: ArrowSchema>(schema: &S, batches: &[S::Batch]) -> Result<Self> {
        schema.import(batches)
    }

    /// Its rows as batches of this schema, whose types must be those of its columns. Dictionaries are no such types.
    ///
    /// Plain columns on the host are shared.
    pub fn to_arrow<S: ArrowSchema>(&self, schema: &S) -> Result<Vec<S::Batch>> {
        schema.export(self)
    }

    /// The usual Arrow schema for its columns.
    pub fn arrow_schema<S: ArrowSchema>(&self) -> Result<S> {
        S::describe(self)
    }
}
