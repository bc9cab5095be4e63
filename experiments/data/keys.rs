//! Turns the key columns of an operator's sources into one column of numbers that compare as they do.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, PrimitiveArray, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_cast::cast::can_cast_types;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{ArrowError, DataType};
use crosslane_operators::query::{self, ArrowType};
use rayon::prelude::*;

use super::source::Source;
use super::{Batch, Cause, Number, Order, Role, columns, types, with_number};
use crate::config::Keys;
use crate::failure::{Failure, Result};

#[derive(Clone, Debug)]
pub(super) struct Encoding {
    /// For each key column, the type that holds it in every source.
    pub(super) common: Vec<DataType>,
    /// The type of the numbers.
    pub(super) moved: DataType,
    role: Role,
    /// Whether the numbers must compare as the keys do. For most joins it is enough that equal keys get equal numbers.
    keeps_order: bool,
}

impl Encoding {
    pub(super) fn choose(keys: &Keys, sources: &[Source], role: Role) -> Result<Self> {
        let (first, last) = (&sources[0], &sources[sources.len() - 1]);
        let mut common = Vec::from_iter(first.keys().iter().map(|key| key.data_type().clone()));
        for source in sources {
            if source.keys().len() != common.len() {
                let counts = (source.keys().len(), first.name, common.len());
                let cause = format!("its key has {} columns, and that of `{}` {}", counts.0, counts.1, counts.2);
                return Err(keys.error(source.name, cause));
            }
            for ((key, other), common) in source.keys().iter().zip(first.keys()).zip(&mut common) {
                if key.data_type().is_nested() || (types::is_float(key.data_type()) && role.order().is_none()) {
                    let kinds = "an integer, a decimal, a date, a time or text";
                    return Err(keys.error(source.name, format!("{key}, and this operator's key must be {kinds}")));
                }
                let is_castable = |to: &DataType| can_cast_types(key.data_type(), to);
                *common = types::common(common, key.data_type()).filter(is_castable).ok_or_else(|| {
                    let cause = format!("the keys do not compare exactly: here {key}, and in `{}` {other}", first.name);
                    keys.error(last.name, cause)
                })?;
            }
        }
        let rows = sources.iter().fold(0u64, |rows, source| rows.saturating_add(source.estimated_rows()));
        let ranks = if rows < 1 << 31 { DataType::UInt32 } else { DataType::UInt64 };
        let keeps_order = role != Role::Joined || keys.node.get("sorted").is_some();
        Ok(Self { moved: Self::number_type(&common).unwrap_or(ranks), common, role, keeps_order })
    }

    fn number_type(common: &[DataType]) -> Option<DataType> {
        if let [only] = common { types::number_type(only) } else { None }
    }

    pub(super) fn needs_dictionary(&self) -> bool {
        Self::number_type(&self.common).is_none()
    }

    /// An array for each batch of each source. Where rows are ordered, none has nulls.
    pub(super) fn encode(&self, sources: &[Source], stored: &[Vec<Batch>]) -> Result<Vec<Vec<ArrayRef>>> {
        let name = sources[0].keys()[0].name();
        let refuse = |cause| Failure::BadInput(format!("in the key `{name}`: {cause}"));
        let mut all = self.numbers(&Vec::from_iter(stored.iter().flatten()), name).map_err(refuse)?;
        let encoded = Vec::from_iter(stored.iter().map(|batches| Vec::from_iter(all.drain(..batches.len()))));
        for ((source, stored), keys) in sources.iter().zip(stored).zip(&encoded) {
            self.check(source, stored, keys)?;
        }
        Ok(encoded)
    }

    fn numbers(&self, batches: &[&Batch], name: &str) -> Result<Vec<ArrayRef>, Cause> {
        let in_common = |batch: &&Batch| {
            batch.iter().zip(&self.common).map(|(key, to)| columns::cast(key, &types::held(to))).collect()
        };
        let keys: Vec<Batch> = batches.par_iter().map(in_common).collect::<Result<_, _>>()?;
        let as_they_are: Option<Vec<_>> = (!self.needs_dictionary())
            .then(|| keys.par_iter().map(|keys| columns::numbers(&keys[0])).collect())
            .flatten();
        let has_nulls = |numbers: &[ArrayRef]| numbers.iter().any(|keys| keys.null_count() > 0);
        match (as_they_are, self.role.order()) {
            (Some(numbers), order) if order.is_none() || !has_nulls(&numbers) => Ok(numbers),
            (numbers, Some(Order { has_bit_range: true, .. })) => Err(match numbers {
                Some(_) => format!("`{name}` has nulls, which have no bits for a `bit_range`").into(),
                None => "a `bit_range` needs one column of numbers that fit 64 bits".into(),
            }),
            _ => with_number!(K = &self.moved, self.ranks::<K>(&keys)),
        }
    }

    /// A key with a null in it is null, except where rows are ordered: there each column's nulls go last.
    fn ranks<K: Number>(&self, keys: &[Batch]) -> Result<Vec<ArrayRef>, Cause> {
        let named = |batch: &Batch| -> Result<RecordBatch, ArrowError> {
            let columns = batch.iter().map(|key| Ok(("", with_an_order(key)?, true)));
            RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>, ArrowError>>()?)
        };
        let batches: Vec<_> = keys.par_iter().map(named).collect::<Result<_, _>>()?;
        let Some(first) = batches.first() else { return Ok(Vec::new()) };
        let (order, table) = (self.role.order(), query::Table::from_arrow(&*first.schema(), &batches)?);
        let ranks = match self.keeps_order {
            true => query::ranks(&table, order.is_some_and(|order| order.is_descending)),
            false => query::codes(&table),
        }?;
        let of_batch = |(batch, start): (&Batch, usize)| -> ArrayRef {
            let nulls =
                batch.iter().fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref()));
            let numbers = ranks[start..][..batch[0].len()].iter().map(|&rank| K::from_rank(rank.into()));
            Arc::new(PrimitiveArray::<K::Arrow>::new(numbers.collect(), nulls.filter(|_| order.is_none())))
        };
        Ok(keys.par_iter().zip(super::starts(keys.iter().map(|batch| batch[0].len()))).map(of_batch).collect())
    }

    fn check(&self, source: &Source, stored: &[Batch], keys: &[ArrayRef]) -> Result<()> {
        let names = Vec::from_iter(source.keys().iter().map(|key| key.name())).join("`, `");
        let nulls: usize = keys.iter().map(|keys| keys.null_count()).sum();
        if nulls > 0 && self.role != Role::Joined {
            return Err(Failure::BadInput(format!("`{names}` is null in {nulls} rows, and every row needs a key")));
        }
        let must_be_sorted = self.role.order().is_some_and(|order| order.must_be_sorted);
        let Some(row) = must_be_sorted.then(|| with_number!(K = &self.moved, first_disorder::<K>(keys))).flatten()
        else {
            return Ok(());
        };
        let (starts, options) =
            (super::starts(keys.iter().map(|keys| keys.len())), FormatOptions::new().with_null("null"));
        let [key, before] = [row, row - 1].map(|row| {
            let (batch, row) = super::locate(&starts, row);
            let formatters =
                stored[batch][..self.common.len()].iter().flat_map(|key| ArrayFormatter::try_new(key, &options));
            Vec::from_iter(formatters.map(|formatter| formatter.value(row).to_string())).join(", ")
        });
        Err(Failure::BadInput(format!(
            "`{}` must be sorted by `{names}`, but row {row}, counting from 0, has {key} after {before}",
            source.name
        )))
    }
}

/// A type that the engine only carries becomes bytes in the same order.
fn with_an_order(key: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !matches!(key.data_type().column_type(), query::Type::Carried(_)) {
        return Ok(key.clone());
    }
    let rows =
        RowConverter::new(vec![SortField::new(key.data_type().clone())])?.convert_columns(std::slice::from_ref(key))?;
    let (offsets, bytes, _) = rows.try_into_binary()?.into_parts();
    Ok(Arc::new(BinaryArray::try_new(offsets, bytes, key.logical_nulls())?))
}

/// The first row whose key is less than the one before it.
fn first_disorder<K: Number>(keys: &[ArrayRef]) -> Option<usize> {
    let mut before = 0;
    let mut ranks = keys.iter().flat_map(|keys| keys.as_primitive::<K::Arrow>().values()).map(|key| key.rank());
    ranks.position(|rank| rank < std::mem::replace(&mut before, rank))
}
