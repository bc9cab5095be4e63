//! Seeded random tables, and random queries on them that neither overflow nor divide by zero.

use std::sync::Arc;

use arrow_array::*;
use arrow_schema::DataType;
use crosslane_sql::types::cast;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

const WORDS: &[&str] = &[
    "",
    "a",
    "ab",
    "abc",
    "b%",
    "a_c",
    "é",
    "😀x",
    "Zürich",
    "the same long beginning of 1",
    "the same long beginning of 2",
];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Integer,
    Decimal,
    Float,
    Text,
    Date,
    Timestamp,
    Boolean,
}
use Kind::*;

const KINDS: &[Kind] = &[Integer, Integer, Decimal, Float, Text, Date, Timestamp, Boolean];

pub(crate) struct Generator(Xoshiro256PlusPlus);

impl Generator {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap().clone()
    }

    /// Numbers around zero, in a range and with a share of nulls that differ from column to column.
    fn numbers(&mut self, rows: usize, most: i64) -> Vec<Option<i64>> {
        let (span, nulls) = (self.pick(&[2, 40, most]).min(most), self.pick(&[0.0, 0.0, 0.1, 0.9]));
        (0..rows).map(|_| Some(self.0.random_range(-span..=span)).filter(|_| !self.0.random_bool(nulls))).collect()
    }

    pub(crate) fn table(&mut self, rows: usize) -> RecordBatch {
        let mut column = |most, convert: &dyn Fn(Vec<Option<i64>>) -> ArrayRef, to: DataType| {
            cast(&convert(self.numbers(rows, most)), &to).unwrap()
        };
        let whole = |numbers| Arc::new(Int64Array::from(numbers)) as ArrayRef;
        let mapped = |map: fn(i64) -> i64| {
            move |numbers: Vec<Option<i64>>| whole(numbers.into_iter().map(|it| it.map(map)).collect())
        };
        let eighths = |numbers: Vec<Option<i64>>| {
            Arc::new(Float64Array::from_iter(numbers.into_iter().map(|it| Some(it? as f64 / 8.0)))) as ArrayRef
        };
        let text = |numbers: Vec<Option<i64>>| {
            let word = |number: i64| {
                format!(
                    "{}{}",
                    WORDS[number.rem_euclid(WORDS.len() as i64) as usize],
                    if number > 40 { number.to_string() } else { String::new() }
                )
            };
            Arc::new(StringArray::from_iter(numbers.into_iter().map(|it| it.map(word)))) as ArrayRef
        };
        let columns = [
            ("tiny", column(127, &whole, DataType::Int8)),
            ("small", column(30_000, &mapped(i64::abs), DataType::UInt16)),
            ("whole", column(10_000, &whole, DataType::Int32)),
            ("big", column(1000, &whole, DataType::Int64)),
            ("sparse", column(1 << 20, &mapped(|it| it.wrapping_mul(0x1234_5678_9abc_def1)), DataType::Int64)),
            ("price", column(8000, &eighths, DataType::Decimal128(9, 2))),
            ("wide", column(8000, &eighths, DataType::Decimal128(22, 4))),
            ("single", column(8000, &eighths, DataType::Float32)),
            ("ratio", column(8000, &eighths, DataType::Float64)),
            ("word", column(5000, &text, DataType::Utf8)),
            ("tag", column(40, &text, DataType::Utf8View)),
            ("day", cast(&column(40_000, &whole, DataType::Int32), &DataType::Date32).unwrap()),
            (
                "moment",
                column(
                    40_000,
                    &mapped(|it| it * 86_399_123_457),
                    DataType::Timestamp(arrow_schema::TimeUnit::Microsecond, None),
                ),
            ),
            ("flag", column(1, &whole, DataType::Boolean)),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true))).unwrap()
    }

    /// Fills each `{x}` of a form with an expression of the kind whose letter it has.
    fn fill(&mut self, forms: &[&str], depth: u32) -> String {
        let form = self.pick(forms);
        let mut pieces = form.split('{');
        let start = pieces.next().unwrap().to_owned();
        pieces.fold(start, |text, piece| {
            let filled = match &piece[..1] {
                "n" => self.0.random_range(-9..40).to_string(),
                "w" => format!("'{}'", self.pick(WORDS)),
                "c" => self.pick(&["=", "<>", "<", "<=", ">", ">=", "is distinct from"]).to_owned(),
                letter => self.expression(
                    [Integer, Decimal, Float, Text, Date, Timestamp, Boolean]["idftamb".find(letter).unwrap()],
                    depth,
                ),
            };
            text + &filled + &piece[2..]
        })
    }

    fn expression(&mut self, kind: Kind, depth: u32) -> String {
        let (letter, columns, forms): (_, &[&str], &[&str]) = match kind {
            Integer => (
                "i",
                &["big", "cast(tiny as bigint)", "cast(small as bigint)", "cast(whole as bigint)"],
                &[
                    "{i} + {i}",
                    "{i} - {n}",
                    "{i} * {n}",
                    "{i} / nullif({i}, 0)",
                    "{i} % nullif({i}, 0)",
                    "- {i}",
                    "abs({i})",
                    "cast({d} as bigint)",
                    "cast({f} as bigint)",
                    "cast(length({t}) as bigint)",
                    "{a} - {a}",
                    "cast(try_cast({i} as tinyint) as bigint)",
                    "cast(extract(year from {a}) as bigint)",
                    "cast(date_part('week', {m}) as bigint)",
                    "cast(date_part('dow', {a}) as bigint)",
                    "cast(extract(minute from {m}) as bigint)",
                ],
            ),
            Decimal => (
                "d",
                &["price", "wide"],
                &[
                    "{d} + {d}",
                    "{d} - 0.25",
                    "{d} * 1.5",
                    "price * price",
                    "price / nullif({i}, 0)",
                    "{d} % 7.5",
                    "abs({d})",
                    "round({d}, 1)",
                    "cast({d} as decimal(30, 1))",
                    "cast({i} as decimal(20, 2))",
                    "floor({d})",
                    "ceil({d})",
                ],
            ),
            Float => (
                "f",
                &["ratio", "cast(single as double)"],
                &[
                    "{f} + {f}",
                    "{f} * {n} + 1",
                    "{f} / 4",
                    "abs({f})",
                    "round({f})",
                    "floor({f})",
                    "trunc({f}, 1)",
                    "sqrt(abs({f}))",
                    "cast({i} as double)",
                    "cast({d} as double)",
                ],
            ),
            Text => {
                ("t", &["word", "tag"], &["substr({t}, {n})", "substring({t} from {i} % 5 for 2)", "nullif({t}, {w})"])
            }
            Date => ("a", &["day"], &["{a} + interval '{n}' month", "{a} - interval '{n}' day", "cast({m} as date)"]),
            Timestamp => (
                "m",
                &["moment"],
                &[
                    "date_trunc('month', {m})",
                    "date_trunc('hour', {m})",
                    "{m} + interval '{n}' hour",
                    "{m} - interval '{n}' year",
                ],
            ),
            Boolean => (
                "b",
                &["flag", "big > 0", "word is not null", "sparse < 0"],
                &[
                    "{b} and {b}",
                    "{b} or {b}",
                    "not {b}",
                    "{i} {c} {i}",
                    "{i} {c} {n}",
                    "{d} {c} {d}",
                    "{d} {c} {i}",
                    "{f} {c} {f}",
                    "{t} {c} {t}",
                    "{t} {c} {w}",
                    "{a} {c} date '1970-02-01'",
                    "{m} {c} {m}",
                    "{i} between {n} and {n}",
                    "{i} in ({n}, {n}, {n}, {n}, 0)",
                    "{i} not in ({n}, 1, 2, 3, null)",
                    "{t} in ({w}, {w}, {w}, {w})",
                    "{t} like 'a%'",
                    "{t} not like '%c'",
                    "{t} like '_'",
                    "{t} like '%a_c%'",
                    "{t} like '%\\%%'",
                    "starts_with({t}, {w})",
                    "{d} is null",
                ],
            ),
        };
        let own = format!("{{{letter}}}");
        let any = [
            format!("case when {{b}} then {own} else {own} end"),
            format!("case when {{b}} then {own} end"),
            format!("coalesce({own}, {own})"),
        ];
        let text = match self.0.random_range(0..10) {
            _ if depth == 0 => self.pick(columns).to_owned(),
            0..3 => self.pick(columns).to_owned(),
            3 => self.fill(&any.each_ref().map(String::as_str), depth - 1),
            _ => self.fill(forms, depth - 1),
        };
        format!("({text})")
    }

    fn values(&mut self, count: std::ops::Range<usize>, depth: u32) -> Vec<String> {
        let value = |this: &mut Self| match (this.0.random_bool(0.15), this.pick(KINDS)) {
            (true, _) => this.pick(&["sparse", "tiny", "small", "single"]).to_owned(),
            (_, kind) => this.expression(kind, depth),
        };
        (0..self.0.random_range(count)).map(|_| value(self)).collect()
    }

    fn aggregate(&mut self) -> String {
        let call = self.fill(
            &[
                "count(*)",
                "count({t})",
                "count(distinct {i})",
                "count(distinct {t})",
                "sum({i})",
                "sum({d})",
                "sum({f})",
                "sum(distinct {i})",
                "avg({i})",
                "avg({d})",
                "avg({f})",
                "min({i})",
                "max(sparse)",
                "min({d})",
                "max({f})",
                "min({t})",
                "max({a})",
                "min({m})",
                "bool_or({b})",
                "var_samp({f})",
                "stddev_pop({i})",
            ],
            1,
        );
        if self.0.random_bool(0.2) { call + &self.fill(&[" filter (where {b})"], 1) } else { call }
    }

    /// A condition between a row of `a` and one of `b`.
    fn match_of(&mut self, a: &str, b: &str) -> String {
        const KEYS: &[[&str; 2]] = &[
            ["tiny", "whole"],
            ["big", "big"],
            ["small", "big % 7"],
            ["sparse", "sparse"],
            ["price", "wide"],
            ["ratio", "ratio"],
            ["word", "tag"],
            ["tag", "tag"],
            ["day", "day"],
            ["flag", "flag"],
        ];
        let equals = self.pick(&["=", "=", "=", "is not distinct from"]);
        let keys = Vec::from_iter((0..self.pick(&[0, 1, 1, 1, 2])).map(|_| self.pick(KEYS)));
        let mut terms = Vec::from_iter(keys.iter().map(|[own, other]| format!("({a}.{own} {equals} {b}.{other})")));
        if terms.is_empty() || self.0.random_bool(0.4) {
            let form =
                self.pick(&["A.big < B.whole", "A.word <> B.word", "(A.flag or B.price > 0)", "upper(A.tag) > B.tag"]);
            terms.push(form.replace('A', a).replace('B', b));
        }
        terms.join(" and ")
    }

    /// A join of `t` with `u`, and of that with `u` again up to `depth` times, which has the columns of one table.
    fn joined(&mut self, depth: u32) -> String {
        let left = if depth == 0 { "t".to_owned() } else { self.joined(depth - 1) };
        let right = self.fill(&["u", "u", "(select * from u where {b})"], 1);
        let (on, schema) = (self.match_of("a", "b"), self.table(0).schema());
        let subquery = |columns: &str| format!("(select {columns} from {right} as b where {on})");
        let test = match self.0.random_range(0..14) {
            0 => format!("exists {}", subquery("1")),
            1 => format!("not exists {}", subquery("1")),
            2 => format!("a.flag or exists {}", subquery("1")),
            3 => format!("a.tiny not in (select whole from {right})"),
            4 => format!("a.price < (select avg(wide) from {right})"),
            _ => {
                let names = schema.fields().iter().map(|field| format!("{}.{}", self.pick(&["a", "b"]), field.name()));
                let (names, kind) =
                    (Vec::from_iter(names).join(", "), self.pick(&["", "", "", "left", "right", "full"]));
                return format!("(select {names} from {left} as a {kind} join {right} as b on {on})");
            }
        };
        format!("(select * from {left} as a where {test})")
    }

    /// On the tables `t` and `u`.
    pub(crate) fn join_query(&mut self) -> String {
        let depth = self.pick(&[0, 1, 1, 2]);
        let source = self.joined(depth);
        self.query_on(&source)
    }

    /// On the table `t`.
    pub(crate) fn query(&mut self) -> String {
        let source = self.fill(
            &[
                "t",
                "t",
                "t where {b}",
                "t where {b}",
                "(select * from t where {b} union all select * from t where {b})",
            ],
            2,
        );
        self.query_on(&source)
    }

    fn query_on(&mut self, source: &str) -> String {
        let (start, mut columns, keys) = match self.0.random_range(0..10) {
            0..3 => ("select", self.values(1..5, 3), 0),
            3 => ("select distinct", self.values(1..3, 1), 0),
            _ => {
                let keys = self.values(0..4, 1);
                let aggregates = Vec::from_iter((0..self.0.random_range(1..5)).map(|_| self.aggregate()));
                ("select", [keys.clone(), aggregates].concat(), keys.len())
            }
        };
        // The order of sums of floats would depend on their rounding.
        let sortable = if keys > 0 { keys } else { columns.len() };
        columns.iter_mut().enumerate().for_each(|(index, column)| *column += &format!(" as c{index}"));
        let mut query = format!("{start} {} from {source}", columns.join(", "));
        if keys > 0 {
            query += &format!(" group by {}", Vec::from_iter((1..=keys).map(|key| key.to_string())).join(", "));
        }
        if self.0.random_bool(0.5) {
            let directions = ["", " desc", " nulls first", " desc nulls last"];
            let order = Vec::from_iter(
                (0..self.0.random_range(1..=sortable)).map(|key| format!("c{key}{}", self.pick(&directions))),
            );
            query += &format!(" order by {}", order.join(", "));
        }
        query + self.pick(&["", "", "", " limit 1", " limit 20", " limit 300 offset 7"])
    }
}
