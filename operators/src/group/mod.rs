//! `GROUP BY`.
//!
//! ```text
//!  keys ───────packed──▶ words ─┐   ┌ few possible keys: dense.rs ───────────────────┐
//!                               ├──▶┤                                                ├▶ words and slots ─▶ a new flow
//!  aggregates ─lowered─▶ slots ─┘   └ any others: hashed.rs ─▶ partition ─▶ merge.rs ┘
//! ```
//!
//! The sinks see only words. Each aggregate becomes slots that are added up or keep a maximum, and an expression that
//! makes its result from those.

mod aggregate;
mod dense;
mod gpu;
mod hashed;
mod lower;
mod merge;
mod records;
mod sketch;
mod slots;
mod table;

use std::sync::Arc;

use crosslane_runtime::{Error, Result};

pub use self::aggregate::Aggregate;
pub(crate) use self::aggregate::Function;
use self::lower::Accumulator;
pub(crate) use self::slots::{Fold, Slots};
use crate::expression::{Class, Expression, PackedKeys, Primitive, Register, Value};
use crate::pipeline::{Context, Flow};
use crate::table::{Bounds, Bytes, Chunk, Codes, Column, Encoding, Field, Table, Type};

/// What a sink is to do with a flow's rows.
pub(crate) struct Grouping {
    /// The packed key.
    pub(crate) words: Vec<Register>,
    pub(crate) slots: Slots,
    pub(crate) fault: Register,
    /// A guess at the number of groups.
    pub(crate) estimate: u64,
}

/// Some finished groups.
struct Groups {
    /// The words of each key, side by side.
    keys: Bytes,
    slots: Vec<Bytes>,
}

/// The keys and then the aggregates, for each group. With no keys there is one group, even of no rows.
///
/// Text in a key must be short, since every row takes as many bytes as the longest.
pub(crate) fn group(
    context: &Context,
    flow: Flow,
    keys: &[(Arc<str>, Expression)],
    aggregates: &[(Arc<str>, Aggregate)],
) -> Result<Flow> {
    let mut flow = flow.project(&inputs(keys, aggregates))?;
    let mut wanted = Vec::new();
    let orders =
        aggregates.iter().flat_map(|(_, aggregate)| aggregate.inputs().map(|_| aggregate.function.is_extreme()));
    for (column, is_ordered) in keys.iter().map(|_| None).chain(orders.map(Some)).enumerate() {
        let codes = if is_ordered == Some(true) { Codes::Sorted } else { Codes::Distinct };
        flow.decode_unless(column, codes);
        let Register { class, bounds, .. } = flow.columns[column].data;
        let is_too_wide = is_ordered == Some(true) && (class == Class::Text || bounds.span_bits() > 64);
        wanted.extend(is_too_wide.then_some((column, codes)));
    }
    let mut flow = flow.with_dictionaries(context, &wanted)?;

    let (fault, mut slots) = (flow.fault(), Slots::default());
    let (key_values, accumulators) = lower(&mut flow, &mut slots, keys.len(), aggregates)?;
    let fault = accumulators.iter().fold(fault, |fault, it| flow.program.first_not_zero(fault, it.fault));
    let packed = PackedKeys::for_grouping(&mut flow.program, &key_values);
    let distinct = |key: &Value| key.distinct.saturating_add(u64::from(!key.valid.is(Register::ONE)));
    let estimate = key_values.iter().map(distinct).fold(1, u64::saturating_mul);
    let grouping = Grouping { words: packed.words.clone(), slots, fault, estimate };

    let mut result = Flow::derived(grouping.run(context, &flow, keys.is_empty())?);
    let (program, record, slots) = (&mut result.program, result.columns[0].data, &result.columns[2..]);
    let mut word = |(index, word): (usize, &Register)| {
        let offset = program.constant(8 * index as i128);
        program.apply(Primitive::WordAt, &[record, offset], word.bounds)
    };
    let words = match packed.words.len() {
        1 => vec![result.columns[1].data],
        _ => packed.words.iter().enumerate().map(&mut word).collect(),
    };
    let mut columns = Vec::from_iter((0..keys.len()).map(|key| packed.unpack(program, key, &words, Some(record))));
    for accumulator in &accumulators {
        columns.push(accumulator.finish(program, slots)?);
    }
    let names = keys.iter().map(|(name, _)| name).chain(aggregates.iter().map(|(name, _)| name));
    Ok(result.with_columns(names.cloned().zip(columns)))
}

/// The columns of a grouping's result, or the reason why it has none.
pub(crate) fn fields(
    input: &[Field],
    keys: &[(Arc<str>, Expression)],
    aggregates: &[(Arc<str>, Aggregate)],
) -> Result<Vec<Field>> {
    let flow = Flow::scan(Table::empty(input.iter().cloned())).project(&inputs(keys, aggregates))?;
    if let Some(key) = flow.fields[..keys.len()].iter().find(|key| matches!(key.data_type, Type::Carried(_))) {
        return Err(Error::Invalid(format!("`{}` is {}, which cannot be a key", key.name, key.data_type)));
    }
    let (mut fields, mut arguments) = (flow.fields[..keys.len()].to_vec(), &flow.fields[keys.len()..]);
    for (name, aggregate) in aggregates {
        let own = arguments.split_off(..aggregate.inputs().count()).unwrap_or_default();
        fields.push(Field::new(name, aggregate.data_type(own)?));
    }
    Ok(fields)
}

/// The keys, and then the arguments of all aggregates.
fn inputs(keys: &[(Arc<str>, Expression)], aggregates: &[(Arc<str>, Aggregate)]) -> Vec<(Arc<str>, Expression)> {
    let arguments =
        aggregates.iter().flat_map(|(name, aggregate)| aggregate.inputs().map(|input| (name.clone(), input)));
    keys.iter().cloned().chain(arguments).collect()
}

fn lower(
    flow: &mut Flow,
    slots: &mut Slots,
    keys: usize,
    aggregates: &[(Arc<str>, Aggregate)],
) -> Result<(Vec<Value>, Vec<Accumulator>)> {
    let (key_values, mut arguments) = flow.columns.split_at(keys);
    let mut lowering =
        lower::Lowering { program: &mut flow.program, slots, rows: flow.table.rows(), has_keys: keys > 0 };
    let accumulators = aggregates.iter().map(|(_, aggregate)| {
        lowering.lower(aggregate, arguments.split_off(..aggregate.inputs().count()).unwrap_or_default())
    });
    Ok((key_values.to_vec(), accumulators.collect::<Result<_>>()?))
}

impl Grouping {
    /// Gives a row for each group. Its columns are the key as bytes, the key as a number if it is one word, and each slot.
    pub(crate) fn run(&self, context: &Context, flow: &Flow, keeps_empty_group: bool) -> Result<Table> {
        let groups = match dense::groups(self, keeps_empty_group) {
            Some(count) => vec![dense::run(context, flow, self, count, keeps_empty_group)?],
            None => context.on_cpus_if(flow.is_tiny(), |context| {
                let pages = hashed::run(context, flow, self)?;
                if context.is_dry { Ok(vec![self.stand_in(context, flow)]) } else { merge::run(context, pages) }
            })?,
        };
        let (width, rows) = (8 * self.words.len(), flow.table.rows());
        let chunk = |Groups { keys, slots }: Groups| {
            let count = keys.len() / width;
            let records = Encoding::Records { width, bytes: keys.clone() };
            let records = Column::bounded(Type::Bytes, count, records, Bounds::exactly(width as i128));
            let number = Column::of_words(8, keys.slice(0..8 * count), self.words[0].bounds);
            let slots = slots
                .into_iter()
                .enumerate()
                .map(|(slot, bytes)| Column::of_words(8, bytes, self.slots.bounds(slot, rows)));
            Chunk { rows: count, columns: [records, number].into_iter().chain(slots).collect() }
        };
        let numbers = std::iter::repeat_n(Type::UInt64, 1 + self.slots.folds.len());
        let fields = std::iter::once(Type::Bytes).chain(numbers).map(|data_type| Field::new("group", data_type));
        Ok(Table::of_chunks(fields.collect(), groups.into_iter().map(chunk).collect()))
    }

    /// The groups of a dry run.
    fn stand_in(&self, context: &Context, flow: &Flow) -> Groups {
        let count = context.stand_in_rows(self.estimate.min(flow.table.rows()));
        let zeros = |words: usize| Bytes::from(vec![0u64; words * count]);
        Groups { keys: zeros(self.words.len()), slots: vec![zeros(1); self.slots.folds.len()] }
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: crate::kernel::Hardware) -> Vec<crate::kernel::Instance> {
    let register = |bounds| Register { bounds, ..Register::ZERO };
    let slots = Slots {
        folds: vec![Fold::Add, Fold::Add, Fold::Max, Fold::AddCompensated, Fold::AddFloat],
        inputs: [Bounds::exactly(1), Bounds::new(-9, 9), Bounds::U64, Bounds::U64, Bounds::U64].map(register).into(),
    };
    let grouping = |words| Grouping {
        words: vec![register(Bounds::U64); words],
        slots: slots.clone(),
        fault: Register::ZERO,
        estimate: 1,
    };
    let mut kernels = Vec::from_iter(dense::kernels(&slots, hardware).map(|kernel| (kernel, 1)));
    let mut instances = Vec::new();
    for words in [1, 2] {
        let layout = gpu::Layout::new(&grouping(words));
        kernels.push((layout.hashed(hardware).unwrap(), words));
        instances.push(layout.merge(hardware).unwrap().0);
    }
    let sample =
        |(kernel, words): (_, usize)| crate::pipeline::sample_instance(&kernel, &[], &vec![Class::Narrow; words + 5]);
    instances.into_iter().chain(kernels.into_iter().map(sample)).collect()
}
