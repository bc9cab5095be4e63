//! Floats. A register holds their bits. Those of 32 bits are computed in 64 and rounded back, which for the basic
//! operations gives the very same result.

use crosslane_runtime::{Error, Result};

use super::{Binder, Value};
use crate::expression::{Arithmetic, Math, Primitive, Program, Register};
use crate::table::Type;

impl Program {
    pub(crate) fn sign_bit(&mut self, float: &Type) -> Register {
        self.constant(1 << (8 * float.width() - 1))
    }

    /// The same bits, but for -0, which becomes 0.
    pub(crate) fn with_one_zero(&mut self, bits: Register, float: &Type) -> Register {
        let negative_zero = self.sign_bit(float);
        let is_negative_zero = self.equal(bits, negative_zero);
        self.select(is_negative_zero, Register::ZERO, bits)
    }

    pub(crate) fn is_nan(&mut self, bits: Register, float: &Type) -> Register {
        let infinity = self.constant(if *float == Type::Float32 { 0xff << 23 } else { 0x7ff << 52 });
        let size = self.low_bits(bits, 8 * float.width() as u32 - 1);
        self.less(infinity, size)
    }

    /// The same bits, but for a NaN, which becomes the usual one.
    pub(crate) fn with_one_nan(&mut self, bits: Register, float: &Type) -> Register {
        let (is_nan, nan) = (self.is_nan(bits, float), if *float == Type::Float32 { 0x1ff << 22 } else { 0xfff << 51 });
        let nan = self.constant(nan);
        self.select(is_nan, nan, bits)
    }

    /// An unsigned number with the float's place in the total order of IEEE 754.
    pub(crate) fn float_rank(&mut self, bits: Register, float: &Type) -> Register {
        let sign = self.sign_bit(float);
        let is_positive = self.less(bits, sign);
        self.flip(bits, is_positive, float)
    }

    pub(crate) fn float_of_rank(&mut self, rank: Register, float: &Type) -> Register {
        let sign = self.sign_bit(float);
        let is_negative = self.less(rank, sign);
        let is_positive = self.not(is_negative);
        self.flip(rank, is_positive, float)
    }

    fn flip(&mut self, bits: Register, is_positive: Register, float: &Type) -> Register {
        let (sign, all) = (self.sign_bit(float), self.constant(float.bounds().max));
        let flipped = self.select(is_positive, sign, all);
        self.xor(bits, flipped)
    }
}

impl Binder<'_> {
    /// A float of either type, in 64 bits.
    pub(super) fn float(&mut self, value: &Value) -> Register {
        if value.data_type == Type::Float32 {
            self.program.on_floats(Primitive::FromSingle, &[value.data])
        } else {
            value.data
        }
    }

    /// Gives a value of either type new data, from a float of 64 bits.
    pub(super) fn of_float(&mut self, value: Value, float: Register) -> Value {
        match value.data_type {
            Type::Float32 => {
                Value { data: self.program.apply(Primitive::ToSingle, &[float], Type::Float32.bounds()), ..value }
            }
            _ => Value { data: float, ..value },
        }
    }

    pub(super) fn float_arithmetic(&mut self, operator: Arithmetic, operands: &[Value]) -> Value {
        let primitive = match operator {
            Arithmetic::Add => Primitive::AddFloat,
            Arithmetic::Subtract => Primitive::SubtractFloat,
            Arithmetic::Multiply => Primitive::MultiplyFloat,
            Arithmetic::Divide => Primitive::DivideFloat,
            Arithmetic::Remainder => Primitive::RemainderFloat,
        };
        let floats = Vec::from_iter(operands.iter().map(|operand| self.float(operand)));
        let result = self.program.on_floats(primitive, &floats);
        let value = self.strict(operands[0].data_type.clone(), result, operands);
        self.of_float(value, result)
    }

    pub(super) fn math(&mut self, function: Math, arguments: &[Value]) -> Result<Value> {
        if arguments.len() != if matches!(function, Math::Power | Math::Atan2) { 2 } else { 1 } {
            return Err(self.mistyped(arguments));
        }
        let is_single = arguments.iter().all(|argument| argument.data_type == Type::Float32);
        let float = if is_single && function != Math::Power { Type::Float32 } else { Type::Float64 };
        let arguments = arguments.iter().map(|argument| self.cast(argument, &float)).collect::<Result<Vec<_>>>()?;
        let mut floats = Vec::from_iter(arguments.iter().map(|argument| self.float(argument)));
        let mut value = self.strict(float.clone(), arguments[0].data, &arguments);
        let (size, last) = (self.program.low_bits(floats[0], 63), floats[floats.len() - 1]);
        let (is_zero, is_negative) = (
            self.program.equal(size, Register::ZERO),
            self.program.test(Primitive::LessFloat, &[last, Register::ZERO]),
        );
        let primitive = match function {
            Math::IsNan => return Ok(value.with(Type::Boolean, self.program.is_nan(value.data, &float))),
            Math::Signum => {
                let [down, up] = [-1.0, 1.0].map(|sign| self.program.float(sign));
                let (sign, is_nan) =
                    (self.program.select(is_negative, down, up), self.program.is_nan(value.data, &float));
                let sign = self.program.select(is_zero, Register::ZERO, sign);
                let nan = self.program.float(f64::NAN);
                let sign = self.program.select(is_nan, nan, sign);
                return Ok(self.of_float(value, sign));
            }
            Math::Degrees | Math::Radians => {
                floats.push(self.program.float(match (function == Math::Degrees, is_single) {
                    (true, true) => 1f32.to_degrees().into(),
                    (true, false) => 1f64.to_degrees(),
                    (false, true) => 1f32.to_radians().into(),
                    (false, false) => 1f64.to_radians(),
                }));
                Primitive::MultiplyFloat
            }
            Math::Sqrt => {
                value = self.fail_if(value, is_negative, Error::Evaluation, "takes the root of a negative number");
                Primitive::Sqrt
            }
            Math::Power => {
                let is_undefined = self.program.and(is_zero, is_negative);
                value = self.fail_if(value, is_undefined, Error::Evaluation, "raises zero to a negative power");
                Primitive::Pow
            }
            Math::Cbrt => Primitive::Cbrt,
            Math::Exp => Primitive::Exp,
            Math::Ln => Primitive::Log,
            Math::Log2 => Primitive::Log2,
            Math::Log10 => Primitive::Log10,
            Math::Sin => Primitive::Sin,
            Math::Cos => Primitive::Cos,
            Math::Tan => Primitive::Tan,
            Math::Asin => Primitive::Asin,
            Math::Acos => Primitive::Acos,
            Math::Atan => Primitive::Atan,
            Math::Sinh => Primitive::Sinh,
            Math::Cosh => Primitive::Cosh,
            Math::Tanh => Primitive::Tanh,
            Math::Atan2 => Primitive::Atan2,
        };
        let result = self.program.on_floats(primitive, &floats);
        Ok(self.of_float(value, result))
    }
}
