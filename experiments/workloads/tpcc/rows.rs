//! The rows of TPC-C (revision 5.11, clause 1.3), in groups of the columns that change together. Mirrors procedures.cu.
//!
//! Everything is numbered from 0, and districts and customers are numbered through all warehouses. Money is in cents, a
//! rate in ten-thousandths, and a date is the number of the request that set it. Text is padded with zeros.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use bytemuck::Pod;

pub(super) const ITEMS: u32 = 100_000;
pub(super) const DISTRICTS: u32 = 10;
/// In each district.
pub(super) const CUSTOMERS: u32 = 3000;
pub(super) const MOST_LINES: usize = 15;

/// Declares plain structs that tables can hold.
macro_rules! rows {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub(super) struct $name {
            $($(#[$field_doc])* pub(super) $field: $type,)+
        }

        impl crosslane_operators::Value for $name {}
    )+};
}
pub(super) use rows;

rows! {
    struct Item {
        image: u32,
        price: u32,
        name: [u8; 24],
        data: [u8; 52],
    }

    struct Address {
        streets: [[u8; 20]; 2],
        city: [u8; 20],
        state: [u8; 2],
        zip: [u8; 10],
    }

    /// A warehouse or a district.
    struct Site {
        tax: u32,
        name: [u8; 12],
        address: Address,
    }

    /// The columns of a customer that never change.
    struct Customer {
        first: [u8; 16],
        last: [u8; 16],
        middle: [u8; 2],
        credit: [u8; 2],
        address: Address,
        phone: [u8; 16],
        since: u32,
        credit_limit: u32,
        discount: u32,
    }

    struct Account {
        balance: i64,
        paid: i64,
        payments: u32,
        deliveries: u32,
    }

    /// The columns of an item's stock that never change.
    struct StockText {
        districts: [[u8; 24]; DISTRICTS as usize],
        data: [u8; 52],
    }

    struct Stock {
        quantity: u32,
        sold: u32,
        orders: u32,
        remote_orders: u32,
    }

    struct Order {
        customer: u32,
        date: u32,
        lines: u32,
        is_all_local: u32,
    }

    struct Line {
        item: u32,
        supplier: u32,
        quantity: u32,
        amount: u32,
        district_text: [u8; 24],
    }

    struct History {
        customer: u32,
        date: u32,
        amount: u32,
        data: [u8; 24],
    }

    /// What a terminal would show: its main number and sum of money, and a digest of all its other fields.
    struct Reply {
        number: u32,
        digest: u32,
        amount: i64,
    }
}

/// A customer's `C_DATA`.
pub(super) type Remarks = [u8; 500];

/// The tables that no transaction changes.
pub(super) struct Catalogue {
    pub(super) items: Vec<Item>,
    pub(super) warehouses: Vec<Site>,
    pub(super) districts: Vec<Site>,
    pub(super) customers: Vec<Customer>,
    pub(super) stock_texts: Vec<StockText>,
}

/// Those that change. A carrier or a date of delivery that is null has no entry.
#[derive(Default, PartialEq)]
pub(super) struct Books {
    pub(super) warehouse_takings: Vec<i64>,
    pub(super) district_takings: Vec<i64>,
    pub(super) next_orders: Vec<i64>,
    pub(super) accounts: Vec<Account>,
    pub(super) remarks: Vec<Remarks>,
    pub(super) stock: Vec<Stock>,
    pub(super) orders: BTreeMap<u64, Order>,
    pub(super) new_orders: BTreeSet<u64>,
    pub(super) carriers: BTreeMap<u64, u32>,
    pub(super) lines: BTreeMap<u64, Line>,
    pub(super) delivery_dates: BTreeMap<u64, u32>,
    pub(super) history: BTreeMap<u64, History>,
}

/// The key of a district's order, or of its row of history, which has this number.
pub(super) fn key_in(district: u32, number: i64) -> u64 {
    u64::from(district) << 32 | number as u64
}

pub(super) fn keys_in(district: u32) -> RangeInclusive<u64> {
    key_in(district, 0)..=key_in(district, u32::MAX.into())
}

pub(super) fn line_key(order: u64, line: usize) -> u64 {
    order << 4 | line as u64
}

/// The keys of the lines of some orders.
pub(super) fn line_keys(orders: RangeInclusive<u64>) -> RangeInclusive<u64> {
    line_key(*orders.start(), 0)..=line_key(*orders.end(), MOST_LINES)
}

pub(super) fn stock_number(warehouse: u32, item: u32) -> u64 {
    u64::from(warehouse) * u64::from(ITEMS) + u64::from(item)
}

/// Of each word and its place. Digests are added up, so that threads can share a reply.
pub(super) fn digest<T: Pod>(fields: &T) -> u32 {
    let words = bytemuck::bytes_of(fields).as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    words.fold(0, |digest: u32, word| (digest.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b1))
}

pub(super) fn sum(digests: impl IntoIterator<Item = u32>) -> u32 {
    digests.into_iter().fold(0, u32::wrapping_add)
}

/// Text in a field of its own length or more.
pub(super) fn padded<const N: usize>(text: impl IntoIterator<Item = u8>) -> [u8; N] {
    let mut text = text.into_iter();
    std::array::from_fn(|_| text.next().unwrap_or(0))
}
