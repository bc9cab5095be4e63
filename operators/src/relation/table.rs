//! A relation as a table, and a table as a relation. Their columns are the same, so neither way needs a copy.

use crosslane_runtime::memory::Placement;
use crosslane_runtime::{Error, Result, Runtime, require};

use super::{Chunk, Column, Key, Relation, Value, ValueType};
use crate::table::{self, Bits, Bounds, Bytes, Encoding, Field, Frame, Table, Type, concatenate, count_ones};

/// The columns are `key`, unless that is `()`, and then `value`, `value_1` and so on.
///
/// ```
/// use crosslane_operators::query::{Query, Table, column};
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
/// use crosslane_operators::{Relation, Unique};
///
/// let (runtime, execution) = (Runtime::new()?, Execution::default());
/// let table = Table::from(Relation::from(vec![1u32, 5, 5, 8]));
/// let large = Query::scan(&table).filter(column("key").greater(2))?.run(&runtime, &execution)?.value;
/// let unique = Unique::new(&large.into_relation::<u32>(&runtime)?).run(&runtime, &execution)?.value;
/// assert_eq!(unique.keys_to_vec()?, [5, 8]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
impl<K: Value> From<Relation<K>> for Table {
    fn from(relation: Relation<K>) -> Self {
        let key = (size_of::<K>() > 0).then(ValueType::of::<K>);
        let name = |index| if index == 0 { "value".to_owned() } else { format!("value_{index}") };
        let values = relation.value_types.iter().enumerate().map(|(index, it)| Field::new(&name(index), it.in_table()));
        let fields = key.map(|key| Field::new("key", key.in_table())).into_iter().chain(values).collect();
        let chunk = |chunk: Chunk<K>| {
            let (keys, values) = chunk.into_parts();
            let (rows, keys) = (keys.len(), key.map(|key| Column::from_bytes(keys.into_bytes(), key)));
            table::Chunk {
                rows,
                columns: keys.into_iter().chain(values).map(|column| measured(column.stored)).collect(),
            }
        };
        Self::of_chunks(fields, relation.chunks.into_iter().map(chunk).collect())
    }
}

impl<K: Key> Relation<K> {
    /// A table in its own memory, which must be gone before the relation is taken apart. It has no statistics.
    ///
    /// Plain data that fits a register and is aligned like one moves as a number, and any other by its position.
    pub(crate) fn lend(&self) -> Table {
        let is_number = |value: usize, width: usize| {
            let is_aligned =
                self.chunks().iter().all(|chunk| chunk.values()[value].bytes().view().is_aligned_to(width));
            matches!(width, 1 | 2 | 4 | 8) && is_aligned
        };
        let field = |(value, &value_type): (usize, &ValueType)| match value_type {
            ValueType::Bytes(width) if is_number(value, width) => Field::new("value", Type::UInt64),
            other => Field::new("value", other.in_table()),
        };
        let fields = Vec::from_iter(
            [Field::new("key", K::TYPE.in_table())].into_iter().chain(self.value_types().iter().enumerate().map(field)),
        );
        let column = |(Column { stored, .. }, field): (&Column, &Field)| match &stored.encoding {
            Encoding::Records { width, bytes } if field.data_type == Type::UInt64 => {
                let mut numbers = table::Column::of_words(*width, bytes.clone(), Bounds::of_width(*width, false));
                (numbers.validity, numbers.statistics.nulls) = (stored.validity.clone(), stored.statistics.nulls);
                numbers
            }
            _ => stored.clone(),
        };
        let chunk = |chunk: &Chunk<K>| {
            let keys = table::Column::of_words(size_of::<K>(), Bytes::lent(&chunk.keys), fields[0].data_type.bounds());
            table::Chunk {
                rows: chunk.len(),
                columns: [keys].into_iter().chain(chunk.values().iter().zip(&fields[1..]).map(column)).collect(),
            }
        };
        Table::of_chunks(fields.clone(), self.chunks().iter().map(chunk).collect())
    }
}

/// Values on a GPU keep the bounds of their type.
fn measured(column: table::Column) -> table::Column {
    let is_on_host = column.parts().all(|part| part.is_on_host());
    match is_on_host {
        true => table::Column::measured(column.data_type, column.rows, column.encoding, column.validity),
        false => column,
    }
}

impl Table {
    /// Its first column as the keys, which may have no nulls, and the others as values. All must be numbers, dates or
    /// times, and those of 8 or 16 bits become plain bytes.
    ///
    /// A column is copied only if it is encoded, or if another table shares its memory.
    pub fn into_relation<K: Value>(self, runtime: &Runtime) -> Result<Relation<K>> {
        let types = self.fields.iter().map(value_type).collect::<Result<Vec<_>>>()?;
        let wanted = ValueType::of::<K>();
        require!(types.first() == Some(&wanted), "the first column does not hold keys of {wanted:?}");
        let Table { fields, chunks } = self.decoded()?;
        drop(self);
        let chunk = |chunk: table::Chunk| {
            let columns = chunk.columns.into_iter().zip(&fields).zip(&types);
            let mut columns = columns.map(|((column, field), &value_type)| plain(runtime, column, field, value_type));
            let keys = columns.next().expect("there is a column of keys")?;
            require!(
                keys.validity().is_none(),
                "operators know no null keys; `query::split_by_null_keys` sets them aside"
            );
            Chunk::new(keys.into_bytes().cast::<K>()?, columns.collect::<Result<Vec<_>>>()?)
        };
        Relation::with_types(types[1..].to_vec(), chunks.into_iter().map(chunk).collect::<Result<_>>()?)
    }
}

fn value_type(Field { name, data_type, .. }: &Field) -> Result<ValueType> {
    if data_type.is_text_or_bytes() || matches!(data_type, Type::Carried(_)) {
        return Err(Error::Invalid(format!("`{name}` holds {data_type}, and a relation's values have a fixed width")));
    }
    Ok(match (data_type.width(), data_type.is_float(), data_type.is_unsigned()) {
        (4, true, _) => ValueType::F32,
        (8, true, _) => ValueType::F64,
        (4, _, true) => ValueType::U32,
        (8, _, true) => ValueType::U64,
        (4, ..) => ValueType::I32,
        (8, ..) => ValueType::I64,
        (16, ..) => ValueType::I128,
        (width, ..) => ValueType::Bytes(width),
    })
}

fn plain(runtime: &Runtime, column: table::Column, field: &Field, value_type: ValueType) -> Result<Column> {
    let (rows, frame) = (column.rows, Frame::plain(value_type.width(), field.data_type.bounds()));
    let bytes = match column.encoding {
        Encoding::Numbers(own, bytes) if (own.width, own.base) == (frame.width, 0) => bytes,
        encoding => {
            let placement = encoding.parts().next().expect("an encoding has a part").buffer().placement().clone();
            let numbers = table::Column::bounded(Type::Int64, rows, encoding, column.statistics.bounds);
            let copy = concatenate(runtime, &Table::new([("", numbers)])?.to_host()?, frame, &placement)?;
            copy.encoding.parts().next().expect("an encoding has a part").clone()
        }
    };
    let placement = bytes.view().placement().clone();
    Column::taking(bytes, column.validity, value_type, runtime, &placement)
}

impl Column {
    /// From the plain values of a table's column. If anything shares them, they are copied to this placement.
    pub(crate) fn taking(
        values: Bytes,
        validity: Option<Bits>,
        value_type: ValueType,
        runtime: &Runtime,
        placement: &Placement,
    ) -> Result<Self> {
        let column = Self::from_bytes(
            values.into_buffer().or_else(|shared| shared.copied_buffer(runtime, placement))?,
            value_type,
        );
        let Some(bits) = validity else { return Ok(column) };
        let bitmap = Bits::concatenate([(Some(&Bits { bytes: bits.bytes.to_host()?, ..bits }), column.len())]);
        if count_ones(&bitmap) < column.len() { column.with_validity(bitmap) } else { Ok(column) }
    }
}
