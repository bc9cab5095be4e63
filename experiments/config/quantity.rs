//! Counts, sizes and times, as experiment files write them.

use std::time::Duration;

use super::keys::Parse;
use super::node::{Node, Value};

/// `1000000`, `"128M"` or `"2^27"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Count(pub(crate) u64);

/// A count of bytes, or a size such as `"4 GiB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bytes(pub(crate) u64);

const COUNT_UNITS: &[(&str, u64)] =
    &[("", 1), ("k", 1000), ("m", 1_000_000), ("g", 1_000_000_000), ("t", 1_000_000_000_000)];

const BYTE_UNITS: &[(&str, u64)] = &[
    ("b", 1),
    ("kb", 1000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("tb", 1_000_000_000_000),
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
    ("tib", 1 << 40),
];

const NANOSECOND_UNITS: &[(&str, u64)] =
    &[("ms", 1_000_000), ("s", 1_000_000_000), ("min", 60_000_000_000), ("h", 3_600_000_000_000)];

/// A decimal number and a unit, whose product must be whole. It is exact: no float is involved.
fn with_unit(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let text = text.trim().replace('_', "");
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (_, factor) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let scaled = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul((*factor).into())?;
    let divisor = 10u128.checked_pow(fraction.len() as u32)?;
    scaled.is_multiple_of(divisor).then(|| (scaled / divisor).try_into().ok())?
}

fn count(text: &str) -> Option<u64> {
    match text.split_once('^') {
        Some((base, exponent)) => base.trim().parse::<u64>().ok()?.checked_pow(exponent.trim().parse().ok()?),
        None => with_unit(text, COUNT_UNITS),
    }
}

/// The number that a count or a size stands for.
pub(crate) fn magnitude(text: &str) -> Option<u64> {
    with_unit(text, BYTE_UNITS).or_else(|| count(text))
}

/// `0.02` or `"2%"`.
pub(super) struct Share(pub(super) f64);

pub(crate) fn parse_share(text: &str) -> Result<f64, String> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let share = number.trim().parse().map(|number: f64| number / whole).ok();
    share.filter(|share| (0.0..1.0).contains(share)).ok_or_else(|| format!("must be {}", Share::EXPECTED))
}

impl Parse for Share {
    const EXPECTED: &str = "a share below 1, such as 0.02 or \"2%\"";

    fn parse(node: &Node) -> Option<Self> {
        parse_share(&crate::text::value(&node.to_json())).ok().map(Self)
    }
}

impl Parse for Count {
    const EXPECTED: &str = "a count, such as 1000, \"128M\" or \"2^27\"";

    fn parse(node: &Node) -> Option<Self> {
        match &node.value {
            Value::Integer(number) => (*number).try_into().ok(),
            Value::Float(number) => count(&number.to_string()),
            Value::Text(text) => count(text),
            _ => None,
        }
        .map(Self)
    }
}

impl Parse for Bytes {
    const EXPECTED: &str = "a size, such as 4096 or \"4 GiB\"";

    fn parse(node: &Node) -> Option<Self> {
        String::parse(node).and_then(|text| magnitude(&text)).or_else(|| u64::parse(node)).map(Self)
    }
}

impl Parse for Duration {
    const EXPECTED: &str = "seconds, or a time such as \"500 ms\" or \"2 min\"";

    fn parse(node: &Node) -> Option<Self> {
        match &node.value {
            Value::Text(text) => with_unit(text, NANOSECOND_UNITS).map(Self::from_nanos),
            _ => Self::try_from_secs_f64(f64::parse(node)?).ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_gives_its_number() {
        for (text, number) in
            [("1_000", 1000), ("128M", 128_000_000), ("1.5 k", 1500), ("2^27", 1 << 27), ("10 ^ 3", 1000)]
        {
            assert_eq!(count(text), Some(number), "{text}");
        }
        for text in ["", "M", "-1", "1.5", "2^64", "1.2.3k", "12 rows", "99999999999T"] {
            assert_eq!(count(text), None, "{text}");
        }
        assert_eq!(with_unit("0.5 gib", BYTE_UNITS), Some(1 << 29));
    }

    proptest! {
        #![proptest_config(crate::config::seeded())]

        #[test]
        fn sizes_are_exact_or_refused(number: u64, shift in 0..64u32, unit in prop::sample::select(BYTE_UNITS)) {
            let number = number >> shift;
            prop_assert_eq!(with_unit(&format!("{number} {}", unit.0), BYTE_UNITS), number.checked_mul(unit.1));
        }

        #[test]
        fn a_fraction_of_a_unit_is_whole_or_refused(whole in 0..1u64 << 40, digits in 0..10_000u64) {
            let expected = digits.is_multiple_of(10).then(|| 1000 * whole + digits / 10);
            prop_assert_eq!(count(&format!("{whole}.{digits:04}k")), expected);
        }

        #[test]
        fn only_text_with_a_digit_is_a_number(text in "[0-9._^ kKMgiB-]{0,45}") {
            prop_assert!(magnitude(&text).is_none() || text.contains(|letter: char| letter.is_ascii_digit()));
        }
    }
}
