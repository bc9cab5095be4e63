//! Turns an expression into instructions.
//!
//! A value is three registers: its data, whether it is valid, and its fault. An error thus travels with its row, as a
//! null does. It is raised only if that row reaches the end of the pipeline, and its value is used there.

mod arithmetic;
mod cast;
mod floats;
mod logic;
mod text;
mod time;

use std::fmt::Display;
use std::sync::Arc;

use crosslane_runtime::{Error, Result, require};

use super::integers::Checked;
use super::program::Fault;
use super::{Call, Class, Expression, Function, Kind, MOST_DEPTH, MOST_NODES, Operation, Primitive, Program, Register};
use crate::table::{self, Bounds, Dictionary, Encoding, Field, Table, Type};

/// A column of a pipeline, as the registers that hold it.
#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub(crate) data_type: Type,
    /// With one, the data is its codes.
    pub(crate) dictionary: Option<Arc<Dictionary>>,
    pub(crate) data: Register,
    pub(crate) valid: Register,
    pub(crate) fault: Register,
    /// An estimate of the most distinct values that it has.
    pub(crate) distinct: u64,
}

pub(crate) struct Binder<'a> {
    pub(crate) program: &'a mut Program,
    fields: &'a [Field],
    columns: &'a [Value],
    /// The rows in which the value at hand can matter. A caller's function is called for no others.
    guard: Register,
    /// What a fault is blamed on.
    subject: Arc<dyn Display + Send + Sync>,
}

impl Value {
    /// One that is never null and never in error.
    pub(crate) fn new(data_type: Type, data: Register) -> Self {
        Self { data_type, dictionary: None, data, valid: Register::ONE, fault: Register::ZERO, distinct: u64::MAX }
    }

    pub(crate) fn null(program: &mut Program, data_type: &Type) -> Self {
        let blank = if data_type.is_text_or_bytes() { program.text(&[]) } else { Register::ZERO };
        Self { valid: Register::ZERO, distinct: 1, ..Self::new(data_type.clone(), blank) }
    }

    /// The columns of the table that a program reads.
    pub(crate) fn of_table(program: &mut Program, table: &Table) -> Vec<Self> {
        let value = |(column, Field { data_type, dictionary, .. }): (usize, &Field)| {
            let statistics = table.statistics(column);
            let is_text = data_type.is_text_or_bytes() && dictionary.is_none();
            let class = if is_text { Class::Text } else { Class::of(statistics.bounds) };
            let data = program.push(Operation::Load(column), &[], class, statistics.bounds);
            let valid = match statistics.nulls {
                0 => Register::ONE,
                _ => program.push(Operation::Validity(column), &[], Class::Narrow, Type::Boolean.bounds()),
            };
            Self {
                dictionary: dictionary.clone(),
                valid,
                distinct: statistics.distinct,
                ..Self::new(data_type.clone(), data)
            }
        };
        table.fields.iter().enumerate().map(value).collect()
    }

    /// Another value that is null and in error wherever this one is.
    pub(crate) fn with(&self, data_type: Type, data: Register) -> Self {
        Self { data_type, dictionary: None, data, ..*self }
    }

    /// The same value without a dictionary.
    pub(crate) fn decoded(&self, program: &mut Program) -> Self {
        let Some(Dictionary { values, .. }) = self.dictionary.as_deref() else { return self.clone() };
        let mut arguments = Vec::from_iter(values.encoding.parts().map(|part| program.memory(part.clone())));
        arguments.push(self.data);
        let bounds = values.statistics.bounds;
        let data = match values.encoding {
            Encoding::Text { offset_width: 4, .. } => program.apply(Primitive::LookUpText, &arguments, bounds),
            Encoding::Text { .. } => program.apply(Primitive::LookUpLargeText, &arguments, bounds),
            Encoding::Records { width, .. } => {
                let [offset, width] = [program.times(self.data, width as i128), program.constant(width as i128)];
                program.apply(Primitive::Slice, &[arguments[0], offset, width], bounds)
            }
            _ => {
                let number = program.apply(Primitive::LookUpWide, &arguments, bounds);
                program.assume(number, bounds)
            }
        };
        self.with(self.data_type.clone(), data)
    }

    /// Its data, with zero or no bytes in place of a null's unspecified value.
    pub(crate) fn or_blank(&self, program: &mut Program) -> Register {
        let blank = if self.data.class == Class::Text { program.text(&[]) } else { Register::ZERO };
        program.select(self.valid, self.data, blank)
    }

    /// Whether a truth value is true, and not null.
    pub(crate) fn holds(&self, program: &mut Program) -> Register {
        program.and(self.data, self.valid)
    }
}

impl<'a> Binder<'a> {
    pub(crate) fn new(program: &'a mut Program, fields: &'a [Field], columns: &'a [Value]) -> Self {
        Self { program, fields, columns, guard: Register::ONE, subject: Arc::new("") }
    }

    /// For computing with values that are bound already.
    pub(crate) fn blaming(program: &'a mut Program, subject: Arc<dyn Display + Send + Sync>) -> Self {
        Self { subject, ..Self::new(program, &[], &[]) }
    }

    pub(crate) fn bind(&mut self, expression: &Expression) -> Result<Value> {
        let outer = (self.guard, std::mem::replace(&mut self.subject, expression.0.clone()));
        let (kind, arguments) = (&expression.0.kind, &expression.0.arguments[..]);
        let value = match kind {
            Kind::And | Kind::Or => self.connective(matches!(kind, Kind::And), arguments),
            Kind::Case => self.case(arguments),
            Kind::Coalesce => self.coalesce(arguments),
            _ => {
                let values = arguments.iter().map(|argument| self.bind(argument)).collect::<Result<Vec<_>>>()?;
                self.apply(kind, values)
            }
        };
        (self.guard, self.subject) = outer;
        value
    }

    /// Binds an expression that must be a truth value.
    pub(crate) fn condition(&mut self, expression: &Expression) -> Result<Value> {
        let value = self.bind(expression)?;
        let data_type = &value.data_type;
        require!(matches!(data_type, Type::Boolean | Type::Null), "`{expression}` is {data_type}, and not a condition");
        Ok(value)
    }

    /// It is kept out of `bind`, whose frame is on the stack once for each level of an expression.
    #[inline(never)]
    fn apply(&mut self, kind: &Kind, mut values: Vec<Value>) -> Result<Value> {
        if !matches!(kind, Kind::IsNull | Kind::Cast(_) | Kind::TryCast(_)) {
            values.iter_mut().for_each(|value| *value = value.decoded(self.program));
        }
        match (kind, &values[..]) {
            (Kind::Column { name, position }, _) => {
                let position = position.map_or_else(|| table::find(self.fields, name), Ok)?;
                self.columns.get(position).cloned().ok_or_else(|| self.invalid(format!("is past column {position}")))
            }
            (Kind::Null(data_type) | Kind::Subquery(data_type, _), _) => Ok(Value::null(self.program, data_type)),
            (Kind::Number(data_type, number), _) => {
                let is_number = !data_type.is_text_or_bytes() && !matches!(data_type, Type::Carried(_));
                require!(
                    is_number && data_type.bounds().contains(Bounds::exactly(*number)),
                    "{number} is no {data_type}"
                );
                Ok(Value { distinct: 1, ..Value::new(data_type.clone(), self.program.literal(*number)) })
            }
            (Kind::Bytes(data_type, bytes), _) => {
                Ok(Value { distinct: 1, ..Value::new(data_type.clone(), self.program.text(bytes)) })
            }
            (Kind::Arithmetic(operator), [a, b]) => self.arithmetic(*operator, a, b),
            (Kind::Comparison(comparison), [a, b]) => self.compare(*comparison, a, b),
            (Kind::Not, [truth]) if matches!(truth.data_type, Type::Boolean | Type::Null) => {
                Ok(truth.with(Type::Boolean, self.program.not(truth.data)))
            }
            (Kind::IsNull, [value]) => {
                Ok(Value { valid: Register::ONE, ..value.with(Type::Boolean, self.program.not(value.valid)) })
            }
            (Kind::In, _) => self.is_in(&values),
            (Kind::NullIf, [value, other]) => self.null_if(value, other),
            (Kind::Cast(to), [value]) => self.cast(value, to),
            (Kind::TryCast(to), [value]) => self.try_cast(value, to),
            (Kind::Negate, [number]) => self.negate(number),
            (Kind::Abs, [number]) => self.abs(number),
            (Kind::Round(rounding, places), [number]) => self.round(*rounding, *places, number),
            (Kind::Math(function), _) => self.math(*function, &values),
            (Kind::Text(function), _) => self.text_function(*function, &values),
            (Kind::DatePart(part), [moment]) => self.date_part(*part, moment),
            (Kind::DateTrunc(period), [moment]) => self.date_trunc(*period, moment),
            (Kind::AddInterval(interval), [moment]) => self.add_interval(*interval, moment),
            (Kind::Call(function), _) => self.call(function, values),
            (Kind::TooLarge, _) => Err(Error::Invalid(format!(
                "an expression may be {MOST_DEPTH} levels deep, and have {MOST_NODES} parts"
            ))),
            _ => Err(self.mistyped(&values)),
        }
    }

    fn call(&mut self, function: &Function, mut arguments: Vec<Value>) -> Result<Value> {
        let result = function.result().clone();
        if matches!(result, Type::Carried(_)) {
            return Err(self.invalid(format!("gives {result}, which only a table's own column can be")));
        }
        if let Some(parameters) = &function.parameters {
            if parameters.len() != arguments.len() {
                return Err(self.invalid(format!("needs {} arguments", parameters.len())));
            }
            arguments =
                arguments.iter().zip(parameters).map(|(value, to)| self.cast(value, to)).collect::<Result<_>>()?;
        }
        let strict = self.strict(result.clone(), Register::ZERO, &arguments);
        let (is_sound, is_strict) = (self.program.equal(strict.fault, Register::ZERO), function.parameters.is_some());
        let is_wanted = self.program.and(self.guard, is_sound);
        let is_called = if is_strict { self.program.and(is_wanted, strict.valid) } else { is_wanted };
        let mut registers = vec![is_called];
        registers.extend(arguments.iter().flat_map(|value| [value.data, value.valid]));
        let arguments =
            arguments.iter().map(|value| (Field::new("argument", value.data_type.clone()), value.data.bounds));
        self.program.calls.push(Call { function: function.clone(), arguments: arguments.collect() });

        let class = if result.is_text_or_bytes() { Class::Text } else { Class::of(result.bounds()) };
        let data = self.program.push(Operation::Call(self.program.calls.len() - 1), &registers, class, result.bounds());
        let valid = self.program.push(Operation::CallValidity, &[data], Class::Narrow, Type::Boolean.bounds());
        Ok(Value { data, valid: if is_strict { strict.valid } else { valid }, distinct: u64::MAX, ..strict })
    }

    /// A value that is null or in error wherever any of its arguments is.
    pub(crate) fn strict(&mut self, data_type: Type, data: Register, arguments: &[Value]) -> Value {
        arguments.iter().fold(Value { distinct: 1, ..Value::new(data_type, data) }, |value, argument| Value {
            valid: self.program.and(value.valid, argument.valid),
            fault: self.program.first_not_zero(value.fault, argument.fault),
            distinct: value.distinct.saturating_mul(argument.distinct),
            ..value
        })
    }

    /// Puts a value in error wherever it is not null and a condition holds.
    pub(crate) fn fail_if(
        &mut self,
        value: Value,
        fails: Register,
        kind: fn(String) -> Error,
        cause: impl Display,
    ) -> Value {
        let fails = self.program.and(fails, value.valid);
        if fails.is(Register::ZERO) {
            return value;
        }
        self.program.faults.push(Fault { subject: self.subject.clone(), cause: cause.to_string(), kind });
        let fault = self.program.constant(self.program.faults.len() as i128);
        let own = self.program.select(fails, fault, Register::ZERO);
        Value { fault: self.program.first_not_zero(value.fault, own), ..value }
    }

    fn overflows_if(&mut self, value: Value, overflows: Register) -> Value {
        let data_type = value.data_type.clone();
        self.fail_if(value, overflows, Error::Overflow, format_args!("overflows {data_type}"))
    }

    /// Gives a value new data, and puts it in error where that wrapped.
    pub(crate) fn exact(&mut self, value: Value, Checked { result, overflows }: Checked) -> Value {
        self.overflows_if(Value { data: result, ..value }, overflows)
    }

    /// Puts a value in error where its type cannot hold it.
    pub(crate) fn fitted(&mut self, value: Value) -> Value {
        let limits = value.data_type.bounds();
        let (overflows, data) = (self.program.is_outside(value.data, limits), self.program.assume(value.data, limits));
        self.overflows_if(Value { data, ..value }, overflows)
    }

    fn invalid(&self, cause: impl Display) -> Error {
        Error::Invalid(format!("`{}` {cause}", self.subject))
    }

    pub(crate) fn mistyped<'v>(&self, arguments: impl IntoIterator<Item = &'v Value>) -> Error {
        let types = Vec::from_iter(arguments.into_iter().take(8).map(|value| value.data_type.to_string()));
        self.invalid(format!("is not defined for ({})", types.join(", ")))
    }
}
