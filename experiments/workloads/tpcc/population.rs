//! The rows that TPC-C starts from (clause 4.3.3).

use rayon::prelude::*;

use super::dice::{Dice, last_name};
use super::rows::*;
use crate::data::random::Permutation;

/// Of a district's first orders, so many have been delivered.
pub(super) const DELIVERED_ORDERS: u32 = 2100;

/// What each customer has paid at the start.
const FIRST_PAYMENT: i64 = 1000;

fn table<T: Send>(seed: u64, name: &str, rows: u32, row: impl Fn(&mut Dice, u32) -> T + Sync) -> Vec<T> {
    (0..rows).into_par_iter().map(|number| row(&mut Dice::new(seed, name, number.into()), number)).collect()
}

pub(super) fn catalogue(warehouses: u32, seed: u64) -> Catalogue {
    let site =
        |dice: &mut Dice, _| Site { tax: dice.among(0..=2000), name: dice.text(6..=10), address: dice.address() };
    let item = |dice: &mut Dice, _| Item {
        image: dice.among(1..=10_000),
        price: dice.among(100..=10_000),
        name: dice.text(14..=24),
        data: dice.data(),
    };
    let customer = |dice: &mut Dice, number| Customer {
        first: dice.text(8..=16),
        last: if number % CUSTOMERS < 1000 { last_name(number % CUSTOMERS) } else { dice.last_name(false) },
        middle: *b"OE",
        credit: if dice.percent(10) { *b"BC" } else { *b"GC" },
        address: dice.address(),
        phone: dice.digits(16),
        since: 0,
        credit_limit: 5_000_000,
        discount: dice.among(0..=5000),
    };
    let stock_text =
        |dice: &mut Dice, _| StockText { districts: std::array::from_fn(|_| dice.text(24..=24)), data: dice.data() };
    Catalogue {
        items: table(seed, "item", ITEMS, item),
        warehouses: table(seed, "warehouse", warehouses, site),
        districts: table(seed, "district", warehouses * DISTRICTS, site),
        customers: table(seed, "customer", warehouses * DISTRICTS * CUSTOMERS, customer),
        stock_texts: table(seed, "stock text", warehouses * ITEMS, stock_text),
    }
}

pub(super) fn books(warehouses: u32, seed: u64) -> Books {
    let (districts, customers) = (warehouses * DISTRICTS, warehouses * DISTRICTS * CUSTOMERS);
    let key_of = |number: u32| key_in(number / CUSTOMERS, (number % CUSTOMERS).into());
    let is_delivered = |order: &u64| (*order as u32) < DELIVERED_ORDERS;
    let order = |dice: &mut Dice, number: u32| {
        let (district, last) = (number / CUSTOMERS, u64::from(CUSTOMERS - 1));
        let own = Permutation::new(seed ^ u64::from(district), last).get((number % CUSTOMERS).into()) as u32;
        let order = Order { customer: district * CUSTOMERS + own, date: 0, lines: dice.among(5..=15), is_all_local: 1 };
        (key_of(number), order)
    };
    let orders = table(seed, "order", customers, order);
    let line = |order: u64, number: usize| {
        let (key, supplier) = (line_key(order, number), (order >> 32) as u32 / DISTRICTS);
        let dice = &mut Dice::new(seed, "line", key);
        let amount = if is_delivered(&order) { 0 } else { dice.among(1..=999_999) };
        (key, Line { item: dice.below(ITEMS), supplier, quantity: 5, amount, district_text: dice.text(24..=24) })
    };
    let lines: Vec<_> = orders
        .par_iter()
        .flat_map_iter(|&(key, order)| (0..order.lines as usize).map(move |at| line(key, at)))
        .collect();
    let history = |dice: &mut Dice, customer| {
        (key_of(customer), History { customer, date: 0, amount: FIRST_PAYMENT as u32, data: dice.text(12..=24) })
    };
    let (order_keys, takings) = (orders.iter().map(|order| order.0), FIRST_PAYMENT * i64::from(CUSTOMERS));
    let stock = |dice: &mut Dice, _| Stock { quantity: dice.among(10..=100), sold: 0, orders: 0, remote_orders: 0 };
    let account = Account { balance: -FIRST_PAYMENT, paid: FIRST_PAYMENT, payments: 1, deliveries: 0 };
    let carrier = |order| (order, Dice::new(seed, "carrier", order).among(1..=10));
    Books {
        warehouse_takings: vec![takings * i64::from(DISTRICTS); warehouses as usize],
        district_takings: vec![takings; districts as usize],
        next_orders: vec![CUSTOMERS.into(); districts as usize],
        accounts: vec![account; customers as usize],
        remarks: table(seed, "remarks", customers, |dice, _| dice.text(300..=500)),
        stock: table(seed, "stock", warehouses * ITEMS, stock),
        new_orders: order_keys.clone().filter(|order| !is_delivered(order)).collect(),
        carriers: order_keys.filter(is_delivered).map(carrier).collect(),
        delivery_dates: lines.iter().filter(|line| is_delivered(&(line.0 >> 4))).map(|line| (line.0, 0)).collect(),
        orders: orders.into_iter().collect(),
        lines: lines.into_iter().collect(),
        history: table(seed, "history", customers, history).into_iter().collect(),
    }
}
