//! What a program can do to its registers. No primitive fails, whatever its arguments are, since it also runs on the
//! unspecified values of nulls. Each has a twin of its name in kernels/src/thread.

use super::display::snake_case;
use super::look_up::*;
use super::scalar::*;
use super::vector::Lane;
use super::{Class, Vector};
use crate::InstructionSet;
use crate::cpu::{Isa, Vectorised, prefetch_far};
use crate::table::typed;

struct Loop<'a> {
    primitive: Primitive,
    arguments: &'a [&'a Vector],
    result: &'a mut Vector,
    rows: usize,
}

impl Loop<'_> {
    /// Starts to load what it will read of a large array. A load that misses holds up all that follow, and so overlaps
    /// with few other misses where most loads hit, as in a partition. A prefetch holds up nothing.
    #[inline(always)]
    fn prefetch(&self) {
        const CACHED_BYTES: usize = 4 << 20;
        let array = match self.primitive {
            Primitive::LookUp32 | Primitive::LookUp | Primitive::HomeEntry => 0,
            Primitive::FindRow => 1,
            _ => return,
        };
        // SAFETY: promised to `Primitive::run`.
        let array = self.arguments[array].lanes(self.rows).first().map(|&lane| unsafe { <&[u8]>::load(lane) });
        let Some(array) = array.filter(|array| array.len() > CACHED_BYTES) else { return };
        let lanes = |argument: usize| self.arguments[argument].lanes::<u64>(self.rows);
        let fetch =
            |width: usize, index: usize| prefetch_far(array.as_ptr().wrapping_add(width.wrapping_mul(index)), 1);
        match self.primitive {
            Primitive::LookUp32 => lanes(1).iter().for_each(|&index| fetch(4, index as usize)),
            Primitive::LookUp => lanes(1).iter().for_each(|&index| fetch(8, index as usize)),
            Primitive::HomeEntry => {
                let seed = lanes(2)[0];
                lanes(1).iter().for_each(|&key| fetch(8, Sought::new(key, &[], seed).home(array.len() / 8)));
            }
            _ => lanes(4).iter().for_each(|&entry| fetch(8, (entry as u32).saturating_sub(1) as usize)),
        }
    }
}

macro_rules! primitives {
    ($($name:ident$([$($array:ident),+])?($($argument:ident: $type:ty),+) -> $result:ty $(, after $last:ident)? = $body:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Primitive {
            $($name),+
        }

        impl Primitive {
            pub(crate) fn result(self) -> Class {
                match self {
                    $(Self::$name => <$result>::CLASS),+
                }
            }

            pub(crate) fn parameters(self) -> &'static [Class] {
                match self {
                    $(Self::$name => &[$($({ stringify!($array); Class::Text },)+)? $(<$type>::CLASS),+]),+
                }
            }

            #[cfg(test)]
            pub(crate) const ALL: &[Self] = &[$(Self::$name),+];
        }

        impl Vectorised for Loop<'_> {
            type Output = ();

            #[inline(always)]
            fn run(self, _: impl Isa) {
                self.prefetch();
                match (self.primitive, self.arguments) {
                    _ if self.rows == 0 => {}
                    $((Primitive::$name, [$($($array,)+)? $($argument),+]) => {
                        // SAFETY: promised to `Primitive::run`.
                        $($(let $array = unsafe { <&[u8]>::load($array.lanes(1)[0]) };)+)?
                        $(let $argument = $argument.lanes(self.rows);)+
                        let result = self.result.lanes_mut(self.rows);
                        for row in 0..self.rows {
                            // SAFETY: promised to `Primitive::run`.
                            $(let $argument = unsafe { <$type>::load($argument[row]) };)+
                            $(let $last = result[row.saturating_sub(1)];)?
                            result[row] = <$result>::store($body);
                        }
                    })+
                    _ => unreachable!("a program gives each primitive its arguments"),
                }
            }
        }
    };
}

// Those in square brackets are arrays, which are the same for every row.
// One that says `after` gets the result of the row before, as a hint that changes nothing but its speed.
primitives! {
    Add(a: i64, b: i64) -> i64 = a.wrapping_add(b);
    Subtract(a: i64, b: i64) -> i64 = a.wrapping_sub(b);
    Multiply(a: i64, b: i64) -> i64 = a.wrapping_mul(b);
    Divide(a: i64, b: i64) -> i64 = a.checked_div(b).unwrap_or(0);
    Remainder(a: i64, b: i64) -> i64 = a.checked_rem(b).unwrap_or(0);
    BitAnd(a: u64, b: u64) -> u64 = a & b;
    BitOr(a: u64, b: u64) -> u64 = a | b;
    BitXor(a: u64, b: u64) -> u64 = a ^ b;
    ShiftLeft(a: u64, bits: u64) -> u64 = a << (bits % 64);
    ShiftRight(a: i64, bits: u64) -> i64 = a >> (bits % 64);
    ShiftRightUnsigned(a: u64, bits: u64) -> u64 = a >> (bits % 64);
    SwapBytes(a: u64) -> u64 = a.swap_bytes();
    Equal(a: i64, b: i64) -> bool = a == b;
    Less(a: i64, b: i64) -> bool = a < b;
    LessUnsigned(a: u64, b: u64) -> bool = a < b;
    Select(condition: bool, a: i64, b: i64) -> i64 = if condition { a } else { b };

    Widen(a: i64) -> i128 = a.into();
    WidenUnsigned(a: u64) -> i128 = a.into();
    Truncate(a: i128) -> i64 = a as i64;
    AddWide(a: i128, b: i128) -> i128 = a.wrapping_add(b);
    SubtractWide(a: i128, b: i128) -> i128 = a.wrapping_sub(b);
    MultiplyWide(a: i128, b: i128) -> i128 = a.wrapping_mul(b);
    DivideWide(a: i128, b: i128) -> i128 = a.checked_div(b).unwrap_or(0);
    RemainderWide(a: i128, b: i128) -> i128 = a.checked_rem(b).unwrap_or(0);
    ShiftRightWide(a: i128, bits: u64) -> i128 = a >> (bits % 128);
    AddOverflows(a: i128, b: i128) -> bool = a.checked_add(b).is_none();
    SubtractOverflows(a: i128, b: i128) -> bool = a.checked_sub(b).is_none();
    MultiplyOverflows(a: i128, b: i128) -> bool = a.checked_mul(b).is_none();
    EqualWide(a: i128, b: i128) -> bool = a == b;
    LessWide(a: i128, b: i128) -> bool = a < b;
    SelectWide(condition: bool, a: i128, b: i128) -> i128 = if condition { a } else { b };

    ToFloat(a: i64) -> f64 = a as f64;
    WideToFloat(a: i128) -> f64 = a as f64;
    WideToSingle(a: i128) -> u64 = (a as f32).to_bits().into();
    FloatToInteger(a: f64) -> i64 = if a.abs() < 2f64.powi(63) { a as i64 } else { 0 };
    FloatToWide(a: f64) -> i128 = if a.abs() < 2f64.powi(127) { a as i128 } else { 0 };
    FromSingle(bits: u64) -> f64 = f32::from_bits(bits as u32).into();
    ToSingle(a: f64) -> u64 = (a as f32).to_bits().into();
    AddFloat(a: f64, b: f64) -> f64 = a + b;
    SubtractFloat(a: f64, b: f64) -> f64 = a - b;
    MultiplyFloat(a: f64, b: f64) -> f64 = a * b;
    DivideFloat(a: f64, b: f64) -> f64 = a / b;
    RemainderFloat(a: f64, b: f64) -> f64 = one_nan(a % b);
    MultiplyAdd(a: f64, b: f64, c: f64) -> f64 = a.mul_add(b, c);
    LessFloat(a: f64, b: f64) -> bool = a < b;
    Round(a: f64) -> f64 = a.round();
    Floor(a: f64) -> f64 = a.floor();
    Ceil(a: f64) -> f64 = a.ceil();
    Trunc(a: f64) -> f64 = a.trunc();
    Sqrt(a: f64) -> f64 = one_nan(a.sqrt());
    Cbrt(a: f64) -> f64 = one_nan(a.cbrt());
    Exp(a: f64) -> f64 = one_nan(a.exp());
    Log(a: f64) -> f64 = one_nan(a.ln());
    Log2(a: f64) -> f64 = one_nan(a.log2());
    Log10(a: f64) -> f64 = one_nan(a.log10());
    Sin(a: f64) -> f64 = one_nan(a.sin());
    Cos(a: f64) -> f64 = one_nan(a.cos());
    Tan(a: f64) -> f64 = one_nan(a.tan());
    Asin(a: f64) -> f64 = one_nan(a.asin());
    Acos(a: f64) -> f64 = one_nan(a.acos());
    Atan(a: f64) -> f64 = one_nan(a.atan());
    Sinh(a: f64) -> f64 = one_nan(a.sinh());
    Cosh(a: f64) -> f64 = one_nan(a.cosh());
    Tanh(a: f64) -> f64 = one_nan(a.tanh());
    Pow(a: f64, b: f64) -> f64 = one_nan(a.powf(b));
    Atan2(a: f64, b: f64) -> f64 = one_nan(a.atan2(b));

    MonthOf(day: i64) -> i64 = month_of(day);
    FirstDayOf(month: i64) -> i64 = first_day_of(month);

    EqualText(a: &[u8], b: &[u8]) -> bool = a == b;
    LessText(a: &[u8], b: &[u8]) -> bool = a < b;
    SelectText(condition: bool, a: &[u8], b: &[u8]) -> &[u8] = if condition { a } else { b };
    CountBytes(text: &[u8]) -> u64 = text.len() as u64;
    CountCharacters(text: &[u8]) -> i64 = count_characters(text);
    Characters(text: &[u8], first: i64, end: i64) -> &[u8] = characters(text, first, end);
    Slice(text: &[u8], offset: u64, length: u64) -> &[u8] = {
        text.get(offset as usize..).and_then(|rest| rest.get(..length as usize)).unwrap_or_default()
    };
    StartsWith(text: &[u8], prefix: &[u8]) -> bool = text.starts_with(prefix);
    EndsWith(text: &[u8], suffix: &[u8]) -> bool = text.ends_with(suffix);
    Contains(text: &[u8], part: &[u8]) -> bool = find(text, part).is_some();
    Like(text: &[u8], pattern: &[u8]) -> bool = like(text, pattern);
    WordAt(text: &[u8], offset: u64) -> u64 = word_at(text, offset);
    HashWord(word: u64, seed: u64) -> u64 = hash_words([word].into_iter(), seed);
    HashText(text: &[u8], seed: u64) -> u64 = hash_text(text, seed);

    LookUpBit[bits](index: u64) -> bool = element::<u8>(bits, index / 8) >> (index % 8) & 1 == 1;
    LookUp8[array](index: u64) -> u64 = element::<u8>(array, index).into();
    LookUp16[array](index: u64) -> u64 = element::<u16>(array, index).into();
    LookUp32[array](index: u64) -> u64 = element::<u32>(array, index).into();
    LookUp[array](index: u64) -> i64 = element(array, index);
    LookUpWide[array](index: u64) -> i128 = element(array, index);
    LookUpText[offsets, heap](code: u64) -> &[u8] = entry(4, offsets, heap, code);
    LookUpLargeText[offsets, heap](code: u64) -> &[u8] = entry(8, offsets, heap, code);
    Search[sorted](wanted: i64) -> bool = typed(sorted).binary_search(&wanted).is_ok();
    SearchWide[sorted](wanted: i128) -> bool = typed(sorted).binary_search(&wanted).is_ok();
    SearchText[offsets, heap](wanted: &[u8]) -> bool = has_entry(offsets, heap, wanted);
    Bisect[sorted](wanted: u64, first: u64, count: u64) -> u64 = bisect(sorted, wanted, first, count);
    Seek32[sorted](wanted: u64) -> u64, after last = seek::<u32>(sorted, wanted, last);
    Seek[sorted](wanted: u64) -> u64, after last = seek::<u64>(sorted, wanted, last);
    HomeEntry[words](key: u64, seed: u64) -> u64 = {
        element(words, Sought::new(key, &[], seed).home(words.len() / 8) as u64)
    };
    MayHave(filter_word: u64, key: u64, seed: u64) -> bool = Sought::new(key, &[], seed).bloom_bits() & !filter_word == 0;
    FindRow[slots, wide_keys](key: u64, seed: u64, home_entry: u64) -> u64 = {
        Sought::new(key, wide_keys, seed).find_in_slots(slots, home_entry).into()
    };
    FindInChain[heads, links, wide_keys](key: u64, seed: u64) -> u64 = {
        Sought::new(key, wide_keys, seed).find_in_chain(heads, links).into()
    };
}

impl Primitive {
    /// The name of its twin.
    pub(crate) fn cuda_name(self) -> String {
        snake_case(&format!("{self:?}"))
    }

    /// Fills the first so many lanes of the result.
    ///
    /// # Safety
    /// Where it takes text, those lanes of the argument must meet the terms of [`Text::bytes`](super::Text::bytes).
    pub(crate) unsafe fn run(self, set: InstructionSet, arguments: &[&Vector], result: &mut Vector, rows: usize) {
        set.run(Loop { primitive: self, arguments, result, rows });
    }
}
