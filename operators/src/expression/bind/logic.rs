//! Comparisons, three-valued logic, and the choices between values.

use crosslane_runtime::Result;

use super::{Binder, Value};
use crate::expression::{Class, Comparison, Expression, Primitive, Register};
use crate::table::{self, Bounds, Type};

/// A longer list of literals is searched, where a shorter one is compared with entry by entry.
const MOST_COMPARED: usize = 6;

impl Binder<'_> {
    /// An `AND` is false, and an `OR` true, wherever one argument decides so, whatever nulls and errors the others have.
    pub(super) fn connective(&mut self, is_and: bool, arguments: &[Expression]) -> Result<Value> {
        let (mut is_decided, mut values) = (Register::ZERO, Vec::new());
        let (plain, calling): (Vec<_>, Vec<_>) = arguments.iter().partition(|argument| !argument.has_call());
        for argument in plain.into_iter().chain(calling) {
            let value = self.condition(argument)?;
            let deciding = if is_and { self.program.not(value.data) } else { value.data };
            let (holds, is_sound) =
                (self.program.and(deciding, value.valid), self.program.equal(value.fault, Register::ZERO));
            let decides = self.program.and(holds, is_sound);
            is_decided = self.program.or(is_decided, decides);
            self.exclude(decides);
            values.push(value);
        }
        let data = if is_and { self.program.not(is_decided) } else { is_decided };
        let undecided = self.strict(Type::Boolean, data, &values);
        Ok(Value {
            valid: self.program.or(is_decided, undecided.valid),
            fault: self.program.select(is_decided, Register::ZERO, undecided.fault),
            ..undecided
        })
    }

    /// Says that later arguments do not matter in these rows.
    fn exclude(&mut self, rows: Register) {
        let others = self.program.not(rows);
        self.guard = self.program.and(self.guard, others);
    }

    pub(super) fn case(&mut self, arguments: &[Expression]) -> Result<Value> {
        let (mut conditions, mut values) = (Vec::new(), Vec::new());
        for branch in arguments.chunks(2) {
            let [condition, value] = branch else {
                values.push(self.bind(&branch[0])?);
                break;
            };
            let (condition, remaining) = (self.condition(condition)?, self.guard);
            let is_taken = condition.holds(self.program);
            self.guard = self.program.and(remaining, is_taken);
            values.push(self.bind(value)?);
            self.guard = remaining;
            self.exclude(is_taken);
            conditions.push((is_taken, condition.fault));
        }
        self.choose(&conditions, &values)
    }

    pub(super) fn coalesce(&mut self, arguments: &[Expression]) -> Result<Value> {
        let (mut conditions, mut values) = (Vec::new(), Vec::new());
        for argument in arguments {
            let value = self.bind(argument)?;
            self.exclude(value.valid);
            conditions.push((value.valid, value.fault));
            values.push(value);
        }
        conditions.pop();
        self.choose(&conditions, &values)
    }

    /// The value of the first condition that holds, or else the last value. Each condition comes with its fault.
    fn choose(&mut self, conditions: &[(Register, Register)], values: &[Value]) -> Result<Value> {
        let mut values = self.in_common(values)?;
        let otherwise = values.pop().ok_or_else(|| self.mistyped([]))?;
        Ok(conditions.iter().zip(values).rev().fold(otherwise, |otherwise, (&(is_taken, fault), value)| {
            let chosen_fault = self.program.select(is_taken, value.fault, otherwise.fault);
            Value {
                data: match [&value, &otherwise] {
                    [null, other] | [other, null] if null.valid.is(Register::ZERO) => other.data,
                    _ => self.program.select(is_taken, value.data, otherwise.data),
                },
                valid: self.program.select(is_taken, value.valid, otherwise.valid),
                fault: self.program.first_not_zero(fault, chosen_fault),
                distinct: value.distinct.saturating_add(otherwise.distinct),
                ..value
            }
        }))
    }

    pub(super) fn null_if(&mut self, value: &Value, other: &Value) -> Result<Value> {
        let equal = self.compare(Comparison::Equal, value, other)?;
        let is_equal = equal.holds(self.program);
        let differs = self.program.not(is_equal);
        Ok(Value { valid: self.program.and(value.valid, differs), fault: equal.fault, ..value.clone() })
    }

    /// Values of one type, with data that compares as SQL compares them.
    fn comparable(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        let mut values = self.in_common(values)?;
        for value in values.iter_mut().filter(|value| value.data_type.is_float()) {
            let bits = self.program.with_one_zero(value.data, &value.data_type);
            value.data = self.program.float_rank(bits, &value.data_type);
        }
        Ok(values)
    }

    pub(super) fn compare(&mut self, comparison: Comparison, a: &Value, b: &Value) -> Result<Value> {
        use Comparison::*;
        let both = self.comparable(&[a.clone(), b.clone()])?;
        let (a, b) = (&both[0], &both[1]);
        let test = match comparison {
            Equal | NotEqual | Distinct => self.program.equal(a.data, b.data),
            Less | GreaterOrEqual => self.program.less(a.data, b.data),
            Greater | LessOrEqual => self.program.less(b.data, a.data),
        };
        let holds = if matches!(comparison, Equal | Less | Greater) { test } else { self.program.not(test) };
        let result = self.strict(Type::Boolean, holds, &both);
        if comparison != Distinct {
            return Ok(result);
        }
        let is_one_null = self.program.xor(a.valid, b.valid);
        Ok(Value { data: self.program.select(result.valid, holds, is_one_null), valid: Register::ONE, ..result })
    }

    /// The first value is looked for among the others. If it is not found, a null among them makes the result null.
    pub(super) fn is_in(&mut self, values: &[Value]) -> Result<Value> {
        let values = self.comparable(values)?;
        let (wanted, list) = (&values[0], &values[1..]);
        let is_fixed = |value: &&Value| {
            let is_uniform = self.program.number_in(value.data).is_some() || self.program.text_in(value.data).is_some();
            is_uniform && value.valid.is(Register::ONE) && list.len() > MOST_COMPARED
        };
        let (fixed, others): (Vec<_>, Vec<_>) = list.iter().partition(is_fixed);
        let mut is_found = if fixed.is_empty() { Register::ZERO } else { self.search(wanted.data, &fixed) };
        for other in others {
            let is_equal = self.program.equal(wanted.data, other.data);
            let matches = self.program.and(is_equal, other.valid);
            is_found = self.program.or(is_found, matches);
        }
        let strict = self.strict(Type::Boolean, is_found, &values);
        let is_known = self.program.and(is_found, wanted.valid);
        Ok(Value { valid: self.program.or(is_known, strict.valid), ..strict })
    }

    fn search(&mut self, wanted: Register, list: &[&Value]) -> Register {
        let program = &mut *self.program;
        let numbers = list.iter().filter_map(|value| program.number_in(value.data));
        let numbers = numbers.filter(|&number| wanted.bounds.contains(Bounds::exactly(number)));
        let (primitive, memories) = match wanted.class {
            Class::Narrow => (Primitive::Search, vec![sorted(numbers.map(|number| number as i64)).into()]),
            Class::Wide => (Primitive::SearchWide, vec![sorted(numbers).into()]),
            Class::Text => {
                let entries =
                    table::text(sorted(list.iter().filter_map(|value| program.text_in(value.data))).into_iter());
                (Primitive::SearchText, entries.parts().cloned().collect())
            }
        };
        let mut arguments = Vec::from_iter(memories.into_iter().map(|memory| program.memory(memory)));
        arguments.push(wanted);
        program.test(primitive, &arguments)
    }
}

fn sorted<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values
}
