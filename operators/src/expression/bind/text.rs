//! Functions of text. None makes new bytes: a result is always a part of a column or of a literal.

use crosslane_runtime::{Error, Result};

use super::{Binder, Value};
use crate::expression::{Primitive, Register, TextFunction};
use crate::table::{Bounds, Type};

impl Binder<'_> {
    pub(super) fn text_function(&mut self, function: TextFunction, arguments: &[Value]) -> Result<Value> {
        use TextFunction::*;
        let counts_bytes = function == OctetLength && arguments[0].data_type == Type::Bytes;
        let parameter = |index| match index {
            0 if counts_bytes => Type::Bytes,
            1.. if function == Substring => Type::Int64,
            _ => Type::Text,
        };
        let cast = arguments.iter().enumerate().map(|(index, argument)| self.cast(argument, &parameter(index)));
        let arguments = cast.collect::<Result<Vec<_>>>().map_err(|_| self.mistyped(arguments))?;
        let (text, last) = (arguments[0].data, arguments[arguments.len() - 1].data);
        let holds = match function {
            Substring => return Ok(self.substring(&arguments)),
            Length | OctetLength => {
                let count = if function == Length { Primitive::CountCharacters } else { Primitive::CountBytes };
                let count = self.program.apply(count, &[text], Bounds::new(0, text.bounds.max));
                return Ok(self.fitted(arguments[0].with(Type::Int32, count)));
            }
            StartsWith => self.program.test(Primitive::StartsWith, &[text, last]),
            EndsWith => self.program.test(Primitive::EndsWith, &[text, last]),
            Contains => self.program.test(Primitive::Contains, &[text, last]),
            Like => {
                let simpler = self.program.text_in(last).and_then(without_wildcards);
                let (primitive, pattern) =
                    simpler.map_or((Primitive::Like, last), |(test, part)| (test, self.program.text(&part)));
                self.program.test(primitive, &[text, pattern])
            }
        };
        Ok(self.strict(Type::Boolean, holds, &arguments))
    }

    /// The count runs from the start even where that lies before the text.
    fn substring(&mut self, arguments: &[Value]) -> Value {
        let (text, count) = (arguments[0].data, arguments.get(2).map(|count| count.data));
        let (first, far) = (self.program.plus(arguments[1].data, -1), self.program.constant(i64::MAX.into()));
        let end = count.map_or(far, |count| self.program.add(first, count));
        let end = self.program.min(end, far);
        let mut value = self.strict(Type::Text, text, arguments);
        let overflows = self.program.is_outside(first, Bounds::I64);
        value = self.fail_if(value, overflows, Error::Overflow, "has a start that overflows");
        let is_negative =
            count.map_or(Register::ZERO, |count| self.program.is_outside(count, Bounds::new(0, i128::MAX)));
        value = self.fail_if(value, is_negative, Error::Evaluation, "has a negative count");

        const MOST_BYTES_PER_CHARACTER: i128 = 4;
        let longest = count
            .map_or(text.bounds.max, |count| (count.bounds.max * MOST_BYTES_PER_CHARACTER).clamp(0, text.bounds.max));
        let [first, end] = [first, end].map(|position| self.program.assume(position, Bounds::I64));
        Value { data: self.program.apply(Primitive::Characters, &[text, first, end], Bounds::new(0, longest)), ..value }
    }
}

/// A quicker test for a pattern whose only wildcards are a `%` at either end, with the text between those.
fn without_wildcards(pattern: &[u8]) -> Option<(Primitive, Vec<u8>)> {
    let rest = pattern.strip_prefix(b"%");
    let middle = rest.unwrap_or(pattern).strip_suffix(b"%");
    let part = middle.or(rest).unwrap_or(pattern);
    let test = match (rest.is_some(), middle.is_some()) {
        (true, true) => Primitive::Contains,
        (true, false) => Primitive::EndsWith,
        (false, true) => Primitive::StartsWith,
        (false, false) => Primitive::EqualText,
    };
    (!part.iter().any(|byte| b"%_\\".contains(byte))).then(|| (test, part.to_vec()))
}
