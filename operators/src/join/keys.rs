//! Makes one word of a key of any columns, in the same way on both sides.
//!
//! Where the build side's bounds allow, each column is a digit of that word, so that equal words mean equal keys. A probe
//! row outside those bounds has no match. Any wider key is hashed, and a match must then be confirmed.

use crosslane_runtime::Result;

use super::{EquiJoin, JoinScheme, Used};
use crate::expression::{Class, Expression, Primitive, Program, Register, Value};
use crate::pipeline::{Context, Flow, Kept, Stored};
use crate::table::Bounds;

/// Longer text and its length would not fit a word.
const LONGEST_PACKED_TEXT: i128 = 7;

#[derive(Clone)]
pub(super) struct Packing {
    columns: Vec<KeyColumn>,
    nulls_equal: bool,
    /// The number of possible words, unless they are hashes.
    pub(super) range: Option<u128>,
    pub(super) seed: u64,
}

/// What the build side has in one column of its key.
#[derive(Clone, Copy)]
pub(super) struct KeyColumn {
    /// Of its numbers, or of the lengths of its text.
    bounds: Bounds,
    is_text: bool,
    has_nulls: bool,
    /// Whether its 64 bits are the word as they are.
    is_word: bool,
}

pub(super) struct Packed {
    pub(super) word: Register,
    /// Where this is false, the row has no match whatever its word is.
    pub(super) is_possible: Register,
}

/// The keys, with one pattern of bits for each float.
pub(super) fn bind<'a>(flow: &mut Flow, keys: impl IntoIterator<Item = &'a Expression>) -> Result<Vec<Value>> {
    let bind = |key| {
        let mut value = flow.bind(key)?;
        flow.program.insist(std::mem::replace(&mut value.fault, Register::ZERO));
        if value.data_type.is_float() {
            let bits = flow.program.with_one_zero(value.data, &value.data_type);
            value.data = flow.program.with_one_nan(bits, &value.data_type);
        }
        Ok(value)
    };
    keys.into_iter().map(bind).collect()
}

/// Drops the rows that have a null in a key.
pub(super) fn drop_nulls(flow: &mut Flow, keys: &mut [Value]) {
    keys.iter_mut().for_each(|key| flow.keep(std::mem::replace(&mut key.valid, Register::ONE)));
}

/// Here a null equals a null.
pub(super) fn are_equal(program: &mut Program, keys: &[Value], others: &[Value]) -> Register {
    keys.iter().zip(others).fold(Register::ONE, |so_far, (key, other)| {
        let (key, other) = (key.decoded(program), other.decoded(program));
        let (is_equal, is_null) = (program.equal(key.data, other.data), program.not(other.valid));
        let has_value = program.and(other.valid, is_equal);
        let is_same = program.select(key.valid, has_value, is_null);
        program.and(so_far, is_same)
    })
}

impl KeyColumn {
    pub(super) fn all(flow: &mut Flow, keys: &[Value]) -> Vec<Self> {
        let column = |Value { data, valid, .. }| {
            let (is_text, has_nulls) = (data.class == Class::Text, !Register::ONE.is(valid));
            Self { bounds: data.bounds, is_text, has_nulls, is_word: false }
        };
        keys.iter().map(|key| key.decoded(&mut flow.program)).map(column).collect()
    }

    /// With room for the other side's values too.
    pub(super) fn and(self, other: Self) -> Self {
        Self { bounds: self.bounds.union(other.bounds), ..self }
    }

    /// The bounds of the numbers that a value is made of: itself, or its bytes and its length.
    fn digits(&self) -> Option<Vec<Bounds>> {
        match self.bounds {
            number if !self.is_text => Some(vec![number]),
            length => (length.max <= LONGEST_PACKED_TEXT).then(|| vec![Bounds::of_bits(8 * length.max as u32), length]),
        }
    }

    /// The number of its possible values, among which null is the first.
    fn radix(&self) -> Option<u128> {
        let values = self.digits()?.iter().try_fold(1u128, |all, digit| all.checked_mul(digit.span().checked_add(1)?));
        values?.checked_add(self.has_nulls.into())
    }
}

impl Packing {
    /// For the keys of a build side.
    pub(super) fn new(mut columns: Vec<KeyColumn>, join: &EquiJoin, seed: u64) -> Self {
        // A number that is its own word need not be stored twice.
        if let [only @ KeyColumn { is_text: false, has_nulls: false, .. }] = &mut columns[..] {
            let Bounds { min, max } = only.bounds;
            only.is_word = only.bounds.is_narrow() && only.bounds.span_bits() > 32 && (min >= 0 || !join.may_merge());
            if min > 0 && min <= (max - min) / 8 && join.method.scheme != JoinScheme::Perfect {
                only.bounds.min = 0;
            }
        }
        let range = columns.iter().try_fold(1u128, |all, column| all.checked_mul(column.radix()?));
        Self { columns, nulls_equal: join.nulls_equal, range: range.filter(|&range| range <= 1 << 64), seed }
    }

    pub(super) fn pack(&self, program: &mut Program, keys: &[Value]) -> Packed {
        let mut packed = Packed { word: Register::ZERO, is_possible: Register::ONE };
        for (column, key) in self.columns.iter().zip(keys) {
            let key = &key.decoded(program);
            let (word, is_inside) = match self.range {
                Some(_) => append_exactly(program, packed.word, column, key),
                None => (self.append_to_hash(program, packed.word, column, key), Register::ONE),
            };
            let may_be_null = if self.nulls_equal && column.has_nulls { Register::ONE } else { Register::ZERO };
            let is_possible = program.select(key.valid, is_inside, may_be_null);
            packed = Packed { word, is_possible: program.and(packed.is_possible, is_possible) };
        }
        // Both sides' words then take the same number of bytes.
        packed.word.bounds = self
            .range
            .filter(|_| !self.columns.iter().any(|it| it.is_word))
            .map_or(Bounds::U64, |range| Bounds::new(0, range as i128 - 1));
        packed
    }

    /// Stores what a join reads of a side, with each row's word.
    pub(super) fn store<'a>(
        &self,
        context: &Context,
        mut flow: Flow,
        keys: impl Iterator<Item = &'a Expression>,
        used: &Used,
    ) -> Result<Stored> {
        let keys = bind(&mut flow, keys)?;
        let Packed { word, is_possible } = self.pack(&mut flow.program, &keys);
        // A sort relies on the bounds of its words.
        let words = &[if flow.keeps_order { flow.program.select(is_possible, word, Register::ZERO) } else { word }];
        Stored::new(context, flow, Kept { columns: &used.read, words, extras: &[] })
    }

    fn append_to_hash(&self, program: &mut Program, hash: Register, column: &KeyColumn, key: &Value) -> Register {
        let (data, seed) = (key.or_blank(program), program.literal(self.seed.into()));
        let mut words = match data.class {
            Class::Text => vec![program.apply(Primitive::HashText, &[data, seed], Bounds::U64)],
            // The low 64 bits tell the numbers of a short range apart.
            _ if column.bounds.span_bits() <= 64 => vec![program.low_word(data)],
            _ => {
                let wide = program.in_class(data, Class::Wide);
                let high = program.shift_right(wide, 64);
                vec![program.low_word(high), program.low_word(data)]
            }
        };
        words.extend(column.has_nulls.then_some(key.valid));
        words.into_iter().fold(hash, |hash, word| {
            let mixed = program.xor(word, hash);
            program.apply(Primitive::HashWord, &[mixed, seed], Bounds::U64)
        })
    }
}

/// The word with one more column, and whether that column's value is within its bounds.
fn append_exactly(program: &mut Program, word: Register, column: &KeyColumn, key: &Value) -> (Register, Register) {
    let digits = column.digits().expect("the key fits a word");
    let numbers = match column.is_text {
        true => vec![
            program.apply(Primitive::WordAt, &[key.data, Register::ZERO], digits[0]),
            program.apply(Primitive::CountBytes, &[key.data], key.data.bounds),
        ],
        false => vec![key.data],
    };
    let (mut own, mut is_inside) = (Register::ZERO, Register::ONE);
    for (number, limits) in numbers.into_iter().zip(digits) {
        // These are literals, so that one kernel serves for any tables.
        let [min, max] =
            [limits.min, limits.max].map(|limit| if limit == 0 { Register::ZERO } else { program.literal(limit) });
        for (can_pass, [low, high]) in
            [(number.bounds.min < limits.min, [number, min]), (number.bounds.max > limits.max, [max, number])]
        {
            let is_outside = if can_pass { program.less(low, high) } else { Register::ZERO };
            let is_within = program.not(is_outside);
            is_inside = program.and(is_inside, is_within);
        }
        let number = program.assume(number, limits);
        if column.is_word {
            return (number, is_inside);
        }
        let distance = program.subtract(number, min);
        own = append(program, own, limits.span() + 1, distance);
    }
    if column.has_nulls {
        let after_null = program.plus(own, 1);
        own = program.select(key.valid, after_null, Register::ZERO);
    }
    let radix = column.radix().expect("the key fits a word");
    let own = Register { bounds: Bounds::new(0, radix as i128 - 1), ..own };
    (append(program, word, radix, own), is_inside)
}

fn append(program: &mut Program, number: Register, radix: u128, digit: Register) -> Register {
    if number.is(Register::ZERO) {
        return digit;
    }
    let radix = program.literal(radix as i128);
    let shifted = program.checked_multiply(number, radix).result;
    program.add(shifted, digit)
}
