//! Writes a join's rows as the chunks of a relation.

use crosslane_runtime::memory::Memory;
use crosslane_runtime::schedule::Execution;
use crosslane_runtime::{Error, Result};

use super::Join;
use super::inputs::Inputs;
use crate::expression::{Class, Register, Value};
use crate::join::probe::Wanted;
use crate::join::totals::add_up;
use crate::join::{Side, Used, phase};
use crate::pipeline::{Context, Flow, Output, collect};
use crate::table::{self, Encoding};
use crate::{Chunk, Column, Key, Relation, ValueType};

/// With fewer rows at a time, starting the pipeline would take longer than running it.
const FEWEST_ROWS: u64 = 1 << 14;

pub(super) struct Writer<'a> {
    inputs: &'a Inputs<'a>,
    used: [Used; 2],
    /// For each column of the result, its type and its place among those of both sides.
    columns: Vec<(ValueType, usize)>,
    /// The places of the probe side's key, and of the one that stands in where a row has none.
    keys: [usize; 2],
    /// If the caller has placed the phase `write`, the last pipeline is that phase, even where it also probes.
    is_placed: bool,
}

impl<'a> Writer<'a> {
    pub(super) fn new<K: Key>(call: &Join<Relation<K>>, inputs: &'a Inputs, execution: &Execution) -> Self {
        let (join, mut columns, mut first) = (&inputs.join, vec![(K::TYPE, 0)], 0);
        let used = Side::BOTH.map(|side| {
            let (fields, types) = (inputs.flow(side).fields, call.value_types_of(side));
            let start = if call.gives_positions { fields.len() - 1 } else { 1 };
            // A pair takes its key from the probe side.
            let gives_key =
                if join.kind.has_pairs() { side != join.build || join.kind.keeps(side) } else { side == Side::Left };
            let is_carried =
                |column: usize| if column == 0 { gives_key } else { (start..start + types.len()).contains(&column) };
            columns.extend(types.iter().copied().zip(std::mem::replace(&mut first, fields.len()) + start..));
            join.used(side, &fields, (0..fields.len()).map(is_carried).collect())
        });
        let mut keys = [0, if join.kind.has_pairs() { used[0].carried.len() } else { 0 }];
        keys.rotate_left(join.build.other() as usize);
        Self { inputs, used, columns, keys, is_placed: execution.places(phase::WRITE) }
    }

    pub(super) fn all<K: Key>(&self, context: &Context) -> Result<Vec<Chunk<K>>> {
        let mut chunks = Vec::new();
        let written = self.for_parts(context, &mut |context, flow| {
            // A filter's rows are counted only if the most that there can be would not fit.
            let must_count = flow.program.has_filter() && self.expect(context, flow.table.rows()).is_err();
            let rows =
                if must_count { add_up(context, flow.clone(), Register::ONE, None)?.rows } else { flow.table.rows() };
            self.expect(context, rows)?;
            self.write(context, flow, u64::MAX, &mut |chunk| {
                chunks.push(chunk);
                Ok(())
            })
        });
        match written {
            Err(error @ Error::OutOfMemory { .. }) => {
                drop(chunks);
                let rows = self.inputs.total(context, None)?.rows;
                let refusal = |error| {
                    Error::unavailable(format!("the join's {rows} rows do not fit: {error}"), "take them in batches")
                };
                Err(self.expect(context, rows).map_or_else(refusal, |()| error))
            }
            other => other.map(|()| chunks),
        }
    }

    pub(super) fn batches<K: Key>(
        &self,
        context: &Context,
        most_rows: u64,
        each: &mut dyn FnMut(Chunk<K>) -> Result<()>,
    ) -> Result<()> {
        self.for_parts(context, &mut |context, flow| {
            let workers = context.job.cpus(context.phase).len() + context.job.gpus(context.phase).len();
            let stretch = most_rows.saturating_mul(workers as u64).max(FEWEST_ROWS);
            let mut starts = (0..flow.table.rows()).step_by(stretch as usize);
            starts.try_for_each(|start| {
                self.write(context, flow.slice(start..start.saturating_add(stretch))?, most_rows, each)
            })
        })
    }

    fn for_parts(&self, context: &Context, write: &mut dyn FnMut(&Context, Flow) -> Result<()>) -> Result<()> {
        let (inputs, join) = (self.inputs, &self.inputs.join);
        let own = inputs
            .built
            .is_none()
            .then(|| join.build(context, inputs.flow(join.build), &self.used[join.build as usize]))
            .transpose()?;
        let (built, wanted) = (
            inputs.built.or(own.as_ref()).expect("one of them is there"),
            Wanted { used: &self.used, takes_weights: false, portion: None },
        );
        join.probe_in_parts(context, inputs.flow(join.build.other()), built, wanted, &mut |context, flow, _| {
            write(&if self.is_placed { context.in_phase(phase::WRITE) } else { *context }, flow)
        })
    }

    fn expect(&self, context: &Context, rows: u64) -> Result<()> {
        let bytes = rows.saturating_mul(self.columns.iter().map(|(value_type, _)| value_type.width() as u64).sum());
        match context.job.unused_gpu_bytes(&[context.phase]).filter(|_| context.home.memory == Memory::Device) {
            Some(budget) if bytes > budget => Err(Error::out_of_memory(Memory::Device, bytes, budget)),
            _ => context.job.expect_bytes(bytes, context.home),
        }
    }

    fn write<K: Key>(
        &self,
        context: &Context,
        mut flow: Flow,
        most_rows: u64,
        each: &mut dyn FnMut(Chunk<K>) -> Result<()>,
    ) -> Result<()> {
        let (program, [of_probe, of_build]) = (&mut flow.program, self.keys.map(|key| &flow.columns[key]));
        let key = Value::new(of_probe.data_type.clone(), program.select(of_probe.valid, of_probe.data, of_build.data));
        let values = Vec::from_iter(
            [key].into_iter().chain(self.columns[1..].iter().map(|&(_, at)| flow.columns[at].decoded(program))),
        );
        let mut outputs = Vec::new();
        for (value, (value_type, _)) in values.iter().zip(&self.columns) {
            outputs.push(match value_type.width() {
                // A null takes as many bytes as a value, so that the text is the column.
                width if value.data.class == Class::Text => {
                    let blank = program.text(&vec![0; width]);
                    Output::Text(program.select(value.valid, value.data, blank))
                }
                16 => Output::Numbers(value.data, 16),
                width => Output::Words(value.data, width),
            });
            outputs.extend((!value.valid.is(Register::ONE)).then_some(Output::Bits(value.valid)));
        }
        let mut deliver = |stored: Vec<table::Column>| {
            let mut encodings = stored.into_iter().map(|column| column.encoding);
            let column = |(value, &(value_type, _)): (&Value, &(_, _))| {
                let values =
                    encodings.next().and_then(|it| it.parts().last().cloned()).expect("each output has a column");
                let validity = (!value.valid.is(Register::ONE)).then(|| encodings.next()).flatten();
                let validity = if let Some(Encoding::Bits(bits)) = validity { Some(bits) } else { None };
                Column::taking(values, validity, value_type, context.job.runtime(), context.home)
            };
            let mut columns = values.iter().zip(&self.columns).map(column).collect::<Result<Vec<_>>>()?;
            each(Chunk::of_bytes(columns.remove(0).into_bytes(), columns)?)
        };
        for table::Chunk { rows, columns } in collect(&context.last(), &flow, &outputs, Register::ZERO)? {
            let mut slices = Vec::new();
            for start in (0..rows).step_by(most_rows as usize) {
                let end = rows.min(start.saturating_add(most_rows as usize));
                slices.push(columns.iter().map(|column| column.slice(start..end)).collect::<Result<_>>()?);
            }
            // A batch takes over the memory that nothing else shares, and copies the rest.
            drop(columns);
            slices.into_iter().try_for_each(&mut deliver)?;
        }
        Ok(())
    }
}
