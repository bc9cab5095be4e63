//! A flow's rows, put aside for later pipelines to scan or to read at random.
//!
//! They become plain columns of numbers of up to 8 bytes, so that they can be partitioned and sorted whatever their types.
//! Validity is a byte for each row, a wide number is two words, and text stays where it is and goes by its position.

use std::collections::HashMap;
use std::sync::Arc;

use crosslane_runtime::Result;
use crosslane_runtime::memory::Memory;

use super::fetch::{fetch_number, fetch_u32};
use super::{Context, Flow, Output, collect};
use crate::expression::{Class, Operation, Primitive, Program, Register, Value};
use crate::source::Source;
use crate::table::{Bounds, Bytes, Chunk, Codes, Column, Dictionary, Encoding, Field, Frame, Table, Type, concatenate};

/// What to store of each row. Nulls will stand for the columns that are left out.
#[derive(Default)]
pub(crate) struct Kept<'a> {
    pub(crate) columns: &'a [bool],
    /// Numbers without a sign, such as packed keys. They become the table's first columns, of exactly 4 or 8 bytes.
    pub(crate) words: &'a [Register],
    /// Further values of the operator's own.
    pub(crate) extras: &'a [Value],
}

/// The same, as it comes back in another program.
pub(crate) struct Restored {
    pub(crate) columns: Vec<Value>,
    pub(crate) words: Vec<Register>,
    pub(crate) extras: Vec<Value>,
}

#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) fields: Vec<Field>,
    /// For each of those fields, and then for each extra.
    places: Vec<Option<Place>>,
    pub(crate) word_bounds: Vec<Bounds>,
    /// Each of its columns has one frame in all chunks.
    pub(crate) table: Table,
    /// A copy of the columns after the words, with 8 bytes for each number and those of a row side by side.
    pub(crate) records: Option<Bytes>,
}

/// Where a value is among the table's columns.
#[derive(Clone)]
struct Place {
    value: Value,
    /// A wide number has its high word first.
    data: Vec<Slot>,
    valid: Slot,
    /// An array of `u32` that turns the stored positions into the codes of the value's dictionary.
    codes: Option<Bytes>,
}

/// A register, and its column unless it is always 0 or always 1.
#[derive(Clone, Copy)]
struct Slot {
    register: Register,
    column: Option<usize>,
}

impl Stored {
    pub(crate) fn new(context: &Context, flow: Flow, Kept { columns, words, extras }: Kept) -> Result<Self> {
        let (fields, name) = (flow.fields.clone(), Arc::<str>::from("stored"));
        let mut is_kept = columns.to_vec();
        is_kept.resize(fields.len(), false);
        is_kept.resize(fields.len() + extras.len(), true);
        let kept =
            flow.columns.iter().chain(extras).zip(&is_kept).filter(|(_, is_kept)| **is_kept).map(|(it, _)| it.clone());
        let values = words.iter().map(|&word| Value::new(Type::UInt64, word)).chain(kept);
        let named = Vec::from_iter(values.map(|value| (name.clone(), value)));
        let mut flow = with_text_by_position(context, flow.with_columns(named))?;

        let (fault, word_bounds) = (flow.fault(), Vec::from_iter(words.iter().map(|word| word.bounds)));
        let mut values = std::mem::take(&mut flow.columns).into_iter();
        let words = word_bounds.iter().zip(&mut values).map(|(&bounds, word)| Register { bounds, ..word.data });
        let mut layout = Layout::new(words);
        let places =
            is_kept.iter().map(|is_kept| is_kept.then(|| Some(layout.place(&mut flow, values.next()?)))?).collect();
        let numbers = vec![Field::new("stored", Type::UInt64); layout.outputs.len()];
        let table =
            Table::of_chunks(numbers, collect(context, &flow, &layout.outputs, fault)?).gathered_if_shared(context)?;
        Ok(Self { fields, places, word_bounds, table, records: None })
    }

    pub(crate) fn rows(&self) -> usize {
        self.table.rows() as usize
    }

    /// The bytes in each number of each column. There are none if there are no rows.
    pub(crate) fn widths(&self) -> Vec<usize> {
        self.table
            .chunks
            .iter()
            .take(1)
            .flat_map(|chunk| &chunk.columns)
            .map(|column| numbers(column).0.width)
            .collect()
    }

    /// The memory of one column in each chunk.
    pub(crate) fn pieces(&self, column: usize) -> impl Iterator<Item = &Bytes> {
        self.table.column(column).map(|chunk| numbers(chunk).1)
    }

    pub(crate) fn is_on_host(&self) -> bool {
        self.table.views().all(|view| view.placement().memory.is_host_accessible())
    }

    /// Its columns for a partitioning or a sort, whose key is this word. That changes places with the first.
    pub(crate) fn source(&self, word: usize) -> Source<'_> {
        fn swapped<T>(mut columns: Vec<T>, word: usize) -> Vec<T> {
            columns.swap(0, word);
            columns
        }
        let views = self.table.chunks.iter().map(|chunk| chunk.columns.iter().map(|it| numbers(it).1.view()).collect());
        Source::of_views(swapped(self.widths(), word), views.map(|views| swapped(views, word)).collect())
    }

    /// Some of its rows that have been moved, as the memory of each column in each new chunk.
    pub(crate) fn moved(&self, chunks: impl IntoIterator<Item = Vec<Bytes>>) -> Self {
        self.with_table(self.table.moved(chunks))
    }

    /// The same rows in at most one chunk.
    pub(crate) fn contiguous(&self, context: &Context) -> Result<Self> {
        self.table.gathered(context).map(|table| self.with_table(table))
    }

    /// The same columns, with the rows of another table.
    pub(crate) fn with_table(&self, table: Table) -> Self {
        let (fields, places, word_bounds) = (self.fields.clone(), self.places.clone(), self.word_bounds.clone());
        Self { fields, places, word_bounds, table, records: None }
    }

    /// Makes its `records`, as the one word of other rows. Its table must have one chunk.
    pub(crate) fn interleaved(&self, context: &Context) -> Result<Self> {
        let (first, count) = (self.word_bounds.len(), self.table.fields.len() - self.word_bounds.len());
        let mut flow = Flow::counting(self.rows() * count);
        let (position, program) = (flow.position(), &mut flow.program);
        let (row, place) = program.divide_down(position, count as i128);
        let mut word = Register::ZERO;
        for (own, number) in self.fetch_numbers(program, row).into_iter().skip(first).enumerate() {
            let (own, number) = (program.constant(own as i128), program.low_word(number));
            let is_own = program.equal(place, own);
            word = program.select(is_own, number, word);
        }
        Self::new(context, flow, Kept { words: &[Register { bounds: Bounds::U64, ..word }], ..Kept::default() })
    }

    /// Gives sorted codes to the text that comes from at most so many rows, so that it groups and sorts as numbers do.
    pub(crate) fn encode_text(&mut self, most_rows: usize) -> Result<()> {
        for Place { value, codes, .. } in self.places.iter_mut().flatten() {
            let is_small = |it: &&Dictionary| it.codes == Codes::Positions && (1..=most_rows).contains(&it.values.rows);
            if let Some(Dictionary { values, .. }) = value.dictionary.as_deref().filter(is_small) {
                let (sorted, coded) =
                    Dictionary::encode(&values.data_type, std::slice::from_ref(values), Codes::Sorted)?;
                (value.dictionary, *codes) = (Some(Arc::new(sorted)), Some(numbers(&coded[0]).1.clone()));
            }
        }
        Ok(())
    }

    /// A flow of its rows. That has the restored columns.
    pub(crate) fn scan(&self) -> (Flow, Restored) {
        let mut flow = Flow::derived(self.table.clone());
        let loaded = Vec::from_iter(flow.columns.iter().map(|column| column.data));
        let mut row = self.restore(&mut flow.program, &loaded);
        (flow.with_values(&self.fields, std::mem::take(&mut row.columns)), row)
    }

    /// One row of a table that has at most one chunk. A row past its end is unspecified.
    pub(crate) fn fetch(&self, program: &mut Program, row: Register) -> Restored {
        let fetched = self.fetch_numbers(program, row);
        self.restore(program, &fetched)
    }

    fn fetch_numbers(&self, program: &mut Program, row: Register) -> Vec<Register> {
        let (words, columns) = (self.word_bounds.len(), self.table.fields.len());
        let fetch = |column: usize| match &self.table.chunks[..] {
            [] => Register::ZERO,
            _ if let Some(records) = self.records.as_ref().filter(|_| column >= words) => {
                let start = program.times(row, (columns - words) as i128);
                let arguments = [program.memory(records.clone()), program.plus(start, (column - words) as i128)];
                program.apply(Primitive::LookUp, &arguments, Bounds::U64)
            }
            [Chunk { columns, .. }] => {
                let ((frame, bytes), bounds) = (numbers(&columns[column]), columns[column].statistics.bounds);
                fetch_number(program, frame, bytes, bounds, row)
            }
            _ => unreachable!("the table was made contiguous"),
        };
        (0..columns).map(fetch).collect()
    }

    /// From a register for each of the table's columns.
    fn restore(&self, program: &mut Program, loaded: &[Register]) -> Restored {
        let read = |Slot { register, column }: Slot| {
            column.map_or(register, |it| Register { index: loaded[it].index, ..register })
        };
        let value = |(index, place): (usize, &Option<Place>)| {
            let Some(Place { value, data, valid, codes }) = place else {
                return Value::null(program, &self.fields[index].data_type);
            };
            let data = match (&data[..], codes.as_ref().zip(value.dictionary.as_ref())) {
                (&[high, low], _) => {
                    let high = program.times(read(high), 1 << 64);
                    let number = program.add(high, read(low));
                    program.assume(number, value.data.bounds)
                }
                (_, Some((codes, dictionary))) => {
                    fetch_u32(program, codes, dictionary.values.rows.max(1) - 1, read(data[0]))
                }
                _ => read(data[0]),
            };
            Value { data, valid: read(*valid), fault: Register::ZERO, ..value.clone() }
        };
        let mut columns = Vec::from_iter(self.places.iter().enumerate().map(value));
        let words = self.word_bounds.iter().zip(loaded).map(|(&bounds, &word)| Register { bounds, ..word }).collect();
        Restored { extras: columns.split_off(self.fields.len()), columns, words }
    }
}

pub(super) fn numbers(column: &Column) -> (Frame, &Bytes) {
    let Encoding::Numbers(frame, bytes) = &column.encoding else { unreachable!("only numbers are stored") };
    (*frame, bytes)
}

/// The table's columns, in which each register is stored once.
struct Layout {
    outputs: Vec<Output>,
    columns: HashMap<usize, usize>,
}

impl Layout {
    fn new(words: impl Iterator<Item = Register>) -> Self {
        let outputs = Vec::from_iter(words.map(|word| Output::Words(word, word.bounds.width().max(4))));
        let columns = outputs.iter().enumerate().map(|(column, word)| (word.register().index, column)).collect();
        Self { outputs, columns }
    }

    fn place(&mut self, flow: &mut Flow, value: Value) -> Place {
        let (program, number) = (&mut flow.program, value.data);
        let parts = match Class::of(number.bounds) {
            Class::Narrow => vec![program.in_class(number, Class::Narrow)],
            _ => vec![program.shift_right(number, 64), program.low_word(number)],
        };
        let data = parts.into_iter().map(|part| self.slot(flow, part)).collect();
        Place { data, valid: self.slot(flow, value.valid), value, codes: None }
    }

    fn slot(&mut self, flow: &Flow, register: Register) -> Slot {
        if register.is(Register::ZERO) || register.is(Register::ONE) {
            return Slot { register, column: None };
        }
        let mut holds = |column: &usize| match &mut self.outputs[*column] {
            Output::Words(_, 8) => true,
            // A word's bounds are those of the rows that can match, while a value has them all.
            Output::Words(word, 4) if Bounds::of_width(4, false).contains(word.bounds.union(register.bounds)) => {
                word.bounds = word.bounds.union(register.bounds);
                true
            }
            other => other.register().bounds.contains(register.bounds),
        };
        let column = self.columns.get(&register.index).copied().filter(&mut holds).unwrap_or_else(|| {
            let is_wide = |chunk: &Column| matches!(chunk.encoding, Encoding::Numbers(Frame { width: 16, .. }, _));
            let must_narrow =
                matches!(flow.program.operation(register), Operation::Load(it) if flow.table.column(it).any(is_wide));
            let output = if must_narrow { Output::Words } else { Output::Numbers };
            self.columns.insert(register.index, self.outputs.len());
            self.outputs.push(output(register, register.bounds.width()));
            self.outputs.len() - 1
        });
        Slot { register, column: Some(column) }
    }
}

/// Each column of text becomes its rows' positions, with all of the text as their dictionary. A later pipeline fetches it
/// for the rows that it needs. The text is written out first, unless the flow's table has it in one piece.
fn with_text_by_position(context: &Context, mut flow: Flow) -> Result<Flow> {
    let texts =
        |flow: &Flow| Vec::from_iter((0..flow.columns.len()).filter(|&it| flow.columns[it].data.class == Class::Text));
    let in_table = |flow: &Flow, column: usize| match (
        flow.program.operation(flow.columns[column].data),
        &flow.table.chunks[..],
    ) {
        (Operation::Load(column), [only]) if flow.first_position == 0 => Some(only.columns[column].clone()),
        _ => None,
    };
    // A GPU would otherwise be sent all of a column of which it may need little. It can read pinned memory where it is.
    let is_pageable = |part: &Bytes| part.view().placement().memory == Memory::Pageable;
    let is_far = |text: &Column| flow.program.has_filter() && context.has_gpus() && text.parts().any(is_pageable);
    if texts(&flow).iter().any(|&column| in_table(&flow, column).is_none_or(|text| is_far(&text))) {
        flow = flow.rescanned(context)?;
    }
    for column in texts(&flow) {
        let position = flow.position();
        let values = in_table(&flow, column).map_or_else(
            || {
                context.needs_rows()?;
                let (runtime, host) = (context.job.runtime(), context.host_memory());
                let chunks = flow.table.select([column]).bring_to(runtime, &host)?;
                concatenate(runtime, &chunks, Frame::narrowest(position.bounds), &host)
            },
            Ok,
        )?;
        let dictionary = Some(Arc::new(Dictionary { values, codes: Codes::Positions }));
        flow.columns[column] = Value { data: position, dictionary, ..flow.columns[column].clone() };
    }
    Ok(flow)
}
