//! Packs the columns of a key into words of 64 bits, each in as few bits as its bounds allow, and unpacks them again.
//!
//! Grouping and sorting then see only words. Those of two rows are equal if the keys are, and for a sort they compare as
//! the keys do. Text takes as many bytes as its longest value has, so it must be short or else have a dictionary.

use super::{Class, Primitive, Program, Register, Value};
use crate::table::{Bounds, Type};

/// How one column of a key is ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Direction {
    pub(crate) is_descending: bool,
    pub(crate) nulls_first: bool,
}

/// A number of at most 64 bits that goes into a key.
#[derive(Clone, Copy)]
struct Part {
    /// It is stored as its distance from `base`, with all its bits flipped if `is_flipped`.
    stored: Register,
    bounds: Bounds,
    base: i128,
    is_flipped: bool,
    bits: u32,
    /// The bytes of a text follow each other in memory, which lets them be read in place.
    starts_word: bool,
    word: usize,
    shift: u32,
}

struct PackedColumn {
    value: Value,
    validity: Option<Part>,
    /// A number's one or two words with the highest first, or a text's words and then its length.
    parts: Vec<Part>,
}

pub(crate) struct PackedKeys {
    pub(crate) words: Vec<Register>,
    columns: Vec<PackedColumn>,
}

impl Part {
    /// A null's place is zero, so that all nulls are equal.
    fn new(program: &mut Program, number: Register, valid: Register, is_flipped: bool) -> Self {
        let (bounds, bits) = (number.bounds, number.bounds.span_bits());
        let base = if Bounds::of_bits(bits).contains(bounds) { 0 } else { bounds.min };
        let least = if base == 0 { Register::ZERO } else { program.literal(base) };
        let flips = if is_flipped { program.literal(Bounds::of_bits(bits).max) } else { Register::ZERO };
        let distance = program.subtract(number, least);
        let flipped = program.xor(distance, flips);
        let stored = program.select(valid, flipped, Register::ZERO);
        Self { stored, bounds, base, is_flipped, bits, starts_word: false, word: 0, shift: 0 }
    }

    fn unpack(&self, program: &mut Program, words: &[Register]) -> Register {
        if self.bits == 0 {
            return program.literal(self.bounds.min);
        }
        let shifted = program.shift_right(words[self.word], self.shift);
        let stored = program.low_bits(shifted, self.bits);
        let flips = if self.is_flipped { program.literal(Bounds::of_bits(self.bits).max) } else { Register::ZERO };
        let base = if self.base == 0 { Register::ZERO } else { program.literal(self.base) };
        let distance = program.xor(stored, flips);
        let distance = program.assume(distance, Bounds::new(self.bounds.min - self.base, self.bounds.max - self.base));
        program.add(distance, base)
    }
}

impl PackedColumn {
    /// Without a direction the key is for grouping, where the two zeros of a float are equal, and so are all NaNs.
    fn new(program: &mut Program, value: &Value, direction: Option<Direction>) -> Self {
        let (data, data_type) = (value.data, &value.data_type);
        let Direction { is_descending, nulls_first } =
            direction.unwrap_or(Direction { is_descending: false, nulls_first: true });
        let numbers = match data.class {
            Class::Text => text_words(program, data, direction.is_some()),
            Class::Wide => vec![program.shift_right(data, 64), program.low_word(data)],
            Class::Narrow if !data_type.is_float() => vec![data],
            Class::Narrow if direction.is_some() => vec![program.float_rank(data, data_type)],
            Class::Narrow => {
                let bits = program.with_one_zero(data, data_type);
                vec![program.with_one_nan(bits, data_type)]
            }
        };
        let mut parts =
            Vec::from_iter(numbers.into_iter().map(|number| Part::new(program, number, value.valid, is_descending)));
        parts[0].starts_word = data.class == Class::Text && direction.is_none();
        let valid = Register { bounds: Type::Boolean.bounds(), ..value.valid };
        let validity = (!valid.is(Register::ONE)).then(|| Part::new(program, valid, Register::ONE, !nulls_first));
        Self { value: value.clone(), validity, parts }
    }

    fn all_parts(&mut self) -> impl Iterator<Item = &mut Part> {
        self.validity.iter_mut().chain(&mut self.parts).filter(|part| part.bits > 0)
    }
}

/// The words of a text, and then its length, which tells a final zero byte from padding.
fn text_words(program: &mut Program, text: Register, is_ordered: bool) -> Vec<Register> {
    let longest = text.bounds.max as u32;
    let word = |offset: u32| {
        let (bits, offset) = (8 * (longest - offset).min(8), program.constant(offset.into()));
        let word = program.apply(Primitive::WordAt, &[text, offset], Bounds::U64);
        let word = if is_ordered { program.apply(Primitive::SwapBytes, &[word], Bounds::U64) } else { word };
        let word = if is_ordered { program.shift_right(word, 64 - bits) } else { word };
        Register { bounds: Bounds::of_bits(bits), ..word }
    };
    let mut words = Vec::from_iter((0..longest).step_by(8).map(word));
    words.push(program.apply(Primitive::CountBytes, &[text], text.bounds));
    words
}

impl PackedKeys {
    /// There is always at least one word.
    pub(crate) fn for_grouping(program: &mut Program, keys: &[Value]) -> Self {
        let columns = keys.iter().map(|key| PackedColumn::new(program, key, None)).collect();
        Self::new(program, columns, false)
    }

    pub(crate) fn for_sorting(program: &mut Program, keys: &[(Value, Direction)]) -> Self {
        let columns = keys.iter().map(|(key, direction)| PackedColumn::new(program, key, Some(*direction))).collect();
        Self::new(program, columns, true)
    }

    fn new(program: &mut Program, mut columns: Vec<PackedColumn>, is_ordered: bool) -> Self {
        let mut used = vec![0];
        for part in columns.iter_mut().flat_map(PackedColumn::all_parts) {
            if used.last().is_some_and(|&bits| bits + part.bits > 64 || part.starts_word && bits > 0) {
                used.push(0);
            }
            (part.word, part.shift) = (used.len() - 1, used[used.len() - 1]);
            used[part.word] += part.bits;
        }
        let mut words = vec![Register::ZERO; used.len()];
        for part in columns.iter_mut().flat_map(PackedColumn::all_parts) {
            if is_ordered {
                part.shift = used[part.word] - part.shift - part.bits;
            }
            let placed = program.shift_left(part.stored, part.shift);
            words[part.word] = program.or(words[part.word], placed);
        }
        Self { words, columns }
    }

    /// One column of the key, in another program that has loaded the `words`. Text is read from the `record` of a
    /// grouping's key, which has all its words side by side.
    pub(crate) fn unpack(
        &self,
        program: &mut Program,
        column: usize,
        words: &[Register],
        record: Option<Register>,
    ) -> Value {
        let PackedColumn { value, validity, parts } = &self.columns[column];
        let last = parts[parts.len() - 1].unpack(program, words);
        let data = match (value.data.class, record) {
            (Class::Text, Some(record)) => {
                let offset = program.constant(8 * parts[0].word as i128);
                program.apply(Primitive::Slice, &[record, offset, last], value.data.bounds)
            }
            (Class::Text, None) => unreachable!("a sort carries its text"),
            (Class::Wide, _) => {
                let high = parts[0].unpack(program, words);
                let high = program.times(high, 1 << 64);
                let number = program.add(high, last);
                program.assume(number, value.data.bounds)
            }
            (Class::Narrow, None) if value.data_type.is_float() => program.float_of_rank(last, &value.data_type),
            (Class::Narrow, _) => last,
        };
        let valid = validity.map_or(Register::ONE, |validity| validity.unpack(program, words));
        Value { data, valid, fault: Register::ZERO, ..value.clone() }
    }
}

/// The first 64 bits of a key, whose text may be of any length. A row that comes earlier never has a greater word.
pub(crate) fn leading_word(program: &mut Program, keys: &[(Value, Direction)]) -> Register {
    let (mut word, mut free) = (Register::ZERO, 64);
    for (key, direction) in keys {
        let mut key = key.clone();
        if key.data.class == Class::Text {
            key.data.bounds = key.data.bounds.clamped(Bounds::new(0, 8));
        }
        for part in PackedColumn::new(program, &key, Some(*direction)).all_parts() {
            let taken = part.bits.min(free);
            free -= taken;
            let leading = program.shift_right(part.stored, part.bits - taken);
            let placed = program.shift_left(leading, free);
            word = program.or(word, placed);
            if free == 0 {
                return word;
            }
        }
    }
    word
}
