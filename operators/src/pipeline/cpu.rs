//! Runs a program on a CPU, an instruction at a time over a vector of rows. A filter packs the rows that pass.

use std::ops::Range;

use crosslane_runtime::{Result, require};

use super::passing::FindPassing;
use crate::InstructionSet;
use crate::cpu::{Core, Isa, Vectorised, prefetch_far};
use crate::expression::{Call, Class, Compiled, Operation, Step, Text, Vector};
use crate::table::{self, Bits, Chunk, Column, Element, Encoding, Frame, Table, bit, text_at, typed, with_stored};

/// The registers in use at one time then fit the L1 cache.
pub(crate) const VECTOR_ROWS: usize = 512;

/// Which vector holds each register. One that is no longer needed gives its vector to a later one.
pub(super) struct Vectors<'a> {
    compiled: &'a Compiled,
    of_register: Vec<usize>,
    classes: Vec<Class>,
    /// For each step that is a filter, the vectors that later steps read.
    live: Vec<Vec<usize>>,
}

/// The rows of one morsel, which come a vector at a time.
pub(crate) struct Rows<'a> {
    plan: &'a Vectors<'a>,
    instructions: InstructionSet,
    chunk: &'a Chunk,
    morsel: Range<usize>,
    chunk_start: usize,
    /// For each step, the memory that it reads.
    inputs: Vec<[&'a [u8]; 2]>,
    vectors: Vec<Vector>,
    /// Which rows of the morsel the vectors have been given, and which of those have passed the filters.
    current: Range<usize>,
    selection: Selection,
    /// The results of calls, whose text the vectors may point to. The last one is the latest.
    results: Vec<Column>,
}

struct Selection {
    count: usize,
    /// The places of the rows within their vector. It is empty while no row has been dropped.
    places: Vec<u32>,
    /// Room for the places of those that pass the next filter.
    passing: Vec<u32>,
}

impl<'a> Vectors<'a> {
    pub(super) fn new(compiled: &'a Compiled) -> Self {
        let instructions = &compiled.program.instructions;
        let reads = |step: &'a Step| match step {
            Step::Compute(index) => &instructions[*index].arguments[..],
            Step::Filter(index) | Step::Raise(index) => std::slice::from_ref(index),
        };
        let mut last_use = vec![0; instructions.len()];
        compiled
            .steps
            .iter()
            .enumerate()
            .for_each(|(place, step)| reads(step).iter().for_each(|&it| last_use[it] = place));
        compiled.outputs.iter().for_each(|output| last_use[output.index] = usize::MAX);

        let mut plan =
            Self { compiled, of_register: vec![0; instructions.len()], classes: Vec::new(), live: Vec::new() };
        let (mut in_use, mut free) = (Vec::<usize>::new(), Vec::<usize>::new());
        for (place, step) in compiled.steps.iter().enumerate() {
            if let Step::Compute(index) = *step {
                let (class, is_uniform) = (instructions[index].class, instructions[index].is_uniform());
                let reused = free.iter().rposition(|&vector| plan.classes[vector] == class && !is_uniform);
                plan.of_register[index] = reused.map_or(plan.classes.len(), |found| free.remove(found));
                plan.classes.extend(reused.is_none().then_some(class));
                in_use.extend((!is_uniform).then_some(index));
            }
            free.extend(
                in_use
                    .extract_if(.., |register| last_use[*register] <= place)
                    .map(|register| plan.of_register[register]),
            );
            let live = in_use.iter().filter(|_| matches!(step, Step::Filter(_)));
            plan.live.push(live.map(|&register| plan.of_register[register]).collect());
        }
        plan
    }

    /// The `inputs` are the morsel's part of what the program reads, in its order.
    pub(super) fn start<'b>(
        &'b self,
        core: Core,
        chunk: &'b Chunk,
        morsel: Range<usize>,
        chunk_start: usize,
        mut inputs: &[&'b [u8]],
        memory: impl Fn(usize) -> &'b [u8],
    ) -> Rows<'b> {
        let rows = morsel.len().min(VECTOR_ROWS);
        let mut vectors = Vec::from_iter(self.classes.iter().map(|&class| Vector::new(class, rows)));
        let mut prepare = |step: &Step| {
            let &Step::Compute(index) = step else { return [&[][..]; 2] };
            let (instruction, vector) =
                (&self.compiled.program.instructions[index], &mut vectors[self.of_register[index]]);
            let mut take = |count: usize| {
                let parts = inputs.split_off(..count).unwrap_or_default();
                [0, 1].map(|part| parts.get(part).copied().unwrap_or_default())
            };
            match instruction.operation {
                Operation::Load(column) => return take(chunk.columns[column].encoding.parts().count()),
                Operation::Validity(column) => return take(chunk.columns[column].validity.iter().count()),
                Operation::Constant(number) | Operation::Literal(number) => {
                    *vector = Vector::of_number(instruction.class, number, rows)
                }
                Operation::Memory(index) => vector.lanes_mut(rows).fill(Text::of(memory(index))),
                _ => {}
            }
            take(0)
        };
        let inputs = self.compiled.steps.iter().map(&mut prepare).collect();
        let (instructions, current, results) = (core.instructions, 0..0, Vec::new());
        let selection = Selection { count: 0, places: Vec::new(), passing: vec![0; rows.next_multiple_of(8)] };
        Rows { plan: self, instructions, chunk, morsel, chunk_start, inputs, vectors, current, selection, results }
    }
}

impl Rows<'_> {
    /// Computes the next vector in which any rows pass, and counts those.
    pub(crate) fn next_vector(&mut self) -> Result<Option<usize>> {
        self.advance(&mut [])
    }

    /// Goes through all rows, and adds to the entry of each step that is a filter the rows that pass it.
    pub(super) fn count_into(mut self, passed: &mut [usize]) -> Result<()> {
        while self.advance(passed)?.is_some() {}
        Ok(())
    }

    fn advance(&mut self, passed: &mut [usize]) -> Result<Option<usize>> {
        while self.current.end < self.morsel.len() {
            self.current = self.current.end..self.morsel.len().min(self.current.end + VECTOR_ROWS);
            self.selection.count = self.current.len();
            self.selection.places.clear();
            self.results.clear();
            for (place, step) in self.plan.compiled.steps.iter().enumerate() {
                match *step {
                    _ if self.selection.count == 0 => break,
                    Step::Compute(index) => self.compute(index, self.inputs[place])?,
                    Step::Filter(condition) => {
                        self.filter(condition, &self.plan.live[place]);
                        passed.get_mut(place).into_iter().for_each(|passed| *passed += self.selection.count);
                    }
                    Step::Raise(faults) => {
                        if let fault @ 1.. = self.lanes::<u64>(faults).iter().copied().max().unwrap_or(0) {
                            return Err(self.plan.compiled.program.error(fault));
                        }
                    }
                }
            }
            if self.selection.count > 0 {
                return Ok(Some(self.selection.count));
            }
        }
        Ok(None)
    }

    /// The rows of the whole morsel, before any filter.
    pub(crate) fn total(&self) -> usize {
        self.morsel.len()
    }

    pub(crate) fn instructions(&self) -> InstructionSet {
        self.instructions
    }

    /// One of the program's outputs, as `u64` or `i128`, for the rows of the latest vector.
    pub(crate) fn output<T: bytemuck::Pod>(&self, output: usize) -> &[T] {
        self.lanes(self.plan.compiled.outputs[output].index)
    }

    pub(crate) fn texts(&self, output: usize) -> impl Iterator<Item = &[u8]> {
        self.texts_in(self.plan.compiled.outputs[output].index)
    }

    fn lanes<T: bytemuck::Pod>(&self, register: usize) -> &[T] {
        self.vectors[self.plan.of_register[register]].lanes(self.selection.count)
    }

    fn texts_in(&self, register: usize) -> impl Iterator<Item = &[u8]> {
        assert_eq!(self.plan.compiled.program.instructions[register].class, Class::Text);
        // SAFETY: a computed lane points into the morsel, a memory or a call's result, which all outlast this borrow.
        self.lanes::<Text>(register).iter().map(|text| unsafe { text.bytes() })
    }

    fn filter(&mut self, condition: usize, live: &[usize]) {
        let count = self.instructions.run(FindPassing {
            condition: self.vectors[self.plan.of_register[condition]].lanes(self.selection.count),
            places: &mut self.selection.passing,
        });
        let Selection { count: before, places, passing } = &mut self.selection;
        let kept = &passing[..count];
        if count == *before {
            return;
        }
        fn pack<T: Copy>(values: &mut [T], kept: &[u32]) {
            kept.iter().enumerate().for_each(|(place, &from)| values[place] = values[from as usize]);
        }
        for &vector in live {
            match self.plan.classes[vector] {
                Class::Narrow => pack::<u64>(self.vectors[vector].lanes_mut(*before), kept),
                _ => pack::<u128>(self.vectors[vector].lanes_mut(*before), kept),
            }
        }
        match places.is_empty() {
            true => places.extend(kept),
            false => pack(places, kept),
        }
        places.truncate(count);
        *before = count;
    }

    fn compute(&mut self, index: usize, [first, second]: [&[u8]; 2]) -> Result<()> {
        let (plan, count) = (self.plan, self.selection.count);
        let instruction = &plan.compiled.program.instructions[index];
        let mut result = std::mem::take(&mut self.vectors[plan.of_register[index]]);
        let (rows, places) = (self.current.clone(), &self.selection.places[..]);
        let fill_bits = |result: &mut Vector, bits: &Bits| {
            let first_bit = bits.locate(&self.morsel).1;
            fill(result.lanes_mut(count), &rows, places, |row| u64::from(bit(first, first_bit + row)));
        };
        match instruction.operation {
            Operation::Constant(_) | Operation::Literal(_) | Operation::Memory(_) => {}
            Operation::Position => {
                fill(result.lanes_mut(count), &rows, places, |row| (self.chunk_start + self.morsel.start + row) as u64)
            }
            Operation::Validity(column) => match &self.chunk.columns[column].validity {
                Some(bits) => fill_bits(&mut result, bits),
                None => result.lanes_mut(count).fill(1u64),
            },
            Operation::Load(column) => match self.chunk.columns[column].encoding {
                Encoding::Bits(ref bits) => fill_bits(&mut result, bits),
                Encoding::Records { width, .. } => {
                    fill(result.lanes_mut(count), &rows, places, |row| Text::of(&first[row * width..][..width]))
                }
                Encoding::Text { offset_width, .. } => {
                    fill(result.lanes_mut(count), &rows, places, |row| {
                        Text::of(text_at(offset_width, first, second, row))
                    });
                }
                Encoding::Numbers(frame, _) if instruction.class == Class::Wide => {
                    fill(result.lanes_mut(count), &rows, places, |row| frame.get(first, row));
                }
                Encoding::Numbers(frame, _) => {
                    let stored = &first[rows.start * frame.width..rows.end * frame.width];
                    self.instructions.run(LoadNumbers { frame, stored, places, lanes: result.lanes_mut(count) });
                }
            },
            Operation::Apply(primitive) => {
                let argument = |index: usize| &self.vectors[plan.of_register[instruction.arguments[index]]];
                let arguments = [0, 1, 2, 3, 4].map(|index| argument(index % instruction.arguments.len()));
                // SAFETY: as in `texts_in`.
                unsafe {
                    primitive.run(self.instructions, &arguments[..instruction.arguments.len()], &mut result, count)
                };
            }
            Operation::Call(call) => {
                let column = self.call(&plan.compiled.program.calls[call], &instruction.arguments)?;
                let (all, number, bytes) = (&(0..count), column.numbers(), column.byte_strings());
                match instruction.class {
                    Class::Narrow => fill(result.lanes_mut(count), all, &[], |row| number(row) as i64),
                    Class::Wide => fill(result.lanes_mut(count), all, &[], number),
                    Class::Text => fill(result.lanes_mut(count), all, &[], |row| Text::of(bytes(row))),
                }
                self.results.push(column);
            }
            Operation::CallValidity => {
                let latest = &self.results[self.results.len() - 1];
                fill(result.lanes_mut(count), &(0..count), &[], |row| u64::from(latest.is_valid(row)));
            }
        }
        self.vectors[plan.of_register[index]] = result;
        Ok(())
    }

    /// Calls a function for the rows that want it. The result has a null for each of the others.
    fn call(&self, Call { function, arguments }: &Call, registers: &[usize]) -> Result<Column> {
        let is_called = self.lanes::<u64>(registers[0]);
        let called = Vec::from_iter((0..is_called.len()).filter(|&row| is_called[row] != 0));
        let column = |((field, bounds), registers): (&(table::Field, table::Bounds), &[usize])| {
            let encoding = match self.plan.compiled.program.instructions[registers[0]].class {
                Class::Text => {
                    let texts = Vec::from_iter(self.texts_in(registers[0]));
                    table::text(called.iter().map(|&row| texts[row]))
                }
                Class::Wide => i128::store(called.iter().map(|&row| self.lanes(registers[0])[row]).collect()).0,
                Class::Narrow => {
                    let words = Vec::<u64>::from_iter(called.iter().map(|&row| self.lanes(registers[0])[row]));
                    Encoding::Numbers(Frame::plain(8, *bounds), words.into())
                }
            };
            let validity = Bits::collect(called.iter().map(|&row| self.lanes::<u64>(registers[1])[row] != 0));
            Column::measured(field.data_type.clone(), called.len(), encoding, Some(validity))
        };
        let chunk =
            Chunk { rows: called.len(), columns: arguments.iter().zip(registers[1..].chunks(2)).map(column).collect() };
        let table = Table::of_chunks(arguments.iter().map(|(field, _)| field.clone()).collect(), vec![chunk]);
        let result = match called.is_empty() {
            true => Table::empty([table::Field::new("result", function.result().clone())]),
            false => function.on_cpu(&table)?.to_host()?.decoded()?,
        };
        let is_as_declared = matches!(result.fields(), [only] if only.data_type == *function.result());
        require!(
            is_as_declared && result.rows() == called.len() as u64,
            "`{}` must give one column of {}, with a row for each that it gets",
            function.name(),
            function.result()
        );
        let chunks = result.column(0);
        let valid = chunks.clone().flat_map(|column| (0..column.rows).map(|row| column.is_valid(row)));
        let encoding = if function.result().is_text_or_bytes() {
            table::text(spread(is_called, chunks.flat_map(|column| (0..column.rows).map(column.byte_strings()))))
        } else {
            let numbers = chunks.flat_map(|column| (0..column.rows).map(column.numbers()));
            i128::store(spread(is_called, numbers).collect()).0
        };
        let column = Column::bounded(function.result().clone(), is_called.len(), encoding, function.result().bounds());
        Ok(Column { validity: Some(Bits::collect(spread(is_called, valid))), ..column })
    }
}

/// The next result for each row that was called for, and a blank for each other.
fn spread<T: Default>(is_called: &[u64], mut results: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    is_called.iter().map(move |&is_called| if is_called != 0 { results.next() } else { None }.unwrap_or_default())
}

/// Fills a lane for each of these rows, or for those at these places among them.
#[inline(always)]
fn fill<T>(lanes: &mut [T], rows: &Range<usize>, places: &[u32], value: impl Fn(usize) -> T) {
    match places {
        [] => lanes.iter_mut().zip(rows.clone()).for_each(|(lane, row)| *lane = value(row)),
        _ => lanes.iter_mut().zip(places).for_each(|(lane, &place)| *lane = value(rows.start + place as usize)),
    }
}

struct LoadNumbers<'a> {
    frame: Frame,
    stored: &'a [u8],
    places: &'a [u32],
    lanes: &'a mut [i64],
}

impl Vectorised for LoadNumbers<'_> {
    type Output = ();

    #[inline(always)]
    #[allow(clippy::unnecessary_cast, reason = "one of the stored types is the lane's own")]
    fn run(self, _: impl Isa) {
        let base = self.frame.base as i64;
        with_stored!(T = self.frame, {
            let stored = typed::<T>(self.stored);
            // The next vector arrives while this one is worked on, unless few of its cache lines would be read.
            if self.lanes.len() * 128 >= self.stored.len() {
                prefetch_far(stored.as_ptr_range().end, stored.len());
            }
            if self.places.is_empty() {
                for (lane, &number) in self.lanes.iter_mut().zip(stored) {
                    *lane = base.wrapping_add(number as i64);
                }
            } else {
                for (lane, &place) in self.lanes.iter_mut().zip(self.places) {
                    *lane = base.wrapping_add(stored[place as usize] as i64);
                }
            }
        })
    }
}
