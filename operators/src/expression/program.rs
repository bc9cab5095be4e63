//! A pipeline's computation, as instructions that each fill one register and never change it.

use std::fmt::Display;
use std::sync::Arc;

use crosslane_runtime::Error;
use foldhash::HashMap;

use super::{Function, Primitive, Text, Vector};
use crate::InstructionSet;
use crate::table::{Bounds, Bytes, Field, typed};

/// What a register holds for each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    /// 64 bits: a number whose bounds say whether it has a sign, a truth value as 0 or 1, or the bits of a float.
    Narrow,
    /// A signed number of 128 bits.
    Wide,
    /// The address and the length of some bytes.
    Text,
}

/// The result of an instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Register {
    pub(crate) index: usize,
    pub(crate) class: Class,
    /// They hold for a number, or for the length of a text, in every row where it is neither null nor in error.
    pub(crate) bounds: Bounds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    /// A number that follows from the query's shape. It goes into a kernel's source.
    Constant(i128),
    /// A number from the query's text or the table's statistics. It is an argument, so that a kernel serves for any.
    Literal(i128),
    /// One of the program's memories, as text.
    Memory(usize),
    /// The row's number within the table.
    Position,
    Load(usize),
    Validity(usize),
    Apply(Primitive),
    /// One of the program's calls. The arguments say which rows it is for, and then give each value and its validity.
    Call(usize),
    /// Whether the result of the call that is its argument is not null.
    CallValidity,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Instruction {
    pub(crate) operation: Operation,
    pub(crate) arguments: Vec<usize>,
    pub(crate) class: Class,
}

/// A call of a caller's function, with the type and the bounds of each argument.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) function: Function,
    pub(crate) arguments: Vec<(Field, Bounds)>,
}

/// What can go wrong in a row. A row's fault is its place in the program's list, counted from 1.
#[derive(Clone)]
pub(super) struct Fault {
    pub(super) subject: Arc<dyn Display + Send + Sync>,
    pub(super) cause: String,
    pub(super) kind: fn(String) -> Error,
}

/// An instruction is added only once, and runs only if a filter or an output needs it.
#[derive(Clone)]
pub(crate) struct Program {
    pub(crate) instructions: Vec<Instruction>,
    known: HashMap<Instruction, usize>,
    pub(crate) memories: Vec<Bytes>,
    known_texts: HashMap<Vec<u8>, Register>,
    pub(crate) calls: Vec<Call>,
    pub(super) faults: Vec<Fault>,
    /// The conditions that a row must pass, in order.
    pub(super) filters: Vec<Register>,
    /// A fault in a filter counts only if no later filter excludes its row.
    pub(super) filter_fault: Register,
    /// No filter excludes a row that has this fault.
    lasting_fault: Register,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    Compute(usize),
    /// Drops the rows in which this register is 0.
    Filter(usize),
    /// Ends the query if this register holds a fault in any row.
    Raise(usize),
}

/// A program with the order in which it computes some outputs.
pub(crate) struct Compiled {
    pub(crate) program: Program,
    pub(crate) steps: Vec<Step>,
    pub(crate) outputs: Vec<Register>,
}

impl Class {
    pub(crate) fn of(bounds: Bounds) -> Self {
        if bounds.is_narrow() { Self::Narrow } else { Self::Wide }
    }

    pub(crate) fn bytes(self) -> usize {
        if self == Self::Narrow { 8 } else { 16 }
    }
}

impl Register {
    /// False, and no fault.
    pub(crate) const ZERO: Self = Self { index: 0, class: Class::Narrow, bounds: Bounds::exactly(0) };
    /// True.
    pub(crate) const ONE: Self = Self { index: 1, class: Class::Narrow, bounds: Bounds::exactly(1) };

    pub(crate) fn is(self, other: Self) -> bool {
        self.index == other.index
    }
}

impl Default for Program {
    fn default() -> Self {
        let mut program = Self {
            instructions: Vec::new(),
            known: HashMap::default(),
            memories: Vec::new(),
            known_texts: HashMap::default(),
            calls: Vec::new(),
            faults: Vec::new(),
            filters: Vec::new(),
            filter_fault: Register::ZERO,
            lasting_fault: Register::ZERO,
        };
        assert!(program.constant(0) == Register::ZERO && program.constant(1) == Register::ONE);
        program
    }
}

impl Program {
    pub(crate) fn push(
        &mut self,
        operation: Operation,
        arguments: &[Register],
        class: Class,
        bounds: Bounds,
    ) -> Register {
        let instruction = Instruction { operation, arguments: arguments.iter().map(|it| it.index).collect(), class };
        let index = *self.known.entry(instruction).or_insert_with_key(|instruction| {
            self.instructions.push(instruction.clone());
            self.instructions.len() - 1
        });
        Register { index, class, bounds }
    }

    pub(crate) fn constant(&mut self, number: i128) -> Register {
        let bounds = Bounds::exactly(number);
        self.push(Operation::Constant(number), &[], Class::of(bounds), bounds)
    }

    pub(crate) fn literal(&mut self, number: i128) -> Register {
        let bounds = Bounds::exactly(number);
        self.push(Operation::Literal(number), &[], Class::of(bounds), bounds)
    }

    pub(crate) fn float(&mut self, number: f64) -> Register {
        self.literal(number.to_bits().into())
    }

    pub(crate) fn memory(&mut self, bytes: Bytes) -> Register {
        let known = self.memories.iter().position(|other| other.is(&bytes));
        let (index, bounds) = (known.unwrap_or(self.memories.len()), Bounds::exactly(bytes.len() as i128));
        self.memories.extend(known.is_none().then_some(bytes));
        self.push(Operation::Memory(index), &[], Class::Text, bounds)
    }

    pub(crate) fn text(&mut self, text: &[u8]) -> Register {
        if let Some(&known) = self.known_texts.get(text) {
            return known;
        }
        self.memories.push(text.to_vec().into());
        let bounds = Bounds::exactly(text.len() as i128);
        let register = self.push(Operation::Memory(self.memories.len() - 1), &[], Class::Text, bounds);
        *self.known_texts.entry(text.to_vec()).or_insert(register)
    }

    pub(crate) fn operation(&self, register: Register) -> Operation {
        self.instructions[register.index].operation
    }

    /// The number in a register, if every row has the same.
    pub(crate) fn number_in(&self, register: Register) -> Option<i128> {
        if let Operation::Constant(number) | Operation::Literal(number) = self.operation(register) {
            Some(number)
        } else {
            None
        }
    }

    pub(crate) fn text_in(&self, register: Register) -> Option<&[u8]> {
        self.memory_at(register.index)
    }

    fn memory_at(&self, index: usize) -> Option<&[u8]> {
        let Operation::Memory(memory) = self.instructions[index].operation else { return None };
        self.memories[memory].view().as_slice().ok()
    }

    /// Adds a primitive, or does its work at once if that is the same for every row or for every code of a dictionary.
    pub(crate) fn apply(&mut self, primitive: Primitive, arguments: &[Register], bounds: Bounds) -> Register {
        let class = primitive.result();
        assert!(arguments.iter().map(|it| it.class).eq(primitive.parameters().iter().copied()), "{primitive:?}");
        let indices = Vec::from_iter(arguments.iter().map(|argument| argument.index));
        if class != Class::Text
            && let Some(result) = self.evaluate(primitive, &indices, None, 1)
        {
            let number = match class {
                Class::Wide => result.lanes::<i128>(1)[0],
                _ if bounds.min < 0 => result.lanes::<i64>(1)[0].into(),
                _ => result.lanes::<u64>(1)[0].into(),
            };
            let is_shape = arguments.iter().all(|&argument| matches!(self.operation(argument), Operation::Constant(_)));
            let operation = if is_shape { Operation::Constant(number) } else { Operation::Literal(number) };
            return self.push(
                operation,
                &[],
                class,
                if class == Class::Wide { bounds } else { Bounds::exactly(number) },
            );
        }
        if class == Class::Narrow
            && let Some((codes, count)) = indices.iter().find_map(|&index| self.dictionary_codes(index))
            && let Some(results) = self.evaluate(primitive, &indices, Some(codes), count)
        {
            let (results, codes) = (results.lanes::<i64>(count).to_vec(), Register { index: codes, ..Register::ZERO });
            let arguments = [self.memory(results.into()), codes];
            return self.push(Operation::Apply(Primitive::LookUp), &arguments, class, bounds);
        }
        self.push(Operation::Apply(primitive), arguments, class, bounds)
    }

    /// The codes by which an instruction looks text up in a small dictionary, and the number of entries.
    fn dictionary_codes(&self, index: usize) -> Option<(usize, usize)> {
        const MOST_ENTRIES: usize = 1 << 16;
        let Instruction { operation, arguments, .. } = &self.instructions[index];
        let is_look_up = *operation == Operation::Apply(Primitive::LookUpLargeText);
        let entries = typed::<u64>(self.memory_at(*arguments.first().filter(|_| is_look_up)?)?).len() - 1;
        (entries <= MOST_ENTRIES).then_some((arguments[2], entries))
    }

    /// Runs a primitive now, if nothing in its arguments varies but `codes`. Those count up from 0.
    fn evaluate(&self, primitive: Primitive, arguments: &[usize], codes: Option<usize>, rows: usize) -> Option<Vector> {
        let vector = |&index: &usize| match &self.instructions[index] {
            _ if Some(index) == codes => {
                let mut counting = Vector::new(Class::Narrow, rows);
                counting.lanes_mut(rows).iter_mut().zip(0u64..).for_each(|(lane, code)| *lane = code);
                Some(counting)
            }
            &Instruction { operation: Operation::Constant(number) | Operation::Literal(number), class, .. } => {
                Some(Vector::of_number(class, number, rows))
            }
            Instruction { operation: Operation::Apply(look_up @ Primitive::LookUpLargeText), arguments, .. } => {
                self.evaluate(*look_up, arguments, codes, rows)
            }
            _ => Some(Vector::filled(Class::Text, Text::of(self.memory_at(index)?), rows)),
        };
        let vectors = arguments.iter().map(vector).collect::<Option<Vec<_>>>()?;
        let mut result = Vector::new(primitive.result(), rows);
        // SAFETY: all text lies in this program's memories.
        unsafe { primitive.run(InstructionSet::Portable, &Vec::from_iter(&vectors), &mut result, rows) };
        Some(result)
    }

    /// Keeps the rows in which a condition holds, and for now those in which it has a fault.
    pub(crate) fn filter(&mut self, holds: Register, fault: Register) {
        let either = self.first_not_zero(self.lasting_fault, fault);
        let has_fault = self.is_not_zero(either);
        let passes = self.or(holds, has_fault);
        self.filter_fault = self.first_not_zero(self.filter_fault, fault);
        self.filters.extend((!passes.is(Register::ONE)).then_some(passes));
    }

    /// Makes it an error if any row that has come so far has this fault. It is for values that later filters depend on.
    pub(crate) fn insist(&mut self, fault: Register) {
        self.lasting_fault = self.first_not_zero(self.lasting_fault, fault);
        self.filter_fault = self.first_not_zero(self.filter_fault, fault);
    }

    pub(crate) fn has_filter(&self) -> bool {
        !self.filters.is_empty()
    }

    /// Whether a row can have a fault that belongs to no column.
    pub(crate) fn may_fail(&self) -> bool {
        !self.filter_fault.is(Register::ZERO)
    }

    /// The error that a row's fault stands for.
    pub(crate) fn error(&self, fault: u64) -> Error {
        let Fault { subject, cause, kind } = &self.faults[fault as usize - 1];
        kind(format!("`{subject}` {cause}"))
    }

    /// Orders the instructions so that each runs as late as it can, and so for the fewest rows.
    pub(crate) fn compile(mut self, outputs: Vec<Register>, fault: Register) -> Compiled {
        let (mut steps, mut is_done) = (Vec::new(), Vec::new());
        let (mut pending, fault) = (Register::ONE, self.first_not_zero(self.filter_fault, fault));
        for condition in self.filters.clone() {
            let needed = self.needed([condition], &mut is_done);
            // Dropping rows has a cost too, so cheap conditions on values at hand share one filter.
            if !pending.is(Register::ONE) && needed.iter().any(|&index| self.instructions[index].is_costly()) {
                steps.push(Step::Filter(std::mem::replace(&mut pending, Register::ONE).index));
            }
            pending = self.and(pending, condition);
            steps.extend(needed.into_iter().chain(self.needed([pending], &mut is_done)).map(Step::Compute));
        }
        steps.extend((!pending.is(Register::ONE)).then_some(Step::Filter(pending.index)));
        steps.extend(self.needed(outputs.iter().copied().chain([fault]), &mut is_done).into_iter().map(Step::Compute));
        steps.extend((!fault.is(Register::ZERO)).then_some(Step::Raise(fault.index)));
        Compiled { program: self, steps, outputs }
    }

    /// The instructions that these registers need and that are not yet done, in order. They are then marked as done.
    fn needed(&self, registers: impl IntoIterator<Item = Register>, is_done: &mut Vec<bool>) -> Vec<usize> {
        is_done.resize(self.instructions.len(), false);
        let (mut needed, mut wanted) = (Vec::new(), Vec::from_iter(registers.into_iter().map(|it| it.index)));
        while let Some(index) = wanted.pop() {
            if !std::mem::replace(&mut is_done[index], true) {
                needed.push(index);
                wanted.extend(&self.instructions[index].arguments);
                // A call's validity is the next instruction, and is known only while the call's result is at hand.
                wanted.extend(matches!(self.instructions[index].operation, Operation::Call(_)).then_some(index + 1));
            }
        }
        needed.sort_unstable();
        needed
    }
}

impl Instruction {
    /// Whether it reads memory or takes long, so that it should be skipped for the rows that have been dropped.
    pub(crate) fn is_costly(&self) -> bool {
        match self.operation {
            Operation::Load(_) | Operation::Validity(_) | Operation::Call(_) => true,
            Operation::Apply(Primitive::DivideWide | Primitive::RemainderWide) => true,
            Operation::Apply(primitive) => primitive.parameters().contains(&Class::Text),
            _ => false,
        }
    }

    /// Whether every row has the same value.
    pub(crate) fn is_uniform(&self) -> bool {
        matches!(self.operation, Operation::Constant(_) | Operation::Literal(_) | Operation::Memory(_))
    }
}

impl Compiled {
    /// The instructions that run, each with its index.
    pub(crate) fn instructions(&self) -> impl Iterator<Item = (usize, &Instruction)> {
        let indices =
            self.steps.iter().filter_map(|step| if let Step::Compute(index) = step { Some(*index) } else { None });
        indices.map(|index| (index, &self.program.instructions[index]))
    }
}
