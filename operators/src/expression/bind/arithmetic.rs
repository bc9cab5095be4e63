//! Arithmetic and rounding. On integers and decimals it is exact or an error, and has Arrow's result types.

use crosslane_runtime::{Error, Result};

use super::{Binder, Value};
use crate::expression::{Arithmetic, Primitive, Register, Rounding};
use crate::table::{Bounds, MOST_DIGITS, Type};

impl Binder<'_> {
    pub(super) fn arithmetic(&mut self, operator: Arithmetic, a: &Value, b: &Value) -> Result<Value> {
        use Arithmetic::*;
        let is_decimal = |value: &Value| matches!(value.data_type, Type::Decimal { .. });
        if let Some(digits) = a.data_type.digits().zip(b.data_type.digits()).filter(|_| is_decimal(a) || is_decimal(b))
        {
            return self.decimal_arithmetic(operator, [a, b], digits);
        }
        if let (Type::Timestamp(unit, _), Type::Duration(step), Add | Subtract) = (&a.data_type, &b.data_type, operator)
            && unit == step
        {
            return Ok(self.exact_arithmetic(operator, a.data_type.clone(), [a.clone(), b.clone()]));
        }
        let both = self.in_common(&[a.clone(), b.clone()])?;
        let result = match (&both[0].data_type, operator) {
            (Type::Null, _) => return Ok(self.strict(Type::Null, Register::ZERO, &both)),
            (float, _) if float.is_float() => return Ok(self.float_arithmetic(operator, &both)),
            (integer, _) if integer.digits().is_some() => integer.clone(),
            (Type::Date, Subtract) => Type::Int64,
            (Type::Timestamp(unit, _), Subtract) | (Type::Duration(unit), Add | Subtract) => Type::Duration(*unit),
            _ => return Err(self.mistyped([a, b])),
        };
        Ok(self.exact_arithmetic(operator, result, [both[0].clone(), both[1].clone()]))
    }

    fn decimal_arithmetic(
        &mut self,
        operator: Arithmetic,
        [a, b]: [&Value; 2],
        ((a_digits, a_scale), (b_digits, b_scale)): ((i32, i32), (i32, i32)),
    ) -> Result<Value> {
        /// A quotient has so many more places than its dividend.
        const QUOTIENT_PLACES: i32 = 4;
        let (most, scale) = (i32::from(MOST_DIGITS), a_scale.max(b_scale));
        let (a_whole, b_whole, aligned) = (a_digits - a_scale, b_digits - b_scale, [scale - a_scale, scale - b_scale]);
        let (precision, scale, [a_places, b_places]) = match operator {
            Arithmetic::Add | Arithmetic::Subtract => (a_whole.max(b_whole) + scale + 1, scale, aligned),
            Arithmetic::Remainder => (a_whole.min(b_whole) + scale, scale, aligned),
            Arithmetic::Multiply => (a_digits + b_digits + 1, a_scale + b_scale, [0, 0]),
            Arithmetic::Divide => {
                let scale = (a_scale + QUOTIENT_PLACES).min(most);
                let places = scale - a_scale + b_scale;
                (a_digits + places, scale, [places.max(0), (-places).max(0)])
            }
        };
        if scale.abs() > most {
            return Err(self.invalid(format!("would have {scale} places, and a decimal has at most {most}")));
        }
        let result = Type::decimal(precision, scale);
        let operands = [
            self.rescale(a.with(result.clone(), a.data), a_places, false)?,
            self.rescale(b.with(result.clone(), b.data), b_places, false)?,
        ];
        Ok(self.exact_arithmetic(operator, result, operands))
    }

    fn exact_arithmetic(&mut self, operator: Arithmetic, result: Type, operands: [Value; 2]) -> Value {
        let (value, [a, b]) = (self.strict(result, Register::ZERO, &operands), operands.map(|operand| operand.data));
        let checked = match operator {
            Arithmetic::Add => self.program.checked_add(a, b),
            Arithmetic::Subtract => self.program.checked_subtract(a, b),
            Arithmetic::Multiply => self.program.checked_multiply(a, b),
            Arithmetic::Divide | Arithmetic::Remainder => {
                let data = if operator == Arithmetic::Divide {
                    self.program.divide(a, b)
                } else {
                    self.program.remainder(a, b)
                };
                let may_be_zero = b.bounds.contains(Bounds::exactly(0));
                let is_zero = if may_be_zero { self.program.equal(b, Register::ZERO) } else { Register::ZERO };
                let value = self.fail_if(Value { data, ..value }, is_zero, Error::Evaluation, "divides by zero");
                return self.fitted(value);
            }
        };
        let value = self.exact(value, checked);
        self.fitted(value)
    }

    pub(super) fn negate(&mut self, number: &Value) -> Result<Value> {
        match &number.data_type {
            float if float.is_float() => {
                let sign = self.program.sign_bit(float);
                Ok(Value { data: self.program.xor(number.data, sign), ..number.clone() })
            }
            exact if exact.digits().is_some() || matches!(exact, Type::Duration(_)) => {
                let operands = [Value::new(exact.clone(), Register::ZERO), number.clone()];
                Ok(self.exact_arithmetic(Arithmetic::Subtract, exact.clone(), operands))
            }
            _ => Err(self.mistyped([number])),
        }
    }

    pub(super) fn abs(&mut self, number: &Value) -> Result<Value> {
        let data = match &number.data_type {
            float if float.is_float() => self.program.low_bits(number.data, 8 * float.width() as u32 - 1),
            exact if exact.digits().is_some() => {
                let is_negative = self.program.less(number.data, Register::ZERO);
                let negated = self.program.subtract(Register::ZERO, number.data);
                let size = self.program.select(is_negative, negated, number.data);
                self.program.assume(size, Bounds::new(0, i128::MAX))
            }
            _ => return Err(self.mistyped([number])),
        };
        Ok(self.fitted(Value { data, ..number.clone() }))
    }

    /// A decimal loses the places that are rounded away, and an integer keeps its type.
    pub(super) fn round(&mut self, rounding: Rounding, places: i32, number: &Value) -> Result<Value> {
        if number.data_type.is_float() {
            return self.round_float(rounding, places, number);
        }
        let (precision, scale) = number.data_type.digits().ok_or_else(|| self.mistyped([number]))?;
        let (dropped, kept) = (scale.saturating_sub(places), places.clamp(scale.min(0), scale));
        if dropped <= 0 {
            return Ok(number.clone());
        }
        let result = match number.data_type.is_integer() {
            true => number.data_type.clone(),
            false => Type::decimal(precision - scale + kept + 1, kept),
        };
        let steps = number.with(result, number.data);
        let steps = match rounding {
            Rounding::Round | Rounding::Trunc => self.rescale(steps, -dropped, rounding == Rounding::Round)?,
            Rounding::Floor | Rounding::Ceil => {
                let (below, rest) = self.program.divide_down(number.data, 10i128.pow(dropped as u32));
                let has_rest = if rounding == Rounding::Ceil { self.program.is_not_zero(rest) } else { Register::ZERO };
                Value { data: self.program.add(below, has_rest), ..steps }
            }
        };
        let rounded = self.rescale(steps, kept - places, false)?;
        Ok(self.fitted(rounded))
    }

    fn round_float(&mut self, rounding: Rounding, places: i32, number: &Value) -> Result<Value> {
        let power = if number.data_type == Type::Float32 { 10f32.powi(places).into() } else { 10f64.powi(places) };
        if !power.is_normal() {
            return Err(self.invalid(format!("has more places than {} can count", number.data_type)));
        }
        let primitive = match rounding {
            Rounding::Round => Primitive::Round,
            Rounding::Floor => Primitive::Floor,
            Rounding::Ceil => Primitive::Ceil,
            Rounding::Trunc => Primitive::Trunc,
        };
        let power = self.program.float(power);
        let steps = [(Primitive::MultiplyFloat, Some(power)), (primitive, None), (Primitive::DivideFloat, Some(power))];
        Ok(steps.into_iter().filter(|step| places != 0 || step.1.is_none()).fold(
            number.clone(),
            |value, (step, by)| {
                let arguments = Vec::from_iter([self.float(&value)].into_iter().chain(by));
                let result = self.program.on_floats(step, &arguments);
                self.of_float(value, result)
            },
        ))
    }
}
