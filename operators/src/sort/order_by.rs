//! `ORDER BY`. The keys are packed into words, and the rows take a stable radix sort by each, from the last to the first.

use std::sync::Arc;

use crosslane_runtime::Result;

use crate::ValueType;
use crate::expression::{Class, Direction, Expression, PackedKeys, Register, Value};
use crate::options::Options;
use crate::order::Natural;
use crate::pipeline::{Context, Flow, Kept, Restored, Stored};
use crate::table::{Bounds, Bytes, Codes};

/// This much text and its length take two words, and so two sorts. Longer text is replaced by its rank.
const LONGEST_PACKED_TEXT: i128 = 15;

/// CPUs sort fewer rows sooner than a GPU could be sent them and send them back.
const FEWEST_SENT_ROWS: usize = 1 << 20;

/// One column of an order. By default it ascends, and its nulls come last.
#[derive(Clone, Debug)]
pub struct OrderKey {
    pub(crate) expression: Expression,
    pub(crate) direction: Direction,
}

impl From<Expression> for OrderKey {
    fn from(expression: Expression) -> Self {
        Self { expression, direction: Direction { is_descending: false, nulls_first: false } }
    }
}

impl OrderKey {
    /// Whether the greatest value comes first.
    pub fn descending(self, is_descending: bool) -> Self {
        Self { direction: Direction { is_descending, ..self.direction }, ..self }
    }

    /// Whether nulls come before all other values, whichever way those go.
    pub fn nulls_first(self, nulls_first: bool) -> Self {
        Self { direction: Direction { nulls_first, ..self.direction }, ..self }
    }
}

impl Expression {
    /// As a key whose greatest value comes first, and whose nulls come last.
    pub fn descending(self) -> OrderKey {
        OrderKey::from(self).descending(true)
    }
}

impl std::fmt::Display for OrderKey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Direction { is_descending, nulls_first } = self.direction;
        let words =
            [(is_descending, " desc"), (nulls_first, " nulls first")].map(|(is, word)| if is { word } else { "" });
        write!(formatter, "{}{}", self.expression, words.concat())
    }
}

/// The flow with its keys as its first columns, followed by its own.
pub(super) fn with_keys(mut flow: Flow, keys: &[OrderKey]) -> Result<Flow> {
    let values =
        keys.iter().map(|key| Ok((Arc::from("key"), flow.bind(&key.expression)?))).collect::<Result<Vec<_>>>()?;
    let own = Vec::from_iter(flow.fields.iter().map(|field| field.name.clone()).zip(flow.columns.clone()));
    let mut flow = flow.with_columns(values.into_iter().chain(own));
    (0..keys.len()).for_each(|key| flow.decode_unless(key, Codes::Sorted));
    Ok(flow)
}

/// Sorts a flow [`with_keys`], and leaves those keys out.
pub(super) fn sort(context: &Context, flow: Flow, directions: &[Direction]) -> Result<Flow> {
    let is_long = |key: &usize| matches!(flow.columns[*key].data, Register { class: Class::Text, bounds, .. } if bounds.max > LONGEST_PACKED_TEXT);
    let ranked = Vec::from_iter((0..directions.len()).filter(is_long).map(|key| (key, Codes::Sorted)));
    let mut flow = flow.with_dictionaries(context, &ranked)?;
    let (fault, columns) = (flow.fault(), flow.columns.clone());
    flow.program.insist(fault);
    let keys = Vec::from_iter(columns.iter().cloned().zip(directions.iter().copied()));
    let packed = PackedKeys::for_sorting(&mut flow.program, &keys);

    // A number that is also a key is unpacked from the words, and need not move beside them.
    let is_key = |value: &Value, key: &Value| {
        key.data == value.data && key.valid == value.valid && key.data.class != Class::Text
    };
    let as_key = Vec::from_iter(columns.iter().map(|value| keys.iter().position(|(key, _)| is_key(value, key))));
    let moves = Vec::from_iter(as_key.iter().enumerate().map(|(column, key)| column >= keys.len() && key.is_none()));
    let rows = context.on_cpus_if(flow.is_tiny(), |context| {
        let rows = Stored::new(context, flow, Kept { columns: &moves, words: &packed.words, extras: &[] })?;
        let is_for_cpus = context.may_choose() && rows.is_on_host() && rows.rows() < FEWEST_SENT_ROWS;
        let words = (0..packed.words.len()).rev();
        context.on_cpus_if(is_for_cpus, |context| { words }.try_fold(rows, |rows, word| by_word(context, rows, word)))
    })?;
    let (mut sorted, Restored { words, .. }) = rows.scan();
    for (column, key) in as_key.into_iter().enumerate().filter_map(|(column, key)| Some((column, key?))) {
        let Value { data, valid, fault, .. } = packed.unpack(&mut sorted.program, key, &words, None);
        sorted.columns[column] = Value { data, valid, fault, ..columns[column].clone() };
    }
    let values = sorted.columns.split_off(keys.len());
    Ok(sorted.with_values(&rows.fields[keys.len()..], values))
}

/// A stable sort by one of the rows' words.
pub(crate) fn by_word(context: &Context, rows: Stored, word: usize) -> Result<Stored> {
    let bits = Bounds::new(0, rows.word_bounds[word].max).span_bits();
    if bits == 0 || rows.rows() <= 1 || context.is_dry {
        return Ok(rows);
    }
    let source = rows.source(word);
    let natural = Natural::of(if source.widths[0] == 4 { ValueType::U32 } else { ValueType::U64 });
    let options = Options { destination: Some(context.destination()), tuning: context.tuning.clone() };
    let sorted = super::within(context.job, &source, natural, bits, &options)?.into_iter().map(|mut columns| {
        columns.swap(0, word);
        columns.into_iter().map(Bytes::from).collect()
    });
    Ok(rows.moved(sorted))
}
