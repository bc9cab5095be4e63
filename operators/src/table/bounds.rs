//! Ranges of whole numbers. They decide how wide a value is stored, and how wide it is computed.

/// The least and the greatest that a number can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bounds {
    pub(crate) min: i128,
    pub(crate) max: i128,
}

impl Bounds {
    pub(crate) const I64: Self = Self::new(i64::MIN as i128, i64::MAX as i128);
    pub(crate) const U64: Self = Self::new(0, u64::MAX as i128);
    pub(crate) const I128: Self = Self::new(i128::MIN, i128::MAX);

    pub(crate) const fn new(min: i128, max: i128) -> Self {
        Self { min, max }
    }

    pub(crate) const fn exactly(value: i128) -> Self {
        Self::new(value, value)
    }

    pub(crate) fn of_width(bytes: usize, is_signed: bool) -> Self {
        let largest = i128::MAX >> (128 - 8 * bytes);
        if is_signed || bytes == 16 { Self::new(!largest, largest) } else { Self::new(0, 2 * largest + 1) }
    }

    /// The unsigned numbers of up to 127 bits.
    pub(crate) fn of_bits(bits: u32) -> Self {
        Self::new(0, i128::MAX >> (127 - bits))
    }

    /// The bounds of some numbers, unless one is missing because computing it overflowed.
    pub(crate) fn around(numbers: impl IntoIterator<Item = Option<i128>>) -> Option<Self> {
        numbers.into_iter().map(|number| number.map(Self::exactly)).reduce(|a, b| Some(a?.union(b?)))?
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.min <= other.min && other.max <= self.max
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self::new(self.min.min(other.min), self.max.max(other.max))
    }

    /// The part that lies within `limits`, or their nearest end if none does.
    pub(crate) fn clamped(self, limits: Self) -> Self {
        Self::new(self.min.clamp(limits.min, limits.max), self.max.clamp(limits.min, limits.max))
    }

    /// Whether 64 bits hold every number, read either as signed or as unsigned.
    pub(crate) fn is_narrow(self) -> bool {
        Self::I64.contains(self) || Self::U64.contains(self)
    }

    pub(crate) fn span(self) -> u128 {
        self.max.abs_diff(self.min)
    }

    /// The bits that the distance from `min` takes.
    pub(crate) fn span_bits(self) -> u32 {
        u128::BITS - self.span().leading_zeros()
    }

    pub(crate) fn magnitude(self) -> u128 {
        self.min.unsigned_abs().max(self.max.unsigned_abs())
    }

    /// The fewest bytes, of 1, 2, 4, 8 and 16, that hold every number as it is.
    pub(crate) fn width(self) -> usize {
        [1, 2, 4, 8].into_iter().find(|&bytes| Self::of_width(bytes, self.min < 0).contains(self)).unwrap_or(16)
    }
}
