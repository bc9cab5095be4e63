//! `ORDER BY` and top-k against the standard library's stable sort.

use std::cmp::Ordering;

use crosslane_operators::query::*;
use crosslane_operators::runtime::schedule::Devices;
use proptest::prelude::*;

use super::common::{self, Setting, check, scaled, scramble};
use super::{answer, rows_in};
use crate::on_all_devices;

on_all_devices!(random_orders_are_right, top_k_sorts_few_rows_whatever_their_order, several_values_move_as_bundles);

/// Whether it descends, and whether its nulls come first.
type Direction = (bool, bool);

fn compare<T>(
    a: &Option<T>,
    b: &Option<T>,
    (descends, nulls_first): Direction,
    order: fn(&T, &T) -> Ordering,
) -> Ordering {
    match (a, b) {
        (Some(a), Some(b)) if descends => order(b, a),
        (Some(a), Some(b)) => order(a, b),
        _ if nulls_first => a.is_some().cmp(&b.is_some()),
        _ => b.is_some().cmp(&a.is_some()),
    }
}

fn random_orders_are_right(devices: Devices) {
    const NAMES: [&str; 5] = ["small", "float", "short", "long", "wide"];
    let keys = prop::collection::vec((0..NAMES.len(), any::<Direction>()), 1..4);
    let window = (0..4u64, prop::sample::select(&[0, 1, 10, u64::MAX, u64::MAX]));
    check(
        40,
        (Setting::strategy(devices), common::rows(), keys, window, any::<bool>()),
        |(setting, rows, keys, (offset, limit), encodes)| {
            let draws = |salt: u64| {
                (0..rows as u64 / 4).map(move |row| Some(scramble(row << 3 | salt)).filter(|draw| draw % 9 > 0))
            };
            let small = Vec::from_iter(draws(0).map(|draw| draw.map(|draw| (draw % 5) as i16 - 2)));
            let floats = [-f64::NAN, f64::NEG_INFINITY, -1.5, -0.0, 0.0, 2.0, f64::NAN];
            let float = Vec::from_iter(draws(1).map(|draw| draw.map(|draw| floats[draw as usize % 7])));
            let short =
                Vec::from_iter(draws(2).map(|draw| {
                    draw.map(|draw| ["", "\0", "a", "a\0", "é", "abcdefgh", "abcdefghi"][draw as usize % 7])
                }));
            let long = Vec::from_iter(draws(3).map(|draw| draw.map(|draw| format!("{:>40}", draw % 100_000))));
            let wide = Vec::from_iter(draws(4).map(|draw| draw.map(|draw| i128::from(draw as i64) * 1_000_003)));
            let columns = [
                Column::nullable(small.clone()),
                Column::nullable(float.clone()),
                Column::nullable(short.clone()),
                Column::nullable(long.clone()),
                Column::nullable(wide.clone()),
            ];
            let table = Table::new(NAMES.into_iter().zip(columns).chain([("row", Column::new(0..small.len() as u32))]))
                .unwrap();

            let mut expected = Vec::from_iter(0..small.len());
            expected.sort_by(|&a, &b| {
                let by = |&(key, direction): &(usize, Direction)| match key {
                    0 => compare(&small[a], &small[b], direction, Ord::cmp),
                    1 => compare(&float[a], &float[b], direction, f64::total_cmp),
                    2 => compare(&short[a], &short[b], direction, Ord::cmp),
                    3 => compare(&long[a], &long[b], direction, Ord::cmp),
                    _ => compare(&wide[a], &wide[b], direction, Ord::cmp),
                };
                keys.iter().map(by).fold(Ordering::Equal, Ordering::then)
            });
            let expected = || expected.iter().copied().skip(offset as usize).take(limit as usize);
            let order = keys.iter().map(|&(key, (descends, nulls_first))| {
                OrderKey::from(column(NAMES[key])).descending(descends).nulls_first(nulls_first)
            });
            let query = Query::scan(&setting.table(&table, encodes)).sort(order).unwrap().offset(offset).limit(limit);
            let result = setting.run(&query).unwrap().value;
            assert!(result.to_vec("row").unwrap().into_iter().eq(expected().map(|row| Some(row as u32))));
            assert!(result.to_vec("small").unwrap().into_iter().eq(expected().map(|row| small[row])));
            assert!(result.to_vec("long").unwrap().into_iter().eq(expected().map(|row| long[row].clone())));
            assert!(result.to_vec("wide").unwrap().into_iter().eq(expected().map(|row| wide[row])));
            let bits = |float: Option<f64>| float.map(f64::to_bits);
            assert!(result.to_vec("float").unwrap().into_iter().map(bits).eq(expected().map(|row| bits(float[row]))));
        },
    );
}

fn top_k_sorts_few_rows_whatever_their_order(devices: Devices) {
    let rows = scaled(400_000) as u64;
    let shapes: [fn(u64) -> u64; 4] = [|row| row, |row| !row, scramble, |row| row % 2];
    for shape in shapes {
        let mut values = Vec::from_iter((0..rows).map(shape));
        let table = Table::new([("n", Column::new(values.clone()))]).unwrap();
        let outcome = answer(devices, &table, |query| Ok(query.sort([column("n").descending()])?.limit(100))).unwrap();
        values.sort_unstable();
        assert!(outcome.value.to_vec("n").unwrap().into_iter().eq(values.into_iter().rev().take(100).map(Some)));
        assert!((100..500).contains(&rows_in(&outcome.report, "sort")), "{:?}", outcome.report);
    }
}

fn several_values_move_as_bundles(devices: Devices) {
    // Bundles begin at 2^22 rows, which an emulated GPU would take minutes to sort.
    let rows = if common::is_instrumented() || devices != Devices::Gpu { 5000 } else { (1u64 << 22) + 77 };
    let keys = || (0..rows).map(|row| scramble(row) % 1_000_000);
    let wide = |salt: u64| Column::new(keys().map(|key| scramble(key ^ salt)));
    let narrow =
        [("a", Column::new(keys().map(|key| key as u8))), ("b", Column::new(keys().map(|key| scramble(key) as u32)))];
    let table = Table::new(
        [("key", Column::new(keys())), ("c", wide(1)), ("d", wide(2)), ("e", wide(3)), ("f", wide(4))]
            .into_iter()
            .chain(narrow),
    );
    let setting = Setting::usual(devices);
    let result =
        setting.run(&Query::scan(&setting.table(&table.unwrap(), false)).sort([column("key")]).unwrap()).unwrap().value;
    let [key, a, b, c, f] = ["key", "a", "b", "c", "f"]
        .map(|name| Vec::from_iter(result.to_vec::<u64>(name).unwrap().into_iter().flatten()));
    assert!(key.len() as u64 == rows && key.is_sorted());
    let expected = |key: u64| [key % 256, scramble(key) % (1 << 32), scramble(key ^ 1), scramble(key ^ 4)];
    assert!((0..key.len()).all(|row| [a[row], b[row], c[row], f[row]] == expected(key[row])));
}
