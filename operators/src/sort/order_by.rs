//! `ORDER BY`. The keys are packed into words, and the rows take a stable radix sort by each, from the last to the first.

use std::sync::Arc;

use crosslane_runtime::Result;
use crosslane_runtime::memory::Placement;

use crate::ValueType;
use crate::expression::{Class, Direction, Expression, PackedKeys, Register, Value};
use crate::options::Options;
use crate::order::Natural;
use crate::pipeline::{Context, Flow, Output, collect};
use crate::source::Source;
use crate::table::{Bounds, Chunk, Codes, Column, Dictionary, Encoding, Field, Frame, Table, Type, concatenate};

/// This much text and its length take two words, and so two sorts. Longer text is replaced by its rank.
const LONGEST_PACKED_TEXT: i128 = 15;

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
    let mut flow = with_text_by_position(context, flow.with_dictionaries(context, &ranked)?, directions.len())?;
    let (fault, (keys, carried)) = (flow.fault(), flow.columns.split_at(directions.len()));
    let packed = PackedKeys::for_sorting(
        &mut flow.program,
        &Vec::from_iter(keys.iter().cloned().zip(directions.iter().copied())),
    );

    // A column that is also a key is unpacked from the words, and need not move beside them.
    let as_key = |value: &Value| keys.iter().position(|key| key.data == value.data && key.valid == value.valid);
    let mut registers = packed.words.clone();
    let mut place = |register: Register| {
        let moved = registers.iter().skip(packed.words.len()).position(|other| *other == register);
        registers.extend(moved.is_none().then_some(register));
        moved.map_or(registers.len() - 1, |moved| packed.words.len() + moved)
    };
    let places = carried.iter().map(|value| match as_key(value) {
        Some(key) => Err(key),
        None => Ok((place(value.data), (!value.valid.is(Register::ONE)).then(|| place(value.valid)))),
    });
    let places = Vec::from_iter(places);
    let words = &registers[..packed.words.len()];
    let outputs = words.iter().map(|&word| Output::Words(word, word.bounds.width().max(4)));
    let outputs = outputs.chain(registers[words.len()..].iter().map(|&it| Output::Numbers(it, it.bounds.width())));
    let outputs = Vec::from_iter(outputs);

    let table = context.on_cpus_if(flow.is_tiny(), |context| {
        let fields = vec![Field::new("word", Type::UInt64); outputs.len()];
        let table = Table::of_chunks(fields, collect(context, &flow, &outputs, fault)?);
        (0..words.len()).rev().try_fold(table, |table, word| sort_by_word(context, table, word, words[word].bounds))
    })?;
    let mut sorted = Flow::derived(table);
    let loaded = Vec::from_iter(sorted.columns.iter().map(|column| column.data));
    let restore = |(value, place): (&Value, Result<(usize, Option<usize>), usize>)| match place {
        Ok((data, valid)) => Value {
            data: loaded[data],
            valid: valid.map_or(Register::ONE, |valid| loaded[valid]),
            fault: Register::ZERO,
            ..value.clone()
        },
        Err(key) => {
            let Value { data, valid, fault, .. } = packed.unpack(&mut sorted.program, key, &loaded, None);
            Value { data, valid, fault, ..value.clone() }
        }
    };
    let columns = Vec::from_iter(carried.iter().zip(places).map(restore));
    Ok(sorted.with_columns(flow.fields[directions.len()..].iter().map(|field| field.name.clone()).zip(columns)))
}

/// A sort moves values of a fixed width. So each column of text, from the `first` on, becomes its rows' positions, with
/// all of the text as their dictionary. The next pipeline fetches it for the rows that it needs.
fn with_text_by_position(context: &Context, flow: Flow, first: usize) -> Result<Flow> {
    let texts =
        Vec::from_iter((first..flow.columns.len()).filter(|&column| flow.columns[column].data.class == Class::Text));
    if texts.is_empty() {
        return Ok(flow);
    }
    let mut flow = flow.rescanned(context)?;
    let position = flow.position();
    for column in texts {
        let values = match &flow.table.select([column]) {
            Table { chunks, .. }
                if let [Chunk { columns, .. }] = &chunks[..]
                    && matches!(columns[0].encoding, Encoding::Text { .. }) =>
            {
                columns[0].clone()
            }
            chunks => {
                context.needs_rows()?;
                let frame = Frame::narrowest(position.bounds);
                concatenate(context.job.runtime(), &chunks.to_host()?, frame, &Placement::pageable())?
            }
        };
        let dictionary = Some(Arc::new(Dictionary { values, codes: Codes::Positions }));
        flow.columns[column] = Value { data: position, dictionary, ..flow.columns[column].clone() };
    }
    Ok(flow)
}

/// Every column of the table has one frame in all its chunks.
fn sort_by_word(context: &Context, table: Table, word: usize, bounds: Bounds) -> Result<Table> {
    let (bits, Some(first)) = (Bounds::new(0, bounds.max).span_bits(), table.chunks.first()) else { return Ok(table) };
    if bits == 0 || table.rows() == 1 || context.is_dry {
        return Ok(table);
    }
    let mut order = Vec::from_iter(0..table.fields.len());
    order.swap(0, word);
    let frames = Vec::from_iter(first.columns.iter().map(|column| match column.encoding {
        Encoding::Numbers(frame, _) => frame,
        _ => unreachable!("only numbers were collected"),
    }));
    let views = table
        .chunks
        .iter()
        .map(|chunk| order.iter().flat_map(|&it| chunk.columns[it].parts()).map(|it| it.view()).collect());
    let source = Source::of_views(order.iter().map(|&column| frames[column].width).collect(), views.collect());
    let natural = Natural::of(if frames[word].width == 4 { ValueType::U32 } else { ValueType::U64 });
    let options = Options { destination: Some(context.destination()), tuning: context.tuning.clone() };

    let all_bounds = Vec::from_iter((0..frames.len()).map(|column| table.statistics(column).bounds));
    let chunk = |mut buffers: crate::morsel::Columns| {
        buffers.swap(0, word);
        let rows = buffers[0].len() / frames[0].width;
        let columns = buffers.into_iter().zip(&frames).zip(&all_bounds);
        let columns = columns.map(|((buffer, &frame), &bounds)| {
            Column::bounded(Type::UInt64, rows, Encoding::Numbers(frame, buffer.into()), bounds)
        });
        Chunk { rows, columns: columns.collect() }
    };
    let sorted = super::within(context.job, &source, natural, bits, &options)?;
    Ok(Table::of_chunks(table.fields.clone(), sorted.into_iter().map(chunk).collect()))
}
