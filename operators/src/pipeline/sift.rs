//! Cuts a pipeline in two after a selective filter.
//!
//! CPUs and GPUs apply the first filters together, and keep what the rest reads of each row that passes. Only that crosses
//! the link of the CPUs' share, and they need neither the tables that the rest probes nor a part in its sink.

use crosslane_runtime::Result;

use super::{Context, Flow, Output, collect};
use crate::expression::{Class, Compiled, Operation, Register, Step};
use crate::table::{Bounds, Field, Table, Type};

/// Whether the first so many steps end in a filter, and the rest reads only numbers.
pub(super) fn can_cut(compiled: &Compiled, steps: usize) -> bool {
    let reads_text = |rest: Compiled| rest.inputs().any(|(it, _)| rest.program.instructions[it].class == Class::Text);
    matches!(compiled.steps[steps - 1], Step::Filter(_)) && !reads_text(compiled.after(steps))
}

/// Runs the first so many steps. Gives the rows that pass, and the program that goes on with them.
pub(super) fn sift(context: &Context, flow: &Flow, compiled: &Compiled, steps: usize) -> Result<(Flow, Compiled)> {
    let rest = compiled.after(steps);
    let output = |(index, operation): (usize, _)| {
        let bounds = match operation {
            Operation::Load(column) => flow.table.statistics(column).bounds,
            Operation::Position => Bounds::new(0, flow.first_position as i128 + i128::from(flow.table.rows())),
            _ => Type::Boolean.bounds(),
        };
        let class = rest.program.instructions[index].class;
        Output::Numbers(Register { index, class, bounds }, if class == Class::Wide { 16 } else { bounds.width() })
    };
    let outputs = Vec::from_iter(rest.inputs().map(output));
    let first = Flow { program: compiled.filtered_by(&compiled.steps[..steps]), ..flow.clone() };
    let chunks = collect(&context.sifting(), &first, &outputs, Register::ZERO)?;
    let passed = Table::of_chunks(vec![Field::new("sifted", Type::UInt64); outputs.len()], chunks);
    context.job.note("sifted", format!("{} of {} rows in {}", passed.rows(), flow.table.rows(), context.phase));
    Ok((Flow::derived(passed.gathered(context)?), rest.on_stored_inputs()))
}
