//! The primitives that take more than a line. Each has a twin in kernels/src/thread.

/// The calendar's arithmetic stays within 64 bits for any days or months up to this.
const MOST_DAYS: i64 = 1 << 50;

/// From 1 March of the year 0 to 1970. With years that begin in March, a leap day is the last of its year.
const DAYS_BEFORE_1970: i64 = 719_468;
const MONTHS_BEFORE_1970: i64 = 1970 * 12 - 2;
const DAYS_IN_400_YEARS: i64 = 146_097;

/// The month that holds a day. Both count from the start of 1970.
#[inline(always)]
pub(super) fn month_of(day: i64) -> i64 {
    let quarters = 4 * (day.clamp(-MOST_DAYS, MOST_DAYS) + DAYS_BEFORE_1970) + 3;
    let (century, rest) = (quarters.div_euclid(DAYS_IN_400_YEARS), quarters.rem_euclid(DAYS_IN_400_YEARS) | 3);
    let (year, day_of_year) = (100 * century + rest / 1461, rest % 1461 / 4);
    12 * year + (5 * day_of_year + 2) / 153 - MONTHS_BEFORE_1970
}

#[inline(always)]
pub(super) fn first_day_of(month: i64) -> i64 {
    let months = month.clamp(-MOST_DAYS, MOST_DAYS) + MONTHS_BEFORE_1970;
    let (year, month) = (months.div_euclid(12), months.rem_euclid(12));
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    365 * year + leap_days + (153 * month + 2) / 5 - DAYS_BEFORE_1970
}

/// Processors disagree on the sign of a NaN that they make, which an order would show.
#[inline(always)]
pub(super) fn one_nan(number: f64) -> f64 {
    if number.is_nan() { f64::from_bits(0x7ff8 << 48) } else { number }
}

fn starts_character(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

#[inline(always)]
pub(super) fn count_characters(text: &[u8]) -> i64 {
    text.iter().filter(|&&byte| starts_character(byte)).count() as i64
}

/// Where the character of this index begins, or the end of the text if there are fewer.
#[inline(always)]
fn character_offset(text: &[u8], index: i64) -> usize {
    let mut starts = text.iter().enumerate().filter(|(_, byte)| starts_character(**byte));
    starts.nth(index.max(0) as usize).map_or(text.len(), |(offset, _)| offset)
}

/// The characters from `first` up to `end`, which count from 0.
#[inline(always)]
pub(super) fn characters(text: &[u8], first: i64, end: i64) -> &[u8] {
    let rest = &text[character_offset(text, first)..];
    let count = end.saturating_sub(first.max(0));
    if count >= rest.len() as i64 { rest } else { &rest[..character_offset(rest, count)] }
}

/// After a mismatch only the latest `%` need take another character, so the time is at most the product of the lengths.
pub(super) fn like(text: &[u8], pattern: &[u8]) -> bool {
    let (mut at, mut next, mut retry) = (0, 0, None);
    let after_character =
        |at: usize| at + 1 + text[at + 1..].iter().take_while(|&&byte| !starts_character(byte)).count();
    // What follows a `%` is mostly some plain bytes, before whose next occurrence nothing can match.
    let candidate = |at: usize, next: usize| {
        let plain = pattern[next..].split(|byte| matches!(byte, b'%' | b'_' | b'\\')).next().unwrap_or_default();
        find(&text[at..], plain).filter(|_| next < pattern.len()).map_or(text.len(), |skipped| at + skipped)
    };
    while at < text.len() {
        let escapes = usize::from(pattern.get(next) == Some(&b'\\') && next + 1 < pattern.len());
        (at, next) = match (pattern.get(next), retry) {
            (Some(b'%'), _) => *retry.insert((candidate(at, next + 1), next + 1)),
            (Some(b'_'), _) => (after_character(at), next + 1),
            (Some(_), _) if pattern[next + escapes] == text[at] => (at + 1, next + escapes + 1),
            (_, Some((start, resumed))) => *retry.insert((candidate(after_character(start), resumed), resumed)),
            (_, None) => return false,
        };
    }
    pattern[next..].iter().all(|&byte| byte == b'%')
}

/// Where a part first occurs. Setting up a library's search takes longer than going through a short text does. So that is
/// done here, with the part's first and last byte tried at eight places at once.
pub(super) fn find(text: &[u8], part: &[u8]) -> Option<usize> {
    const LONGEST_SHORT_TEXT: usize = 256;
    const ONES: u64 = u64::MAX / 255;
    let (starts, is_match) = ((text.len() + 1).checked_sub(part.len())?, |&at: &usize| text[at..].starts_with(part));
    if text.len() > LONGEST_SHORT_TEXT || part.is_empty() {
        return memchr::memmem::find(text, part);
    } else if starts < 8 {
        return (0..starts).filter(|&at| text[at] == part[0]).find(is_match);
    }
    (0..starts).step_by(8).map(|start| start.min(starts - 8)).find_map(|start| {
        let differing = |byte: usize| word_at(text, (start + byte) as u64) ^ (ONES * u64::from(part[byte]));
        let either = differing(0) | differing(part.len() - 1);
        let zero_bytes = either.wrapping_sub(ONES) & !either & ONES << 7;
        let first = start + zero_bytes.trailing_zeros() as usize / 8;
        (first..start + 8).filter(|&at| text[at] == part[0]).find(is_match)
    })
}

/// Eight bytes from an offset on, with the first as the lowest and zeros past the end.
#[inline(always)]
pub(super) fn word_at(text: &[u8], offset: u64) -> u64 {
    let rest = text.get(offset as usize..).unwrap_or_default();
    match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// A hash of a key's words. Each step folds a product with the seed, so that no keys collide under every seed.
#[inline(always)]
pub(crate) fn hash_words(words: impl Iterator<Item = u64>, seed: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let fold = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        product as u64 ^ (product >> 64) as u64
    };
    fold(words.fold(seed.rotate_left(32), |hash, word| fold(hash ^ word, seed)), GOLDEN_RATIO)
}

#[inline(always)]
pub(super) fn hash_text(text: &[u8], seed: u64) -> u64 {
    let hash_word = |word| hash_words([word].into_iter(), seed);
    (0..text.len() as u64).step_by(8).fold(hash_word(text.len() as u64), |hash, at| hash_word(hash ^ word_at(text, at)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_found_where_it_first_occurs_in_a_text_of_any_length() {
        // Bytes that differ by one are those that a test of eight at once could mistake.
        let all = Vec::from_iter((0..400u64).map(|at| b"abab`\x00\xff"[hash_words([at].into_iter(), 77) as usize % 7]));
        for (length, start, width) in (0..300).flat_map(|it| (0..40).map(move |part| (it, 7 * part + it / 2, part % 9)))
        {
            let (text, part) = (&all[..length], &all[start % 390..][..width]);
            assert_eq!(find(text, part), (0..=length).find(|&at| text[at..].starts_with(part)));
        }
    }

    #[test]
    fn the_calendar_agrees_with_counting_days() {
        let mut day = -2 * DAYS_IN_400_YEARS * 4;
        for month in -12 * 3200..12 * 1200i64 {
            let year = 1970 + month.div_euclid(12);
            let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
            let length =
                [31, 28 + i64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month.rem_euclid(12) as usize];
            assert_eq!((first_day_of(month), month_of(day), month_of(day + length - 1)), (day, month, month));
            day += length;
        }
    }
}
