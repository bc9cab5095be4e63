//! Exact arithmetic on registers. It tracks their bounds, and takes 128 bits only where 64 might not do.

use super::Primitive::{self, *};
use super::{Class, Program, Register};
use crate::table::Bounds;

const TRUTH: Bounds = Bounds::new(0, 1);

/// A result, and whether it passed 128 bits and so wrapped.
#[derive(Clone, Copy)]
pub(crate) struct Checked {
    pub(crate) result: Register,
    pub(crate) overflows: Register,
}

impl Program {
    /// A number in 128 bits, or its low 64.
    pub(crate) fn in_class(&mut self, number: Register, class: Class) -> Register {
        let bounds = if number.bounds.is_narrow() { number.bounds } else { Bounds::I64 };
        match (number.class, class) {
            (Class::Narrow, Class::Wide) => {
                self.apply(if bounds.min < 0 { Widen } else { WidenUnsigned }, &[number], bounds)
            }
            (Class::Wide, Class::Narrow) => self.apply(Truncate, &[number], bounds),
            _ => number,
        }
    }

    /// The same number, which is known to lie within these limits wherever it counts.
    pub(crate) fn assume(&mut self, number: Register, limits: Bounds) -> Register {
        let bounds = number.bounds.clamped(limits);
        match Class::of(bounds) {
            class if class == number.class => Register { bounds, ..number },
            Class::Narrow => self.apply(Truncate, &[number], bounds),
            _ => Register { bounds, ..self.in_class(number, Class::Wide) },
        }
    }

    /// The low 64 bits of a number, without a sign.
    pub(crate) fn low_word(&mut self, number: Register) -> Register {
        let bounds = if Bounds::U64.contains(number.bounds) { number.bounds } else { Bounds::U64 };
        Register { bounds, ..self.in_class(number, Class::Narrow) }
    }

    fn apply_in(
        &mut self,
        class: Class,
        [narrow, wide]: [Primitive; 2],
        operands: [Register; 2],
        bounds: Bounds,
    ) -> Register {
        let operands = operands.map(|operand| self.in_class(operand, class));
        let result = self.apply(if class == Class::Narrow { narrow } else { wide }, &operands, bounds);
        self.assume(result, bounds)
    }

    /// The low 64 bits of a sum or a product follow from those of its operands, so only the result's bounds matter.
    fn checked(
        &mut self,
        [narrow, wide, overflows]: [Primitive; 3],
        exact: fn(i128, i128) -> Option<i128>,
        operands @ [a, b]: [Register; 2],
    ) -> Checked {
        let corners = [a.bounds.min, a.bounds.max].map(|a| [b.bounds.min, b.bounds.max].map(|b| exact(a, b)));
        let bounds = Bounds::around(corners.into_iter().flatten());
        let result_bounds = bounds.unwrap_or(Bounds::I128);
        Checked {
            result: self.apply_in(Class::of(result_bounds), [narrow, wide], operands, result_bounds),
            overflows: bounds
                .map_or_else(|| self.apply_in(Class::Wide, [overflows; 2], operands, TRUTH), |_| Register::ZERO),
        }
    }

    pub(crate) fn checked_add(&mut self, a: Register, b: Register) -> Checked {
        match b.is(Register::ZERO) {
            true => Checked { result: a, overflows: Register::ZERO },
            false => self.checked([Add, AddWide, AddOverflows], i128::checked_add, [a, b]),
        }
    }

    pub(crate) fn checked_subtract(&mut self, a: Register, b: Register) -> Checked {
        match b.is(Register::ZERO) {
            true => Checked { result: a, overflows: Register::ZERO },
            false => self.checked([Subtract, SubtractWide, SubtractOverflows], i128::checked_sub, [a, b]),
        }
    }

    pub(crate) fn checked_multiply(&mut self, a: Register, b: Register) -> Checked {
        match b.is(Register::ONE) {
            true => Checked { result: a, overflows: Register::ZERO },
            false => self.checked([Multiply, MultiplyWide, MultiplyOverflows], i128::checked_mul, [a, b]),
        }
    }

    /// This and the next three are for numbers that are far from 128 bits.
    pub(crate) fn add(&mut self, a: Register, b: Register) -> Register {
        self.checked_add(a, b).result
    }

    pub(crate) fn subtract(&mut self, a: Register, b: Register) -> Register {
        self.checked_subtract(a, b).result
    }

    pub(crate) fn plus(&mut self, number: Register, constant: i128) -> Register {
        let constant = self.constant(constant);
        self.add(number, constant)
    }

    pub(crate) fn times(&mut self, number: Register, constant: i128) -> Register {
        let constant = self.constant(constant);
        self.checked_multiply(number, constant).result
    }

    /// It rounds toward zero, and gives 0 for a divisor of 0.
    pub(crate) fn divide(&mut self, a: Register, b: Register) -> Register {
        if b.is(Register::ONE) {
            return a;
        }
        let corners = [a.bounds.min, a.bounds.max].map(|a| [b.bounds.min, b.bounds.max].map(|b| a.checked_div(b)));
        let largest = i128::try_from(a.bounds.magnitude()).unwrap_or(i128::MAX);
        let bounds = match b.bounds.min > 0 || b.bounds.max < 0 {
            true => Bounds::around(corners.into_iter().flatten()).unwrap_or(Bounds::I128),
            false if a.bounds.min >= 0 && b.bounds.min >= 0 => Bounds::new(0, largest),
            false => Bounds::new(-largest, largest),
        };
        self.apply_in(signed_class([a.bounds, b.bounds, bounds]), [Divide, DivideWide], [a, b], bounds)
    }

    /// It has the sign of `a`.
    pub(crate) fn remainder(&mut self, a: Register, b: Register) -> Register {
        let largest = b.bounds.magnitude().saturating_sub(1) as i128;
        let bounds = a.bounds.union(Bounds::exactly(0)).clamped(Bounds::new(-largest, largest));
        self.apply_in(signed_class([a.bounds, b.bounds]), [Remainder, RemainderWide], [a, b], bounds)
    }

    /// Divides by a positive constant, and rounds down. The remainder is never negative.
    pub(crate) fn divide_down(&mut self, number: Register, divisor: i128) -> (Register, Register) {
        let (Bounds { min, max }, constant) = (number.bounds, self.constant(divisor));
        let (quotient, remainder) = (self.divide(number, constant), self.remainder(number, constant));
        let borrows = if min < 0 { self.less(remainder, Register::ZERO) } else { Register::ZERO };
        let (quotient, borrowed) = (self.subtract(quotient, borrows), self.select(borrows, constant, Register::ZERO));
        let remainder = self.add(remainder, borrowed);
        let quotients = Bounds::new(min.div_euclid(divisor), max.div_euclid(divisor));
        (self.assume(quotient, quotients), self.assume(remainder, Bounds::new(0, divisor - 1)))
    }

    /// Divides by an even positive constant or by 1, and rounds halves away from zero.
    pub(crate) fn divide_to_nearest(&mut self, number: Register, divisor: i128) -> Register {
        let [constant, below_half] = [divisor, (divisor - 1) / 2].map(|constant| self.constant(constant));
        let (quotient, remainder) = (self.divide(number, constant), self.remainder(number, constant));
        let negated = self.subtract(Register::ZERO, remainder);
        let (up, down) = (self.less(below_half, remainder), self.less(below_half, negated));
        let step = self.subtract(up, down);
        self.add(quotient, step)
    }

    /// Divides by a power of two, and rounds down.
    pub(crate) fn shift_right(&mut self, number: Register, bits: u32) -> Register {
        let bounds = Bounds::new(number.bounds.min >> bits, number.bounds.max >> bits);
        let (primitive, bits) = match number.class {
            _ if bits == 0 => return number,
            Class::Wide => (ShiftRightWide, bits),
            _ if number.bounds.min < 0 => (ShiftRight, bits.min(63)),
            _ if bits >= 64 => return Register::ZERO,
            _ => (ShiftRightUnsigned, bits),
        };
        let bits = self.literal(bits.into());
        let result = self.apply(primitive, &[number, bits], bounds);
        self.assume(result, bounds)
    }

    /// The number has no sign, and stays within 64 bits.
    pub(crate) fn shift_left(&mut self, number: Register, bits: u32) -> Register {
        if bits == 0 {
            return number;
        }
        let arguments = [number, self.literal(bits.into())];
        self.apply(ShiftLeft, &arguments, Bounds::new(0, number.bounds.max << bits))
    }

    /// At most 64 of a number's bits, from the lowest on.
    pub(crate) fn low_bits(&mut self, number: Register, bits: u32) -> Register {
        let (word, bounds) = (self.low_word(number), Bounds::of_bits(bits));
        if bounds.contains(word.bounds) {
            return word;
        }
        let arguments = [word, self.literal(bounds.max)];
        self.apply(BitAnd, &arguments, bounds)
    }

    /// This and the next two take truth values, or any numbers of up to 64 bits without a sign.
    pub(crate) fn and(&mut self, a: Register, b: Register) -> Register {
        match [a, b] {
            _ if a.is(Register::ZERO) || b.is(Register::ZERO) => Register::ZERO,
            [one, other] | [other, one] if one.is(Register::ONE) && other.bounds.max <= 1 || one.is(other) => other,
            _ => self.apply(BitAnd, &[a, b], Bounds::new(0, a.bounds.max.min(b.bounds.max))),
        }
    }

    pub(crate) fn or(&mut self, a: Register, b: Register) -> Register {
        match [a, b] {
            [zero, other] | [other, zero] if zero.is(Register::ZERO) || zero.is(other) => other,
            [one, other] | [other, one] if one.is(Register::ONE) && other.bounds.max <= 1 => one,
            _ => self.apply(BitOr, &[a, b], bits_of_either(a, b)),
        }
    }

    pub(crate) fn xor(&mut self, a: Register, b: Register) -> Register {
        if b.is(Register::ZERO) { a } else { self.apply(BitXor, &[a, b], bits_of_either(a, b)) }
    }

    pub(crate) fn not(&mut self, truth: Register) -> Register {
        self.xor(truth, Register::ONE)
    }

    /// A primitive whose result is a truth value.
    pub(crate) fn test(&mut self, primitive: Primitive, arguments: &[Register]) -> Register {
        self.apply(primitive, arguments, TRUTH)
    }

    pub(crate) fn equal(&mut self, a: Register, b: Register) -> Register {
        match a.class {
            Class::Text => self.test(EqualText, &[a, b]),
            _ => self.apply_in(Class::of(a.bounds.union(b.bounds)), [Equal, EqualWide], [a, b], TRUTH),
        }
    }

    pub(crate) fn less(&mut self, a: Register, b: Register) -> Register {
        let both = a.bounds.union(b.bounds);
        let narrow = if Bounds::I64.contains(both) { Less } else { LessUnsigned };
        match a.class {
            Class::Text => self.test(LessText, &[a, b]),
            _ => self.apply_in(Class::of(both), [narrow, LessWide], [a, b], TRUTH),
        }
    }

    pub(crate) fn is_not_zero(&mut self, number: Register) -> Register {
        let is_zero = self.equal(number, Register::ZERO);
        self.not(is_zero)
    }

    /// Whether a number lies outside some limits. It is tested only against those that its bounds pass.
    pub(crate) fn is_outside(&mut self, number: Register, limits: Bounds) -> Register {
        let [min, max] = [limits.min, limits.max].map(|limit| self.constant(limit));
        let is_below = if number.bounds.min < limits.min { self.less(number, min) } else { Register::ZERO };
        let is_above = if number.bounds.max > limits.max { self.less(max, number) } else { Register::ZERO };
        self.or(is_below, is_above)
    }

    pub(crate) fn select(&mut self, condition: Register, a: Register, b: Register) -> Register {
        let bounds = a.bounds.union(b.bounds);
        match a.class {
            _ if condition.is(Register::ONE) || a == b => a,
            _ if condition.is(Register::ZERO) => b,
            Class::Text => self.apply(SelectText, &[condition, a, b], bounds),
            _ => {
                let class = Class::of(bounds);
                let [a, b] = [a, b].map(|operand| self.in_class(operand, class));
                let result =
                    self.apply(if class == Class::Narrow { Select } else { SelectWide }, &[condition, a, b], bounds);
                self.assume(result, bounds)
            }
        }
    }

    pub(crate) fn min(&mut self, a: Register, b: Register) -> Register {
        let is_less = self.less(a, b);
        let least = self.select(is_less, a, b);
        self.assume(least, Bounds::new(i128::MIN, a.bounds.max.min(b.bounds.max)))
    }

    pub(crate) fn first_not_zero(&mut self, a: Register, b: Register) -> Register {
        if b.is(Register::ZERO) || a.is(b) {
            return a;
        }
        let is_zero = self.equal(a, Register::ZERO);
        self.select(is_zero, b, a)
    }

    /// A primitive whose result is a 64-bit float.
    pub(crate) fn on_floats(&mut self, primitive: Primitive, arguments: &[Register]) -> Register {
        self.apply(primitive, arguments, Bounds::U64)
    }
}

fn signed_class<const N: usize>(all: [Bounds; N]) -> Class {
    if all.into_iter().all(|bounds| Bounds::I64.contains(bounds)) { Class::Narrow } else { Class::Wide }
}

fn bits_of_either(a: Register, b: Register) -> Bounds {
    Bounds::of_bits(Bounds::new(0, a.bounds.max.max(b.bounds.max)).span_bits())
}
