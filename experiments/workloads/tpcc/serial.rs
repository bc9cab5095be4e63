//! TPC-C's transactions one after another, on plain vectors and maps. It shares no logic with the procedures.

use std::collections::{BTreeMap, BTreeSet};

use super::inputs::*;
use super::rows::*;

type Name = [u8; 16];

pub(super) struct Serial<'a> {
    catalogue: &'a Catalogue,
    pub(super) books: Books,
    /// For each district and last name, the first names and the numbers of its customers.
    by_name: BTreeMap<(u32, Name), BTreeSet<(Name, u32)>>,
    /// Each customer with the key of each of its orders.
    by_customer: BTreeSet<(u32, u64)>,
}

fn text(field: &[u8]) -> &str {
    std::str::from_utf8(field).expect("all text is ASCII").trim_end_matches('\0')
}

impl<'a> Serial<'a> {
    pub(super) fn new(catalogue: &'a Catalogue, books: Books) -> Self {
        let mut by_name = BTreeMap::<_, BTreeSet<_>>::new();
        for (number, customer) in (0..).zip(&catalogue.customers) {
            by_name.entry((number / CUSTOMERS, customer.last)).or_default().insert((customer.first, number));
        }
        let by_customer = books.orders.iter().map(|(&key, order)| (order.customer, key)).collect();
        Self { catalogue, books, by_name, by_customer }
    }

    pub(super) fn run(&mut self, input: &Input) -> Result<Reply, u8> {
        Ok(match input {
            Input::NewOrder(input) => self.new_order(input)?,
            Input::Payment(input) => self.payment(input),
            Input::OrderStatus(who) => self.order_status(who),
            Input::Delivery(input) => self.delivery(input),
            Input::StockLevel(input) => self.stock_level(input),
        })
    }

    fn customer(&self, who: &Who) -> u32 {
        if who.customer != BY_NAME {
            return who.customer;
        }
        let namesakes = Vec::from_iter(&self.by_name[&(who.district, who.last_name)]);
        namesakes[namesakes.len().div_ceil(2) - 1].1
    }

    fn new_order(&mut self, input: &NewOrder) -> Result<Reply, u8> {
        let (Self { catalogue, books, .. }, &NewOrder { district, customer, date, .. }) = (&mut *self, input);
        let items = input.lines().iter().map(|wanted| catalogue.items.get(wanted.item as usize).ok_or(UNKNOWN_ITEM));
        let (items, warehouse) = (items.collect::<Result<Vec<_>, _>>()?, district / DISTRICTS);
        let key = key_in(district, books.next_orders[district as usize]);
        books.next_orders[district as usize] += 1;

        let (mut total, mut shown, mut is_all_local) = (0, Vec::new(), 1);
        for (number, (wanted, item)) in input.lines().iter().zip(items).enumerate() {
            let (supplier, quantity) = (u32::from(wanted.supplier), u32::from(wanted.quantity));
            let place = stock_number(supplier, wanted.item) as usize;
            let (stock, stock_text) = (&mut books.stock[place], &catalogue.stock_texts[place]);
            let left = stock.quantity as i32 - quantity as i32;
            stock.quantity = if left >= 10 { left } else { left + 91 } as u32;
            stock.sold += quantity;
            stock.orders += 1;
            if supplier != warehouse {
                stock.remote_orders += 1;
                is_all_local = 0;
            }
            let (amount, district_text) =
                (quantity * item.price, stock_text.districts[(district % DISTRICTS) as usize]);
            books
                .lines
                .insert(line_key(key, number), Line { item: wanted.item, supplier, quantity, amount, district_text });
            let is_brand = [&item.data, &stock_text.data].iter().all(|data| text(*data).contains("ORIGINAL"));
            shown.push(digest(&[number as u32, digest(&item.name), stock.quantity, is_brand.into(), amount]));
            total += u64::from(amount);
        }
        books.orders.insert(key, Order { customer, date, lines: input.line_count, is_all_local });
        books.new_orders.insert(key);

        let Customer { last, credit, discount, .. } = &catalogue.customers[customer as usize];
        let taxes = catalogue.warehouses[warehouse as usize].tax + catalogue.districts[district as usize].tax;
        let amount = (total * u64::from(10_000 - discount) * u64::from(10_000 + taxes) / 10_000 / 10_000) as i64;
        self.by_customer.insert((customer, key));
        Ok(Reply { number: key as u32, digest: sum(shown.into_iter().chain([digest(last), credit[0].into()])), amount })
    }

    fn payment(&mut self, &Payment { district, amount, date, ref who }: &Payment) -> Reply {
        let (customer, Self { catalogue, books, .. }) = (self.customer(who), self);
        let (warehouse, paid) = (district / DISTRICTS, i64::from(amount));
        books.warehouse_takings[warehouse as usize] += paid;
        books.district_takings[district as usize] += paid;
        let account = &mut books.accounts[customer as usize];
        account.balance -= paid;
        account.paid += paid;
        account.payments += 1;

        let (sites, row) = (
            [&catalogue.warehouses[warehouse as usize], &catalogue.districts[district as usize]],
            &catalogue.customers[customer as usize],
        );
        let mut shown = vec![digest(&sites[0].address), digest(&sites[1].address), digest(row)];
        if text(&row.credit) == "BC" {
            let remarks = &mut books.remarks[customer as usize];
            let theirs =
                format!("{:04} {:02} {:05}", customer % CUSTOMERS, who.district % DISTRICTS, who.district / DISTRICTS);
            let longer = format!("{theirs} {:02} {warehouse:05} {amount:08} {}", district % DISTRICTS, text(remarks));
            *remarks = padded(longer.bytes());
            shown.push(digest(&padded::<200>(longer.bytes())));
        }
        let data = padded(format!("{}    {}", text(&sites[0].name), text(&sites[1].name)).into_bytes());
        let (&last, _) = books.history.range(keys_in(district)).next_back().expect("each customer has paid");
        books.history.insert(last + 1, History { customer, date, amount, data });
        Reply { number: customer, digest: sum(shown), amount: account.balance }
    }

    fn order_status(&self, who: &Who) -> Reply {
        let (customer, books) = (self.customer(who), &self.books);
        let &(_, key) = self.by_customer.range(..(customer + 1, 0)).next_back().expect("each customer has ordered");
        let (row, null) = (&self.catalogue.customers[customer as usize], &u32::MAX);
        let head = [books.orders[&key].date, *books.carriers.get(&key).unwrap_or(null)];
        let mut shown = vec![digest(&row.first), digest(&row.last), digest(&head)];
        for (key, line) in books.lines.range(line_keys(key..=key)) {
            let date = *books.delivery_dates.get(key).unwrap_or(null);
            shown.push(digest(&[line.item, line.supplier, line.quantity, line.amount, date]));
        }
        Reply { number: key as u32, digest: sum(shown), amount: books.accounts[customer as usize].balance }
    }

    fn delivery(&mut self, input: &Delivery) -> Reply {
        let (books, mut delivered, mut total) = (&mut self.books, Vec::new(), 0);
        for district in (0..DISTRICTS).map(|number| input.warehouse * DISTRICTS + number) {
            let Some(&key) = books.new_orders.range(keys_in(district)).next() else { continue };
            books.new_orders.remove(&key);
            books.carriers.insert(key, input.carrier);
            let account = &mut books.accounts[books.orders[&key].customer as usize];
            account.deliveries += 1;
            for (&line_key, line) in books.lines.range(line_keys(key..=key)) {
                books.delivery_dates.insert(line_key, input.date);
                account.balance += i64::from(line.amount);
                total += i64::from(line.amount);
            }
            delivered.push(key);
        }
        Reply { number: delivered.len() as u32, digest: sum(delivered.iter().map(digest)), amount: total }
    }

    fn stock_level(&self, &StockLevel { district, threshold }: &StockLevel) -> Reply {
        let latest = self.books.orders.range(keys_in(district)).rev().take(20);
        let items =
            latest.flat_map(|(&key, _)| self.books.lines.range(line_keys(key..=key))).map(|(_, line)| line.item);
        let is_low =
            |&item: &u32| self.books.stock[stock_number(district / DISTRICTS, item) as usize].quantity < threshold;
        Reply { number: BTreeSet::from_iter(items.filter(is_low)).len() as u32, digest: 0, amount: 0 }
    }
}
