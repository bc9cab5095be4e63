//! A relation as a table, and a table as a relation. Their columns are the same, so neither way needs a copy.

use crosslane_runtime::{Error, Result, Runtime, require};

use super::{Chunk, Column, Relation, Value, ValueType};
use crate::table::{self, Bits, Encoding, Field, Frame, Table, Type, concatenate, count_ones};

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
    let validity = column.validity.as_ref().map(|bits| Ok::<_, Error>(Bits { bytes: bits.bytes.to_host()?, ..*bits }));
    let validity = validity.transpose()?.map(|bits| Bits::concatenate([(Some(&bits), rows)]));
    let validity = validity.filter(|bits| count_ones(bits) < rows);
    let bytes = match column.encoding {
        Encoding::Numbers(own, bytes) if (own.width, own.base) == (frame.width, 0) => bytes,
        encoding => {
            let placement = encoding.parts().next().expect("an encoding has a part").buffer().placement().clone();
            let numbers = table::Column::bounded(Type::Int64, rows, encoding, column.statistics.bounds);
            let copy = concatenate(runtime, &Table::new([("", numbers)])?.to_host()?, frame, &placement)?;
            copy.encoding.parts().next().expect("an encoding has a part").clone()
        }
    };
    let own = bytes.into_buffer().or_else(|shared| shared.copied_buffer(runtime, shared.view().placement()))?;
    let plain = Column::from_bytes(own, value_type);
    validity.into_iter().try_fold(plain, Column::with_validity)
}
