//! The random numbers and strings of TPC-C (clauses 2.1.6 and 4.3.2).

use std::ops::RangeInclusive;

use super::rows::{Address, padded};
use crate::data::random::{random, random_up_to};

/// The draws for one row or request, which do not depend on how threads share those.
pub(super) struct Dice {
    /// Of the whole run.
    seed: u64,
    stream: u64,
    draws: u64,
}

impl Dice {
    /// For the thing of this kind, such as `"item"`, and this number.
    pub(super) fn new(seed: u64, kind: &str, number: u64) -> Self {
        Self {
            seed,
            stream: random(kind.bytes().fold(seed, |seed, letter| random(seed, letter.into())), number),
            draws: 0,
        }
    }

    pub(super) fn among(&mut self, numbers: RangeInclusive<u32>) -> u32 {
        self.draws += 1;
        numbers.start() + random_up_to(self.stream, self.draws, (numbers.end() - numbers.start()).into()) as u32
    }

    pub(super) fn below(&mut self, count: u32) -> u32 {
        self.among(0..=count - 1)
    }

    pub(super) fn percent(&mut self, chance: u32) -> bool {
        self.below(100) < chance
    }

    /// `NURand`, whose constant is fixed for each `mask` by the seed, and then moved by `shift`.
    fn non_uniform(&mut self, mask: u32, numbers: RangeInclusive<u32>, shift: u32) -> u32 {
        let constant = random_up_to(self.seed, mask.into(), (mask / 2).into()) as u32 + shift;
        ((self.among(0..=mask) | self.among(numbers.clone())) + constant) % (numbers.end() - numbers.start() + 1)
    }

    pub(super) fn item(&mut self) -> u32 {
        self.non_uniform(8191, 1..=super::rows::ITEMS, 0)
    }

    /// Within a district.
    pub(super) fn customer(&mut self) -> u32 {
        self.non_uniform(1023, 1..=super::rows::CUSTOMERS, 0)
    }

    /// The specification wants other names to be frequent in requests than in the database.
    pub(super) fn last_name(&mut self, is_for_request: bool) -> [u8; 16] {
        last_name(self.non_uniform(255, 0..=999, if is_for_request { 100 } else { 0 }))
    }

    pub(super) fn text<const N: usize>(&mut self, lengths: RangeInclusive<u32>) -> [u8; N] {
        self.string(lengths, b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789")
    }

    pub(super) fn digits<const N: usize>(&mut self, length: u32) -> [u8; N] {
        self.string(length..=length, b"0123456789")
    }

    fn string<const N: usize>(&mut self, lengths: RangeInclusive<u32>, alphabet: &[u8]) -> [u8; N] {
        let (length, first) = (self.among(lengths), self.draws);
        self.draws += u64::from(length.div_ceil(8));
        let bytes = (first + 1..=self.draws).flat_map(|draw| random(self.stream, draw).to_le_bytes());
        padded(bytes.take(length as usize).map(|byte| alphabet[usize::from(byte) * alphabet.len() / 256]))
    }

    /// A tenth of these have the word ORIGINAL somewhere.
    pub(super) fn data(&mut self) -> [u8; 52] {
        let length = self.among(26..=50);
        let mut data: [u8; 52] = self.text(length..=length);
        if self.percent(10) {
            data[self.among(0..=length - 8) as usize..][..8].copy_from_slice(b"ORIGINAL");
        }
        data
    }

    pub(super) fn address(&mut self) -> Address {
        let (streets, city, state) = ([(); 2].map(|()| self.text(10..=20)), self.text(10..=20), self.text(2..=2));
        Address { streets, city, state, zip: padded(self.digits::<4>(4).into_iter().chain(*b"11111")) }
    }
}

/// Each digit of a number below 1000 stands for a syllable.
pub(super) fn last_name(number: u32) -> [u8; 16] {
    const SYLLABLES: [&str; 10] = ["BAR", "OUGHT", "ABLE", "PRI", "PRES", "ESE", "ANTI", "CALLY", "ATION", "EING"];
    padded([100, 10, 1].into_iter().flat_map(|unit| SYLLABLES[(number / unit % 10) as usize].bytes()))
}
