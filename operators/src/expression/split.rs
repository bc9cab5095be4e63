//! Cuts a compiled program after one of its filters, so that the two parts can run on different devices.

use super::{Compiled, Operation, Program, Register, Step};
use crate::table::Bounds;

impl Compiled {
    /// A program that has only the filters among these steps, and no fault.
    pub(crate) fn filtered_by(&self, steps: &[Step]) -> Program {
        let condition = |step: &Step| if let Step::Filter(index) = *step { Some(truth(index)) } else { None };
        let mut program = self.program.clone();
        program.filters = steps.iter().filter_map(condition).collect();
        program.filter_fault = Register::ZERO;
        program
    }

    /// The same for rows that are known to pass the filters among the first so many steps.
    pub(crate) fn after(&self, steps: usize) -> Self {
        let fault = match self.steps.last() {
            Some(&Step::Raise(index)) => Register { index, bounds: Bounds::U64, ..Register::ZERO },
            _ => Register::ZERO,
        };
        self.filtered_by(&self.steps[steps..]).compile(self.outputs.clone(), fault)
    }

    /// The instructions that read its table.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = (usize, Operation)> {
        let is_input = |it: &Operation| matches!(it, Operation::Load(_) | Operation::Validity(_) | Operation::Position);
        self.instructions().map(|(index, it)| (index, it.operation)).filter(move |(_, operation)| is_input(operation))
    }

    /// The same for a table that has a column of numbers for each of its [`inputs`](Self::inputs).
    pub(crate) fn on_stored_inputs(mut self) -> Self {
        for (column, (index, _)) in Vec::from_iter(self.inputs()).into_iter().enumerate() {
            self.program.instructions[index].operation = Operation::Load(column);
        }
        self
    }
}

fn truth(index: usize) -> Register {
    Register { index, bounds: Bounds::new(0, 1), ..Register::ZERO }
}
