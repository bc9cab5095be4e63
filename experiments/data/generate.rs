//! Generated relations.

use std::sync::Arc;

use arrow_array::{ArrayRef, PrimitiveArray};
use arrow_schema::{DataType, Field};
use bytemuck::Pod;
use rand::SeedableRng;
use rand_distr::{Distribution as _, Zipf};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use super::random::{Permutation, random, random_up_to, scatter};
use super::{Number, with_number};
use crate::config::{Count, Keys};
use crate::failure::Result;

pub(super) const KEYS: &[&str] = &[
    "generate",
    "rows",
    "type",
    "seed",
    "domain",
    "theta",
    "match_rate",
    "duplicates",
    "value_columns",
    "value_domain",
    "write_rate",
    "sparse",
];

const MOST_VALUE_COLUMNS: usize = 1024;

/// Zipf keys are drawn in blocks of so many, each from its own generator.
const BLOCK_ROWS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Distribution {
    Unique,
    Uniform,
    Zipf,
    Sorted,
    Constant,
}

/// What a source's place in its operator gives it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Defaults {
    pub(super) seed: u64,
    pub(super) domain: Option<u64>,
    pub(super) write_rate: Option<f64>,
}

#[derive(Clone, Debug)]
pub(super) struct Generator {
    distribution: Distribution,
    pub(super) rows: u64,
    key_type: DataType,
    seed: u64,
    /// The largest key, as a whole number, or as its bits if `is_full`.
    largest: u64,
    is_full: bool,
    /// Whether the keys are scattered over their whole type.
    is_sparse: bool,
    theta: f64,
    /// The share of rows whose key stays within the domain. The others have the domain added.
    match_rate: f64,
    /// So many rows all get one key.
    duplicates: u64,
    value_columns: usize,
    /// The largest value, if the values are drawn at random and are not the rows' positions.
    largest_value: Option<u64>,
    /// The share of rows whose value is 1. The others' is then 0, and not their position.
    write_rate: Option<f64>,
}

impl Generator {
    pub(super) fn parse(keys: &Keys, defaults: Defaults) -> Result<Self> {
        use Distribution::*;
        let names =
            [("unique", Unique), ("uniform", Uniform), ("zipf", Zipf), ("sorted", Sorted), ("constant", Constant)];
        let distribution = keys.choice("generate", &names)?.ok_or_else(|| keys.missing("generate"))?;
        let types = [
            ("i32", DataType::Int32),
            ("u32", DataType::UInt32),
            ("i64", DataType::Int64),
            ("u64", DataType::UInt64),
            ("f32", DataType::Float32),
            ("f64", DataType::Float64),
        ];
        let key_type = keys.choice("type", &types)?.unwrap_or(DataType::UInt32);
        let Count(rows) = keys.require("rows")?;

        let all_bits = u64::MAX >> (64 - 8 * key_type.primitive_width().unwrap_or(8));
        let spans_type = |key| matches!(keys.get::<String>(key), Ok(Some(text)) if text.eq_ignore_ascii_case("full"));
        let is_full = spans_type("domain");
        let given = if is_full { None } else { keys.positive("domain")? };
        // Unique keys need a domain as large as their rows, whatever the other side has.
        let usual = defaults.domain.unwrap_or(rows).max(if distribution == Unique { rows } else { 1 });
        let largest = if is_full { all_bits } else { given.unwrap_or(usual).saturating_sub(1) };
        let most = match key_type {
            // Past these, two whole numbers can round to one float.
            DataType::Float32 if distribution == Unique => 1 << f32::MANTISSA_DIGITS,
            DataType::Float64 if distribution == Unique => 1 << f64::MANTISSA_DIGITS,
            DataType::Float32 | DataType::Float64 => u64::MAX,
            _ => all_bits >> u32::from(key_type.is_signed_integer()),
        };
        let match_rate = keys.get("match_rate")?.unwrap_or(1.0);
        if !(0.0..=1.0).contains(&match_rate) || (is_full && match_rate < 1.0) {
            return Err(keys.error("match_rate", "must be from 0 to 1, and below 1 needs keys beyond the `domain`"));
        }
        let drawn = if distribution == Constant { 0 } else { u128::from(largest) };
        let highest = drawn + if match_rate < 1.0 { u128::from(largest) + 1 } else { 0 };
        if !is_full && highest > most.into() {
            return Err(keys.error(
                "type",
                format!("keys up to {highest} do not fit {key_type}; use a wider type, or a smaller `domain`"),
            ));
        }
        if distribution == Unique && rows.saturating_sub(1) > largest {
            return Err(keys.error("domain", format!("there are not {rows} unique keys in it")));
        }

        let theta = keys.get("theta")?.unwrap_or(1.0);
        if !(0.0..=100.0).contains(&theta) {
            return Err(keys.error("theta", "must be from 0 to 100"));
        }
        let value_columns = keys.get("value_columns")?.unwrap_or(1);
        if value_columns > MOST_VALUE_COLUMNS {
            return Err(keys.error("value_columns", format!("must be at most {MOST_VALUE_COLUMNS}")));
        }
        let Count(duplicates) = keys.get("duplicates")?.unwrap_or(Count(0));
        if duplicates > rows {
            return Err(keys.error("duplicates", format!("must be at most the {rows} rows")));
        }
        let write_rate = keys.get("write_rate")?.or(defaults.write_rate);
        if write_rate.is_some_and(|rate| !(0.0..=1.0).contains(&rate)) {
            return Err(keys.error("write_rate", "must be from 0 to 1"));
        }
        let largest_value = match spans_type("value_domain") {
            true => Some(all_bits),
            false => keys.positive("value_domain")?.map(|domain| domain - 1),
        };
        if largest_value.is_some_and(|largest| largest > all_bits) {
            return Err(keys.error("value_domain", "must fit the values, which are as wide as the keys"));
        }
        let is_sparse = keys.get("sparse")?.unwrap_or(false);
        if is_sparse && key_type.is_floating() {
            return Err(keys.error("sparse", "needs keys of an integer type"));
        }
        let seed = keys.get("seed")?.map_or(defaults.seed, |Count(seed)| seed);
        Ok(Self {
            distribution,
            rows,
            key_type,
            seed,
            largest,
            is_full,
            is_sparse,
            theta,
            match_rate,
            duplicates,
            value_columns,
            largest_value,
            write_rate,
        })
    }

    /// Of `u32` keys alone.
    fn plain(distribution: Distribution, rows: u64, domain: u64, theta: f64, seed: u64) -> Self {
        Self {
            distribution,
            rows,
            key_type: DataType::UInt32,
            seed,
            largest: domain - 1,
            is_full: false,
            is_sparse: false,
            theta,
            match_rate: 1.0,
            duplicates: 0,
            value_columns: 0,
            largest_value: None,
            write_rate: None,
        }
    }

    /// The key, and then the values.
    pub(super) fn fields(&self) -> Vec<Field> {
        let value_type = if self.is_narrow() { DataType::UInt32 } else { DataType::UInt64 };
        let value = |index| {
            Field::new(
                if index == 0 { "value".to_owned() } else { format!("value_{index}") },
                value_type.clone(),
                false,
            )
        };
        std::iter::once(Field::new("key", self.key_type.clone(), false))
            .chain((0..self.value_columns).map(value))
            .collect()
    }

    pub(super) fn columns(&self) -> Vec<ArrayRef> {
        let keys = with_number!(K = &self.key_type, array(self.keys::<K>()));
        let value = |row| match (self.write_rate, self.largest_value) {
            (Some(rate), _) => happens(self.seed.rotate_left(16), row, rate).into(),
            (_, Some(largest)) => random_up_to(self.seed.rotate_left(16), row, largest),
            _ => row,
        };
        let column = || match self.is_narrow() {
            true => array(self.each_row(|row| value(row) as u32)),
            false => array(self.each_row(value)),
        };
        let values = (self.value_columns > 0).then(column).into_iter().cycle().take(self.value_columns);
        std::iter::once(keys).chain(values).collect()
    }

    fn is_narrow(&self) -> bool {
        self.key_type.primitive_width() == Some(4)
    }

    fn keys<K: Number>(&self) -> Vec<K> {
        let key = |row: u64, number: u64| {
            let misses = self.match_rate < 1.0 && !happens(!self.seed, row, self.match_rate);
            let number = number + if misses { self.largest + 1 } else { 0 };
            match () {
                () if self.is_sparse => low_bits(scatter(number, 8 * size_of::<K>() as u32)),
                () if self.is_full => low_bits(number),
                () => K::from_whole(number),
            }
        };
        let permutation = Permutation::new(self.seed, self.largest);
        let mut keys: Vec<K> = match self.distribution {
            Distribution::Unique => self.each_row(|row| key(row, permutation.get(row))),
            Distribution::Uniform | Distribution::Sorted => {
                self.each_row(|row| key(row, random_up_to(self.seed, row, self.largest)))
            }
            Distribution::Zipf | Distribution::Constant => self.each_row(|row| key(row, 0)),
        };
        if self.distribution == Distribution::Zipf {
            let zipf = Zipf::new(self.largest as f64 + 1.0, self.theta).expect("the domain and theta were checked");
            keys.par_chunks_mut(BLOCK_ROWS).enumerate().for_each(|(block, keys)| {
                let mut generator = Xoshiro256PlusPlus::seed_from_u64(random(self.seed, block as u64));
                let rank = |sample: f64| ((sample - 1.0) as u64).min(self.largest);
                for (place, row) in keys.iter_mut().zip((block * BLOCK_ROWS) as u64..) {
                    *place = key(row, permutation.get(rank(zipf.sample(&mut generator))));
                }
            });
        }
        let scattered = Permutation::new(self.seed.rotate_left(32), self.rows.saturating_sub(1));
        for copy in 1..self.duplicates {
            keys[scattered.get(copy) as usize] = keys[scattered.get(0) as usize];
        }
        if self.distribution == Distribution::Sorted {
            keys.par_sort_unstable_by_key(|key| key.rank());
        }
        keys
    }

    fn each_row<T: Send>(&self, value: impl Fn(u64) -> T + Sync) -> Vec<T> {
        (0..self.rows as usize).into_par_iter().map(|row| value(row as u64)).collect()
    }
}

/// The keys of `generate = "zipf"`.
pub(crate) fn zipf_keys(rows: u64, domain: u64, theta: f64, seed: u64) -> Vec<u32> {
    Generator::plain(Distribution::Zipf, rows, domain, theta, seed).keys()
}

fn happens(seed: u64, row: u64, rate: f64) -> bool {
    ((random(seed, row) >> 11) as f64) < rate * 2f64.powi(53)
}

pub(crate) fn low_bits<T: Pod>(value: u64) -> T {
    bytemuck::pod_read_unaligned(&value.to_le_bytes()[..size_of::<T>()])
}

fn array<N: Number>(values: Vec<N>) -> ArrayRef {
    Arc::new(PrimitiveArray::<N::Arrow>::new(values.into(), None))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(distribution: Distribution, theta: f64, threads: usize) -> Vec<u32> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| Generator::plain(distribution, 200_000, 1000, theta, 1).keys())
    }

    #[test]
    fn data_does_not_depend_on_the_thread_count() {
        for distribution in [Distribution::Uniform, Distribution::Zipf, Distribution::Sorted] {
            assert_eq!(keys(distribution, 1.0, 1), keys(distribution, 1.0, 5));
        }
    }

    #[test]
    fn zipf_frequencies_follow_the_law() {
        for theta in [0.0, 0.5, 1.0, 1.5] {
            let mut counts = [0.0f64; 1000];
            keys(Distribution::Zipf, theta, 2).iter().for_each(|&key| counts[key as usize] += 1.0);
            let total_weight: f64 = (1..=1000).map(|rank| f64::from(rank).powf(-theta)).sum();
            for rank in [1, 2, 10] {
                let expected = 200_000.0 * (rank as f64).powf(-theta) / total_weight;
                let found = counts[Permutation::new(1, 999).get(rank - 1) as usize];
                assert!(
                    (found - expected).abs() < 5.0 * expected.sqrt(),
                    "rank {rank} at {theta}: {found} for {expected}"
                );
            }
        }
    }
}
