//! A CPU's hash table of groups.
//!
//! Keys become dense group numbers, apart from the folding of slots. The index holds those numbers, and is probed
//! linearly. A group's key and slots lie side by side, so one cache miss fetches both.

use super::Fold;
use super::slots::States;
use crate::expression::hash_words;
use crate::pipeline::VECTOR_ROWS;

/// An index of so many places takes a small part of the L2 cache.
const MOST_SPARSE_PLACES: usize = 1 << 16;

/// A sparse index settles most rows at their first place. It may be sparser while that keeps it in the cache.
fn places_for(groups: usize) -> usize {
    ((8 * groups).min(MOST_SPARSE_PLACES).max(2 * groups) + VECTOR_ROWS).next_power_of_two()
}

pub(super) struct GroupTable<'a> {
    keys: usize,
    folds: &'a [Fold],
    seed: u64,
    /// The top bits of a hash give its first place. An empty place holds 0.
    index: Vec<u32>,
    /// Group 0 is no group. It takes the rows that find no room, so that folding needs no branch.
    words: Vec<u64>,
    /// For each row of the latest vector.
    pub(super) hashes: Vec<u64>,
    groups: Vec<u32>,
    /// The rows of that vector that found no room.
    pub(super) missed: Vec<u32>,
}

impl<'a> GroupTable<'a> {
    /// It grows if it gets more groups than expected.
    pub(super) fn new(keys: usize, folds: &'a [Fold], seed: u64, expected: usize) -> Self {
        let (index, mut words) = (vec![0; places_for(expected + VECTOR_ROWS)], vec![0; keys + folds.len()]);
        words.reserve((expected + 2 * VECTOR_ROWS) * words.len());
        Self { keys, folds, seed, index, words, hashes: Vec::new(), groups: Vec::new(), missed: Vec::new() }
    }

    fn stride(&self) -> usize {
        self.keys + self.folds.len()
    }

    pub(super) fn len(&self) -> usize {
        self.words.len() / self.stride() - 1
    }

    /// The index keeps its size, since the next use is likely to need as much.
    pub(super) fn clear(&mut self) {
        self.index.fill(0);
        self.words.truncate(self.stride());
    }

    /// Each group's key, and then its slots.
    pub(super) fn entries(&self) -> impl Iterator<Item = &[u64]> + Clone {
        self.words.chunks_exact(self.stride()).skip(1)
    }

    pub(super) fn hash_of(&self, entry: &[u64]) -> u64 {
        hash_words(entry[..self.keys].iter().copied(), self.seed)
    }

    /// Hashes a vector of rows. Its columns are the words of the keys, and then the slots.
    #[inline(always)]
    pub(super) fn hash(&mut self, columns: &[&[u64]]) {
        let (keys, seed) = (&columns[..self.keys], self.seed);
        self.hashes.clear();
        match keys {
            [only] => self.hashes.extend(only.iter().map(|&word| hash_words([word].into_iter(), seed))),
            _ => {
                self.hashes.extend((0..keys[0].len()).map(|row| hash_words(keys.iter().map(|words| words[row]), seed)))
            }
        }
    }

    /// Folds the rows that have just been hashed into their groups. Rows of new groups past the limit are left out.
    #[inline(always)]
    pub(super) fn add(&mut self, columns: &[&[u64]], most_groups: usize) {
        if places_for(self.len()) > self.index.len() {
            self.grow();
        }
        let stride = self.stride();
        // A constant number of words turns each comparison into a few instructions.
        match columns[..self.keys] {
            [only] => self.find(&[only], most_groups),
            [first, second] => self.find(&[first, second], most_groups),
            ref keys => self.find(keys, most_groups),
        }
        let mut states = States { folds: self.folds, words: &mut self.words[self.keys..], stride };
        for (slot, inputs) in columns[self.keys..].iter().enumerate() {
            states.fold(slot, self.groups.iter().map(|&group| group as usize), inputs);
        }
    }

    /// The first two passes have no branch to mispredict, so the cache misses of many rows overlap. They settle the rows
    /// whose group is at their first place, and only the others probe.
    #[inline(always)]
    fn find(&mut self, keys: &[&[u64]], most_groups: usize) {
        let (shift, stride, mut count) = (64 - self.index.len().ilog2(), self.stride(), self.len());
        let Self { index, words, hashes, groups, missed, .. } = self;
        let (index, hashes) = (&mut index[..], &hashes[..]);
        let has_key = |words: &[u64], group: u32, row: usize| {
            keys.iter()
                .enumerate()
                .fold(true, |is_equal, (word, key)| is_equal & (key[row] == words[group as usize * stride + word]))
        };
        groups.clear();
        groups.extend(hashes.iter().map(|&hash| index[(hash >> shift) as usize]));
        let (groups, mut unsettled, mut left) = (&mut groups[..], [0u32; VECTOR_ROWS], 0);
        for (row, &group) in groups.iter().enumerate() {
            unsettled[left % VECTOR_ROWS] = row as u32;
            left += usize::from((group == 0) | !has_key(words, group, row));
        }

        missed.clear();
        words.resize((count + 1 + left) * stride, 0);
        let entries = &mut words[..];
        for row in unsettled[..left].iter().map(|&row| row as usize) {
            let mut place = (hashes[row] >> shift) as usize;
            while index[place] != 0 && !has_key(entries, index[place], row) {
                place = (place + 1) & (index.len() - 1);
            }
            if index[place] == 0 && count < most_groups {
                count += 1;
                keys.iter().enumerate().for_each(|(word, key)| entries[count * stride + word] = key[row]);
                index[place] = count as u32;
            } else if index[place] == 0 {
                missed.push(row as u32);
            }
            groups[row] = index[place];
        }
        words.truncate((count + 1) * stride);
    }

    #[cold]
    fn grow(&mut self) {
        let mut index = vec![0; places_for(self.len())];
        for (entry, group) in self.entries().zip(1..) {
            let mut place = (self.hash_of(entry) >> (64 - index.len().ilog2())) as usize;
            while index[place] != 0 {
                place = (place + 1) & (index.len() - 1);
            }
            index[place] = group;
        }
        self.index = index;
    }
}
