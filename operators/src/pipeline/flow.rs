//! A table's rows, with the filters and projections that they have yet to pass.

use std::ops::Range;
use std::sync::Arc;

use crosslane_runtime::Result;

use super::{Context, Output, collect};
use crate::expression::{Binder, Class, Expression, Operation, Program, Register, Value};
use crate::table::{Bits, Bounds, Bytes, Chunk, Codes, Encoding, Field, Table, Type};

pub(crate) const MOST_TINY_ROWS: u64 = 4096;

#[derive(Clone)]
pub(crate) struct Flow {
    pub(crate) table: Table,
    /// Whether an earlier pipeline made the table.
    pub(crate) is_derived: bool,
    /// The position of its first row, which is not 0 if a limit has cut the table after the program was made.
    pub(super) first_position: usize,
    /// Whether its rows must be collected in their order. A GPU is faster if they need not.
    pub(crate) keeps_order: bool,
    pub(crate) program: Program,
    pub(crate) fields: Vec<Field>,
    pub(crate) columns: Vec<Value>,
}

impl Flow {
    pub(crate) fn scan(table: Table) -> Self {
        let mut program = Program::default();
        let (fields, columns) = (table.fields.clone(), Value::of_table(&mut program, &table));
        Self { table, is_derived: false, first_position: 0, keeps_order: true, program, fields, columns }
    }

    pub(crate) fn derived(table: Table) -> Self {
        Self { is_derived: true, ..Self::scan(table) }
    }

    /// A few rows that an earlier pipeline has left on the host are done sooner than a GPU could be given them.
    pub(crate) fn is_tiny(&self) -> bool {
        let views = || self.table.views().chain(self.program.memories.iter().map(Bytes::view));
        let is_on_host = || views().all(|view| view.placement().memory.is_host_accessible());
        self.is_derived && self.table.rows() <= MOST_TINY_ROWS && is_on_host()
    }

    /// So many rows with no columns, which differ only in their positions.
    pub(crate) fn counting(rows: usize) -> Self {
        Self::derived(Table::of_chunks(Vec::new(), vec![Chunk { rows, columns: Vec::new() }]))
    }

    pub(crate) fn keeping_order(self, keeps_order: bool) -> Self {
        Self { keeps_order, ..self }
    }

    /// What comes of these rows of its table.
    pub(crate) fn slice(&self, rows: Range<u64>) -> Result<Self> {
        let first_position = self.first_position + rows.start.min(self.table.rows()) as usize;
        Ok(Self { table: self.table.slice(rows)?, first_position, ..self.clone() })
    }

    /// Each row's number within the table.
    pub(crate) fn position(&mut self) -> Register {
        let end = self.first_position as i128 + i128::from(self.table.rows());
        self.program.push(Operation::Position, &[], Class::Narrow, Bounds::new(0, end))
    }

    /// Keeps the rows in which a register is true.
    pub(crate) fn keep(&mut self, passes: Register) {
        if passes.is(Register::ZERO) {
            self.table.chunks.clear();
        }
        self.program.filter(passes, Register::ZERO);
    }

    pub(crate) fn bind(&mut self, expression: &Expression) -> Result<Value> {
        Binder::new(&mut self.program, &self.fields, &self.columns).bind(expression)
    }

    /// A caller's functions come last, so that they see only the rows that pass the other conditions.
    pub(crate) fn filter(mut self, condition: &Expression) -> Result<Self> {
        let (plain, calling): (Vec<_>, Vec<_>) = condition.conjuncts().into_iter().partition(|part| !part.has_call());
        for part in plain.into_iter().chain(calling) {
            let value = Binder::new(&mut self.program, &self.fields, &self.columns).condition(part)?;
            let holds = value.holds(&mut self.program);
            self.program.filter(holds, value.fault);
        }
        Ok(self)
    }

    pub(crate) fn project(mut self, expressions: &[(Arc<str>, Expression)]) -> Result<Self> {
        let named = expressions.iter().map(|(name, expression)| Ok((name.clone(), self.bind(expression)?)));
        let named = named.collect::<Result<Vec<_>>>()?;
        Ok(self.with_columns(named))
    }

    pub(crate) fn with_columns(self, named: impl IntoIterator<Item = (Arc<str>, Value)>) -> Self {
        let field =
            |(name, value): (_, Value)| (Field { name, data_type: value.data_type.clone(), dictionary: None }, value);
        let (fields, columns) = named.into_iter().map(field).unzip();
        Self { fields, columns, ..self }
    }

    pub(crate) fn with_values(self, fields: &[Field], values: Vec<Value>) -> Self {
        self.with_columns(fields.iter().map(|field| field.name.clone()).zip(values))
    }

    /// The first fault of any column.
    pub(crate) fn fault(&mut self) -> Register {
        self.columns.iter().fold(Register::ZERO, |fault, value| self.program.first_not_zero(fault, value.fault))
    }

    /// Decodes a column, unless it has no dictionary or one whose codes tell at least so much.
    pub(crate) fn decode_unless(&mut self, column: usize, codes: Codes) {
        if self.columns[column].dictionary.as_ref().is_some_and(|dictionary| dictionary.codes < codes) {
            self.columns[column] = self.columns[column].decoded(&mut self.program);
        }
    }

    /// Runs it into a table. A column that passes through unchanged is shared, and not copied.
    pub(crate) fn materialize(mut self, context: &Context) -> Result<Table> {
        (0..self.columns.len()).for_each(|column| self.decode_unless(column, Codes::Distinct));
        let (fault, mut outputs) = (self.fault(), Vec::new());
        for value in &self.columns {
            let register = value.data;
            outputs.push(match &value.data_type {
                _ if register.class == Class::Text && self.is_passed_on(register) => Output::Text(register),
                _ if register.class == Class::Text => Output::Text(value.or_blank(&mut self.program)),
                Type::Boolean => Output::Bits(register),
                _ if value.dictionary.is_some() => Output::Numbers(register, register.bounds.width()),
                data_type => Output::Numbers(
                    register,
                    data_type.width().min(register.class.bytes()).max(register.bounds.width()),
                ),
            });
            outputs.extend((!value.valid.is(Register::ONE)).then_some(Output::Bits(value.valid)));
        }
        let chunk = |Chunk { rows, columns }| {
            let mut stored = columns.into_iter();
            let column = |value: &Value| {
                let mut column = stored.next()?;
                column.data_type = value.data_type.clone();
                column.statistics.distinct = column.statistics.distinct.min(value.distinct);
                if let Some(Some(Encoding::Bits(bits))) =
                    (!value.valid.is(Register::ONE)).then(|| stored.next().map(|it| it.encoding))
                {
                    (column.validity, column.statistics.nulls) = (Some::<Bits>(bits), rows as u64);
                }
                Some(column)
            };
            Chunk { rows, columns: self.columns.iter().filter_map(column).collect() }
        };
        let chunks = collect(context, &self, &outputs, fault)?.into_iter().map(chunk).collect();
        let fields = self.fields.iter().zip(&self.columns);
        let fields = fields.map(|(field, value)| Field { dictionary: value.dictionary.clone(), ..field.clone() });
        Ok(Table::of_chunks(fields.collect(), chunks))
    }

    /// The same rows, from a table that holds them.
    pub(crate) fn rescanned(self, context: &Context) -> Result<Self> {
        Ok(Self {
            is_derived: self.is_derived,
            keeps_order: self.keeps_order,
            ..Self::scan(self.materialize(context)?)
        })
    }

    fn is_passed_on(&self, register: Register) -> bool {
        matches!(self.program.operation(register), Operation::Load(_)) && !self.program.has_filter()
    }

    /// Gives some plain columns a dictionary each, which takes a pipeline of its own and work on the host.
    pub(crate) fn with_dictionaries(self, context: &Context, wanted: &[(usize, Codes)]) -> Result<Self> {
        if wanted.is_empty() {
            return Ok(self);
        }
        let (is_derived, mut table) = (self.is_derived, self.materialize(context)?);
        context.needs_rows()?;
        for &(column, codes) in wanted {
            table = context
                .job
                .runtime()
                .activity("host", context.phase, table.rows(), || table.with_dictionary(column, codes))?;
        }
        Ok(Self { is_derived, ..Self::scan(table) })
    }
}
