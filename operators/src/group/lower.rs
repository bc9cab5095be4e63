//! Turns each aggregate into slots, and the finished slots into its result.

use std::sync::Arc;

use crosslane_runtime::{Error, Result};

use super::{Aggregate, Fold, Function, Slots};
use crate::expression::Primitive::*;
use crate::expression::{Binder, Program, Register, Value};
use crate::table::{Bounds, Field, Type};

pub(super) struct Lowering<'a> {
    pub(super) program: &'a mut Program,
    pub(super) slots: &'a mut Slots,
    /// No group has more.
    pub(super) rows: u64,
    /// With keys, no group is empty.
    pub(super) has_keys: bool,
}

/// Where an aggregate's state is among the slots.
pub(super) struct Accumulator {
    aggregate: Arc<Aggregate>,
    /// Its type is the result's, and it has the dictionary and the bounds of the argument.
    template: Value,
    /// The slot that counts the values, unless the result does not depend on that.
    count: Option<usize>,
    state: State,
    /// What computing its inputs can raise, beside the faults of its arguments.
    pub(super) fault: Register,
}

enum State {
    Count,
    /// A sum in pieces of so many bits, with the highest first. No piece can overflow, and so no order of rows matters.
    Limbs {
        slots: Vec<usize>,
        bits: u32,
        scale: i32,
    },
    Float(usize),
    /// A minimum is the greatest distance below the upper bound, and a maximum that above the lower.
    Distance(usize),
    /// The first two are compensated. Each is the first of its slots.
    Moments {
        sum: usize,
        squares: usize,
        pooled_squares: usize,
        extremes: usize,
    },
}

impl Lowering<'_> {
    pub(super) fn lower(&mut self, aggregate: &Aggregate, arguments: &[Value]) -> Result<Accumulator> {
        let types = Vec::from_iter(arguments.iter().map(|argument| Field::new("", argument.data_type.clone())));
        let (aggregate, result) = (Arc::new(aggregate.clone()), aggregate.data_type(&types)?);
        let (mut value, mut weight, mut fault) = (arguments[0].clone(), arguments[0].valid, Register::ZERO);
        let mut binder = Binder::blaming(self.program, aggregate.clone());
        let state = match aggregate.function {
            Function::Count => State::Count,
            Function::Min | Function::Max => {
                let is_float = value.data_type.is_float();
                value.data = if is_float { self.program.float_rank(value.data, &value.data_type) } else { value.data };
                let distance = self.distance(&value, aggregate.function == Function::Min);
                State::Distance(self.slots.add(&[(Fold::Max, distance)]))
            }
            Function::Variance { .. } => {
                let types = [Type::Float64, Type::Int64, Type::Float64];
                let cast = arguments.iter().zip(&types).map(|(argument, to)| binder.cast(argument, to));
                let arguments = cast.collect::<Result<Vec<_>>>()?;
                let mean = binder.strict(Type::Float64, arguments[0].data, &arguments);
                let (mean, weights) =
                    (refuse_huge(&mut binder, mean), arguments.get(1).map_or(Register::ONE, |it| it.data));
                // The counts of a table's rows add up to no more than 64 bits hold.
                let weights =
                    self.program.assume(weights, Bounds::new(0, i128::from(i64::MAX) / i128::from(self.rows.max(1))));
                (weight, fault) = (self.program.select(mean.valid, weights, Register::ZERO), mean.fault);
                self.moments(&mean, weight, arguments.get(2).map_or(Register::ZERO, |squares| squares.data))
            }
            Function::Sum | Function::Avg if value.data_type.is_float() || value.data_type == Type::Null => {
                let float = binder.cast(&value, &Type::Float64)?.or_blank(self.program);
                State::Float(self.slots.add(&[(Fold::AddFloat, float)]))
            }
            Function::Sum | Function::Avg => {
                let number = value.decoded(self.program);
                self.limbs(&number)
            }
        };
        let is_never_null = self.has_keys && value.valid.is(Register::ONE);
        let needs_count =
            !is_never_null || !matches!(aggregate.function, Function::Sum | Function::Min | Function::Max);
        let count = needs_count.then(|| self.slots.add(&[(Fold::Add, weight)]));
        let dictionary = value.dictionary.clone().filter(|_| aggregate.function.is_extreme());
        Ok(Accumulator { aggregate, template: Value { data_type: result, dictionary, ..value }, count, state, fault })
    }

    /// A null has the distance 0, which never wins.
    fn distance(&mut self, value: &Value, is_from_above: bool) -> Register {
        let Bounds { min, max } = value.data.bounds;
        let [min, max] = [min, max].map(|bound| self.program.literal(bound));
        let distance =
            if is_from_above { self.program.subtract(max, value.data) } else { self.program.subtract(value.data, min) };
        self.program.select(value.valid, distance, Register::ZERO)
    }

    fn limbs(&mut self, value: &Value) -> State {
        let (mut rest, mut slots) = (value.or_blank(self.program), Vec::new());
        let (rows, scale) = (u128::from(self.rows.max(1)), value.data_type.digits().map_or(0, |(_, scale)| scale));
        let bits = rows.leading_zeros() - 65;
        while rest.bounds.magnitude().saturating_mul(rows) > i64::MAX as u128 {
            let limb = self.program.low_bits(rest, bits);
            slots.push(self.slots.add(&[(Fold::Add, limb)]));
            rest = self.program.shift_right(rest, bits);
        }
        slots.push(self.slots.add(&[(Fold::Add, rest)]));
        slots.reverse();
        State::Limbs { slots, bits, scale }
    }

    /// Sums of the values and of their squares cancel where the mean is far larger than the deviation. So both are kept
    /// exactly as they are computed, in two floats each. The extremes tell a group of equal values, whose variance is 0.
    fn moments(&mut self, mean: &Value, weight: Register, pooled_squares: Register) -> State {
        let is_counted = self.program.is_not_zero(weight);
        let [value, pooled_squares] =
            [mean.data, pooled_squares].map(|it| self.program.select(is_counted, it, Register::ZERO));
        let weight = self.program.on_floats(ToFloat, &[weight]);
        let sum = exact_product(self.program, [weight, Register::ZERO], value);
        let squares = exact_product(self.program, sum, value);
        let [sum, squares] =
            [sum, squares].map(|[high, low]| self.slots.add(&[(Fold::AddCompensated, high), (Fold::AddFloat, low)]));
        let bits = Value { valid: is_counted, ..Value::new(Type::UInt64, Register { bounds: Bounds::U64, ..value }) };
        let extremes = [false, true].map(|is_from_above| (Fold::Max, self.distance(&bits, is_from_above)));
        let (pooled_squares, extremes) =
            (self.slots.add(&[(Fold::AddFloat, pooled_squares)]), self.slots.add(&extremes));
        State::Moments { sum, squares, pooled_squares, extremes }
    }
}

/// The square of a larger number, summed over all rows, could pass the largest float.
fn refuse_huge(binder: &mut Binder, value: Value) -> Value {
    const LARGEST: f64 = 1e140;
    let (size, [largest, infinity]) =
        (binder.program.low_bits(value.data, 63), [LARGEST, f64::INFINITY].map(|it| binder.program.float(it)));
    let (is_large, is_finite) = (binder.program.less(largest, size), binder.program.less(size, infinity));
    let is_huge = binder.program.and(is_large, is_finite);
    binder.fail_if(value, is_huge, Error::Overflow, format_args!("takes numbers up to {LARGEST:e}"))
}

/// A number in two floats times one in one, again in two.
fn exact_product(program: &mut Program, [high, low]: [Register; 2], factor: Register) -> [Register; 2] {
    let product = program.on_floats(MultiplyFloat, &[high, factor]);
    let negated = program.on_floats(SubtractFloat, &[Register::ZERO, product]);
    let error = program.on_floats(MultiplyAdd, &[high, factor, negated]);
    [product, program.on_floats(MultiplyAdd, &[low, factor, error])]
}

impl Accumulator {
    /// Its result, in a program that has loaded the slots.
    pub(super) fn finish(&self, program: &mut Program, slots: &[Value]) -> Result<Value> {
        let (count, data_type) =
            (self.count.map_or(Register::ONE, |count| slots[count].data), self.template.data_type.clone());
        let (mut value, is_mean) = (Value::new(data_type.clone(), count), self.aggregate.function == Function::Avg);
        value.valid = if matches!(self.state, State::Count) { Register::ONE } else { program.is_not_zero(count) };
        let float_count = program.on_floats(ToFloat, &[count]);
        let mut binder = Binder::blaming(program, self.aggregate.clone());
        match self.state {
            State::Count => {}
            State::Float(slot) if is_mean => {
                value.data = program.on_floats(DivideFloat, &[slots[slot].data, float_count])
            }
            State::Float(slot) => value.data = slots[slot].data,
            State::Distance(slot) => {
                let bounds = self.template.data.bounds;
                let [min, max] = [bounds.min, bounds.max].map(|bound| program.literal(bound));
                let data = match self.aggregate.function {
                    Function::Min => program.subtract(max, slots[slot].data),
                    _ => program.add(slots[slot].data, min),
                };
                let data = program.assume(data, bounds);
                value.data = if data_type.is_float() { program.float_of_rank(data, &data_type) } else { data };
                value.dictionary = self.template.dictionary.clone();
            }
            State::Limbs { slots: ref limbs, bits, scale } if is_mean && !data_type.is_float() && limbs.len() > 1 => {
                let places = data_type.digits().map_or(0, |(_, places)| places) - scale;
                value = long_division(
                    &mut binder,
                    value,
                    limbs.iter().map(|&limb| slots[limb].data),
                    [1 << bits, 10i128.pow(places as u32)],
                );
            }
            State::Limbs { slots: ref limbs, bits, scale } => {
                value.data = slots[limbs[0]].data;
                for &limb in &limbs[1..] {
                    let power = binder.program.literal(1 << bits);
                    let raised = binder.program.checked_multiply(value.data, power);
                    let sum = binder.program.checked_add(raised.result, slots[limb].data);
                    value = binder.exact(value, raised);
                    value = binder.exact(value, sum);
                }
                if is_mean && data_type.is_float() {
                    let sum = binder.cast(&Value { data_type: Type::decimal(38, 0), ..value }, &Type::Float64)?;
                    return Ok(Value { data: program.on_floats(DivideFloat, &[sum.data, float_count]), ..sum });
                } else if is_mean {
                    value = binder.rescale(value, data_type.digits().map_or(0, |(_, places)| places) - scale, false)?;
                    value.data = binder.program.divide(value.data, count);
                }
                value = binder.fitted(value);
            }
            State::Moments { sum, squares, pooled_squares, extremes } => {
                let pair = |first: usize| [slots[first].data, slots[first + 1].data];
                let around_mean = squares_around_mean(program, pair(sum), pair(squares), float_count);
                let [above_least, below_greatest] =
                    pair(extremes).map(|distance| Register { bounds: Bounds::U64, ..distance });
                let (all, flips) = (program.constant(Bounds::U64.max), program.xor(above_least, below_greatest));
                let (are_equal, is_negative) =
                    (program.equal(flips, all), program.test(LessFloat, &[around_mean, Register::ZERO]));
                // This product is 0, but for the NaN that an infinite value leaves.
                let (is_zero, zero) = (
                    program.or(are_equal, is_negative),
                    program.on_floats(MultiplyFloat, &[around_mean, Register::ZERO]),
                );
                let around_mean = program.select(is_zero, zero, around_mean);
                let total = program.on_floats(AddFloat, &[around_mean, slots[pooled_squares].data]);

                let Function::Variance { is_of_sample, is_root } = self.aggregate.function else {
                    unreachable!("it has moments")
                };
                let freedom = program.plus(count, -i128::from(is_of_sample));
                let (valid, freedom) = (program.less(Register::ZERO, freedom), program.on_floats(ToFloat, &[freedom]));
                let variance = program.on_floats(DivideFloat, &[total, freedom]);
                (value.data, value.valid) =
                    (if is_root { program.on_floats(Sqrt, &[variance]) } else { variance }, valid);
            }
        }
        Ok(value)
    }
}

/// Divides a sum in limbs by the count that `value` holds, and goes on to some more places. So a mean is right even where
/// its sum passes 128 bits.
fn long_division(
    binder: &mut Binder,
    mut value: Value,
    limbs: impl Iterator<Item = Register>,
    [base, power]: [i128; 2],
) -> Value {
    let (count, mut rest) = (value.data, Register::ZERO);
    value.data = Register::ZERO;
    for (digit, base) in limbs.map(|limb| (limb, base)).chain([(Register::ZERO, power)]) {
        let base = binder.program.literal(base);
        let raised_rest = binder.program.checked_multiply(rest, base).result;
        let dividend = binder.program.add(raised_rest, digit);
        let (raised, quotient) =
            (binder.program.checked_multiply(value.data, base), binder.program.divide(dividend, count));
        let sum = binder.program.checked_add(raised.result, quotient);
        value = binder.exact(value, raised);
        (value, rest) = (binder.exact(value, sum), binder.program.remainder(dividend, count));
    }
    // Where the rest has the other sign, the quotient is one too far from zero.
    let program = &mut *binder.program;
    let [up, down] = [(value.data, rest), (rest, value.data)].map(|(negative, positive)| {
        let signs = [program.less(negative, Register::ZERO), program.less(Register::ZERO, positive)];
        program.and(signs[0], signs[1])
    });
    let step = program.subtract(up, down);
    let data = program.add(value.data, step);
    binder.fitted(Value { data, ..value })
}

/// The sum of the squares, less the sum times the mean. The leading floats cancel exactly.
fn squares_around_mean(program: &mut Program, sum: [Register; 2], squares: [Register; 2], count: Register) -> Register {
    let mean = program.on_floats(DivideFloat, &[sum[0], count]);
    let negated_mean = program.on_floats(SubtractFloat, &[Register::ZERO, mean]);
    let rest = program.on_floats(MultiplyAdd, &[negated_mean, count, sum[0]]);
    let rest = program.on_floats(AddFloat, &[rest, sum[1]]);
    let rest_of_mean = program.on_floats(DivideFloat, &[rest, count]);
    let [high, low] = exact_product(program, sum, mean);
    let whole_sum = program.on_floats(AddFloat, &sum);
    let low = program.on_floats(MultiplyAdd, &[whole_sum, rest_of_mean, low]);
    let parts =
        [(squares[0], high), (squares[1], low)].map(|(own, other)| program.on_floats(SubtractFloat, &[own, other]));
    program.on_floats(AddFloat, &parts)
}
