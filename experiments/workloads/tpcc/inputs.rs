//! What the terminals of TPC-C would enter (clauses 2.4.1 to 2.8.1). None of it depends on what the database holds.

use bytemuck::Zeroable;

use super::dice::Dice;
use super::rows::{CUSTOMERS, DISTRICTS, ITEMS, MOST_LINES, rows};

rows! {
    struct Wanted {
        item: u32,
        supplier: u16,
        quantity: u16,
    }

    struct NewOrder {
        district: u32,
        customer: u32,
        date: u32,
        line_count: u32,
        lines: [Wanted; MOST_LINES],
    }

    /// A customer of a district, by number unless that is [`BY_NAME`].
    struct Who {
        district: u32,
        customer: u32,
        last_name: [u8; 16],
    }

    struct Payment {
        district: u32,
        amount: u32,
        date: u32,
        who: Who,
    }

    struct Delivery {
        warehouse: u32,
        carrier: u32,
        date: u32,
    }

    struct StockLevel {
        district: u32,
        threshold: u32,
    }
}

pub(super) const BY_NAME: u32 = u32::MAX;

/// The reason for which a new order rolls back.
pub(super) const UNKNOWN_ITEM: u8 = 1;

#[derive(Clone, Copy, Debug)]
pub(super) enum Input {
    NewOrder(NewOrder),
    Payment(Payment),
    OrderStatus(Who),
    Delivery(Delivery),
    StockLevel(StockLevel),
}

/// The percentage of each kind, in that order.
pub(super) type Mix = [u32; 5];

impl NewOrder {
    pub(super) fn lines(&self) -> &[Wanted] {
        &self.lines[..self.line_count as usize]
    }
}

impl Input {
    /// The request of this number.
    pub(super) fn draw(mix: Mix, warehouses: u32, seed: u64, number: u64) -> Self {
        let (dice, date) = (&mut Dice::new(seed, "request", number), (number + 1) as u32);
        let (drawn, warehouse) = (dice.below(100), dice.below(warehouses));
        let district = warehouse * DISTRICTS + dice.below(DISTRICTS);
        let remote = |dice: &mut Dice, chance: u32| {
            (warehouses > 1 && dice.percent(chance)).then(|| (warehouse + dice.among(1..=warehouses - 1)) % warehouses)
        };
        match (1..mix.len()).take_while(|&kinds| drawn >= mix[..kinds].iter().sum()).count() {
            0 => {
                let (customer, line_count) = (district * CUSTOMERS + dice.customer(), dice.among(5..=15));
                let mut lines = [Wanted::zeroed(); MOST_LINES];
                for line in &mut lines[..line_count as usize] {
                    let supplier = remote(dice, 1).unwrap_or(warehouse) as u16;
                    *line = Wanted { item: dice.item(), supplier, quantity: dice.among(1..=10) as u16 };
                }
                if dice.percent(1) {
                    lines[line_count as usize - 1].item = ITEMS;
                }
                Self::NewOrder(NewOrder { district, customer, date, line_count, lines })
            }
            1 => {
                let theirs = remote(dice, 15).map_or(district, |other| other * DISTRICTS + dice.below(DISTRICTS));
                Self::Payment(Payment {
                    district,
                    amount: dice.among(100..=500_000),
                    date,
                    who: Who::draw(dice, theirs),
                })
            }
            2 => Self::OrderStatus(Who::draw(dice, district)),
            3 => Self::Delivery(Delivery { warehouse, carrier: dice.among(1..=10), date }),
            _ => Self::StockLevel(StockLevel { district, threshold: dice.among(10..=20) }),
        }
    }
}

impl Who {
    fn draw(dice: &mut Dice, district: u32) -> Self {
        match dice.percent(60) {
            true => Self { district, customer: BY_NAME, last_name: dice.last_name(true) },
            false => Self { district, customer: district * CUSTOMERS + dice.customer(), last_name: [0; 16] },
        }
    }
}
