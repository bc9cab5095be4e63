//! The tables of TPC-C in a database, with the indexes and the counters that its procedures need.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crosslane_operators::{Counters, Database, Result, Table, Value};

use super::rows::*;

rows! {
    /// An entry of the index of customers by their names.
    struct Name {
        last: [u8; 16],
        customer: u32,
    }
}

/// procedures.cu knows these by the order in which they are added.
#[derive(Clone, Copy)]
pub(super) struct Schema {
    pub(super) orders: Table<Order>,
    pub(super) lines: Table<Line>,
    pub(super) items: Table<Item>,
    pub(super) warehouses: Table<Site>,
    pub(super) districts: Table<Site>,
    pub(super) customers: Table<Customer>,
    pub(super) accounts: Table<Account>,
    pub(super) remarks: Table<Remarks>,
    /// The number of each customer's latest order, which new orders keep up in place of an index.
    pub(super) latest_orders: Table<u32>,
    pub(super) names: Table<Name>,
    pub(super) stock_texts: Table<StockText>,
    pub(super) stock: Table<Stock>,
    /// This and the next are groups of the orders. A row of NEW-ORDER has no column but its key.
    pub(super) new_orders: Table<u8>,
    pub(super) carriers: Table<u32>,
    pub(super) delivery_dates: Table<u32>,
    pub(super) history: Table<History>,
    pub(super) warehouse_takings: Counters,
    pub(super) district_takings: Counters,
    pub(super) next_orders: Counters,
    /// The number of each district's oldest new order, or of its next order if it has none.
    pub(super) next_deliveries: Counters,
    /// Each district's rows of history, which have no key of their own.
    pub(super) payments: Counters,
}

/// The keys of a district's customers whose last names hash as this one does. A key ends in the customer's rank by first name.
pub(super) fn name_keys(district: u32, last: &[u8; 16]) -> RangeInclusive<u64> {
    const RANK_BITS: u32 = 12;
    let first = (u64::from(district) << 32 | u64::from(digest(last))) << RANK_BITS;
    first..=first + (1 << RANK_BITS) - 1
}

fn names(customers: &[Customer]) -> Vec<(u64, Name)> {
    let of_district = |district: u32| {
        let mut numbers = Vec::from_iter(district * CUSTOMERS..(district + 1) * CUSTOMERS);
        numbers.sort_by_key(|&number| customers[number as usize].first);
        numbers.into_iter().zip(0..).map(move |(customer, rank)| {
            let last = customers[customer as usize].last;
            (name_keys(district, &last).start() + rank, Name { last, customer })
        })
    };
    (0..customers.len() as u32 / CUSTOMERS).flat_map(of_district).collect()
}

fn entries<R: Value>(map: &BTreeMap<u64, R>) -> Vec<(u64, R)> {
    map.iter().map(|(&key, &record)| (key, record)).collect()
}

impl Schema {
    pub(super) fn load(database: &mut Database, catalogue: &Catalogue, books: &Books) -> Result<Self> {
        let mut latest_orders = vec![0; books.accounts.len()];
        books.orders.iter().for_each(|(&key, order)| latest_orders[order.customer as usize] = key as u32);
        let for_districts = |value: &dyn Fn(u32) -> i64| Vec::from_iter((0..books.next_orders.len() as u32).map(value));
        let next_deliveries = for_districts(&|district| {
            let oldest = books.new_orders.range(keys_in(district)).next();
            oldest.map_or(books.next_orders[district as usize], |&key| (key as u32).into())
        });
        let payments = for_districts(&|district| books.history.range(keys_in(district)).count() as i64);
        let (orders, lines) =
            (database.add_keyed_table(&entries(&books.orders))?, database.add_keyed_table(&entries(&books.lines))?);
        Ok(Self {
            orders,
            lines,
            items: database.add_table(&catalogue.items)?,
            warehouses: database.add_table(&catalogue.warehouses)?,
            districts: database.add_table(&catalogue.districts)?,
            customers: database.add_table(&catalogue.customers)?,
            accounts: database.add_table(&books.accounts)?,
            remarks: database.add_table(&books.remarks)?,
            latest_orders: database.add_table(&latest_orders)?,
            names: database.add_keyed_table(&names(&catalogue.customers))?,
            stock_texts: database.add_table(&catalogue.stock_texts)?,
            stock: database.add_table(&books.stock)?,
            new_orders: database.add_group(orders, &Vec::from_iter(books.new_orders.iter().map(|&key| (key, 0))))?,
            carriers: database.add_group(orders, &entries(&books.carriers))?,
            delivery_dates: database.add_group(lines, &entries(&books.delivery_dates))?,
            history: database.add_keyed_table(&entries(&books.history))?,
            warehouse_takings: database.add_counters(&books.warehouse_takings)?,
            district_takings: database.add_counters(&books.district_takings)?,
            next_orders: database.add_counters(&books.next_orders)?,
            next_deliveries: database.add_counters(&next_deliveries)?,
            payments: database.add_counters(&payments)?,
        })
    }

    pub(super) fn books(&self, database: &Database) -> Result<Books> {
        Ok(Books {
            warehouse_takings: database.counters(self.warehouse_takings)?,
            district_takings: database.counters(self.district_takings)?,
            next_orders: database.counters(self.next_orders)?,
            accounts: database.to_vec(self.accounts)?,
            remarks: database.to_vec(self.remarks)?,
            stock: database.to_vec(self.stock)?,
            orders: database.entries(self.orders)?.into_iter().collect(),
            new_orders: database.entries(self.new_orders)?.into_iter().map(|(key, _)| key).collect(),
            carriers: database.entries(self.carriers)?.into_iter().collect(),
            lines: database.entries(self.lines)?.into_iter().collect(),
            delivery_dates: database.entries(self.delivery_dates)?.into_iter().collect(),
            history: database.entries(self.history)?.into_iter().collect(),
        })
    }
}
