//! Conversions between types, which round as Arrow's do.

use crosslane_runtime::Result;

use super::time::is_utc;
use super::{Binder, Value};
use crate::expression::{Class, Primitive, Register};
use crate::table::{Bounds, MOST_DIGITS, Type};

/// The type in which two values are compared, or chosen between.
fn common(a: &Type, b: &Type) -> Option<Type> {
    let is_number = |data_type: &Type| data_type.is_float() || data_type.digits().is_some();
    Some(match (a, b) {
        (Type::Carried(_), _) | (_, Type::Carried(_)) => return None,
        (Type::Null, other) | (other, Type::Null) => other.clone(),
        _ if a == b => a.clone(),
        _ if a.is_text_or_bytes() && b.is_text_or_bytes() => Type::Bytes,
        _ if is_number(a) && is_number(b) && (a.is_float() || b.is_float()) => Type::Float64,
        (Type::Date, moment @ Type::Timestamp(..)) | (moment @ Type::Timestamp(..), Type::Date) => moment.clone(),
        (Type::Timestamp(unit, zone), Type::Timestamp(other, _)) => Type::Timestamp(*unit.max(other), zone.clone()),
        (Type::Time(unit), Type::Time(other)) => Type::Time(*unit.max(other)),
        (Type::Duration(unit), Type::Duration(other)) => Type::Duration(*unit.max(other)),
        _ => {
            let ((a_digits, a_scale), (b_digits, b_scale)) = a.digits().zip(b.digits())?;
            let integers = [a.clone(), b.clone(), Type::Int16, Type::Int32, Type::Int64].into_iter();
            let mut integers = integers.filter(|_| a.is_integer() && b.is_integer());
            let (scale, both) = (a_scale.max(b_scale), a.bounds().union(b.bounds()));
            let decimal = Type::decimal((a_digits - a_scale).max(b_digits - b_scale) + scale, scale);
            integers.find(|integer| integer.bounds().contains(both)).unwrap_or(decimal)
        }
    })
}

impl Binder<'_> {
    /// The values in one type, and without dictionaries.
    pub(super) fn in_common(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        let to = values.iter().try_fold(Type::Null, |so_far, value| common(&so_far, &value.data_type));
        let to = to.ok_or_else(|| self.mistyped(values))?;
        values.iter().map(|value| Ok(self.cast(value, &to)?.decoded(self.program))).collect()
    }

    pub(super) fn try_cast(&mut self, value: &Value, to: &Type) -> Result<Value> {
        let cast = self.cast(&Value { fault: Register::ZERO, ..value.clone() }, to)?;
        let fits = self.program.equal(cast.fault, Register::ZERO);
        Ok(Value { valid: self.program.and(cast.valid, fits), fault: value.fault, ..cast })
    }

    pub(crate) fn cast(&mut self, value: &Value, to: &Type) -> Result<Value> {
        use Type::*;
        if value.data_type == *to {
            return Ok(value.clone());
        }
        let value = value.decoded(self.program);
        let (from, relabelled) = (&value.data_type, value.with(to.clone(), value.data));
        let is_count = |data_type: &Type| matches!(data_type, Date | Time(_) | Timestamp(..) | Duration(_));
        let is_exact = |data_type: &Type| data_type.digits().is_some() || *data_type == Boolean;
        let scale = |data_type: &Type| data_type.digits().map_or(0, |(_, scale)| scale);
        let cast = match (from, to) {
            (_, Carried(_) | Null) => None,
            (Null, _) => return Ok(Value { fault: value.fault, ..Value::null(self.program, to) }),
            (Text, Bytes) => return Ok(relabelled),
            (_, Boolean) if from.is_integer() => Some(value.with(Boolean, self.program.is_not_zero(value.data))),
            (Float32 | Float64, Boolean) => {
                let bits = self.program.with_one_zero(value.data, from);
                Some(value.with(Boolean, self.program.is_not_zero(bits)))
            }
            (Float32 | Float64, Float32 | Float64) => {
                let float = self.float(&value);
                Some(self.of_float(relabelled, float))
            }
            (_, Float32 | Float64) if is_exact(from) => Some(self.exact_to_float(relabelled, from)),
            (Float32 | Float64, _) if to.digits().is_some() => Some(self.float_to_exact(&value, to)),
            (_, Decimal { .. }) if is_exact(from) => Some(self.rescale(relabelled, scale(to) - scale(from), true)?),
            _ if is_exact(from) && to.is_integer() => Some(self.rescale(relabelled, -scale(from), false)?),
            // Arrow takes a count as it is only for an integer of its own width.
            (Int32 | Int64, count) | (count, Int32 | Int64) if is_count(count) && from.width() == to.width() => {
                (!matches!(to, Timestamp(_, zone) if !is_utc(zone))).then_some(relabelled)
            }
            (Date, Timestamp(unit, zone)) if is_utc(zone) => {
                Some(value.with(to.clone(), self.program.times(value.data, unit.per_day())))
            }
            (Timestamp(unit, zone), Date) if is_utc(zone) => {
                Some(value.with(Date, self.program.divide_down(value.data, unit.per_day()).0))
            }
            // A time in no zone would have to be read as one in the new zone.
            (Timestamp(_, None), Timestamp(_, zone)) if !is_utc(zone) => None,
            (Timestamp(own, _), Timestamp(unit, _)) | (Time(own), Time(unit)) | (Duration(own), Duration(unit)) => {
                Some(self.rescale(relabelled, 3 * (*unit as i32 - *own as i32), false)?)
            }
            _ => None,
        };
        let cast =
            cast.ok_or_else(|| self.invalid(format!("needs a cast from {from} to {to}, which has no kernel")))?;
        Ok(self.fitted(cast))
    }

    /// Multiplies a number by a power of ten. One below 1 rounds to the nearest, or else toward zero.
    pub(crate) fn rescale(&mut self, value: Value, places: i32, is_nearest: bool) -> Result<Value> {
        if places.unsigned_abs() > MOST_DIGITS.into() {
            return Err(self.invalid(format!("moves the point by more than {MOST_DIGITS} places")));
        }
        let power = 10i128.pow(places.unsigned_abs());
        let constant = self.program.constant(power);
        Ok(match places {
            0.. => {
                let product = self.program.checked_multiply(value.data, constant);
                self.exact(value, product)
            }
            _ if is_nearest => Value { data: self.program.divide_to_nearest(value.data, power), ..value },
            _ => Value { data: self.program.divide(value.data, constant), ..value },
        })
    }

    /// The value has its new type already.
    fn exact_to_float(&mut self, value: Value, from: &Type) -> Value {
        let wide = self.program.in_class(value.data, Class::Wide);
        let whole = match Bounds::I64.contains(value.data.bounds) {
            true => self.program.on_floats(Primitive::ToFloat, &[value.data]),
            false => self.program.on_floats(Primitive::WideToFloat, &[wide]),
        };
        match from {
            &Type::Decimal { scale, .. } => {
                let power = self.program.float(10f64.powi(scale.into()));
                let float = self.program.on_floats(Primitive::DivideFloat, &[whole, power]);
                self.of_float(value, float)
            }
            // Rounding to 53 bits first could make a tie of what is none.
            _ if value.data_type == Type::Float32 && value.data.bounds.magnitude() > 1 << f64::MANTISSA_DIGITS => {
                Value { data: self.program.apply(Primitive::WideToSingle, &[wide], Type::Float32.bounds()), ..value }
            }
            _ => self.of_float(value, whole),
        }
    }

    /// A decimal is the nearest one, and an integer drops the fraction.
    fn float_to_exact(&mut self, value: &Value, to: &Type) -> Value {
        let mut float = self.float(value);
        if let &Type::Decimal { scale, .. } = to {
            let power = self.program.float(10f64.powi(scale.into()));
            let scaled = self.program.on_floats(Primitive::MultiplyFloat, &[power, float]);
            float = self.program.on_floats(Primitive::Round, &[scaled]);
        }
        let (primitive, bounds, limit) = match to.bounds().magnitude() < 1 << 63 {
            true => (Primitive::FloatToInteger, Bounds::I64, 2f64.powi(63)),
            false => (Primitive::FloatToWide, Bounds::I128, 2f64.powi(127)),
        };
        let (size, limit) = (self.program.low_bits(float, 63), self.program.float(limit));
        let fits = self.program.test(Primitive::LessFloat, &[size, limit]);
        let (whole, overflows) = (self.program.apply(primitive, &[float], bounds), self.program.not(fits));
        self.overflows_if(value.with(to.clone(), whole), overflows)
    }
}
