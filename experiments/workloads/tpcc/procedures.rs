//! The five transactions of TPC-C (clauses 2.4 to 2.8), as CPUs run them. Mirrors procedures.cu.
//!
//! Takings, order numbers and places in the queue of new orders are counters, so they make no transaction wait. The two
//! that only read declare nothing. What remains to wait for are the stock and the customers' accounts.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use crosslane_operators::{Abort, Declaration, Finished, Procedure, Procedures, Request, Transaction};

use super::inputs::*;
use super::rows::*;
use super::schema::{Name, Schema, name_keys};

type Result<T> = std::result::Result<T, Abort>;

pub(super) struct Terminal {
    pub(super) procedures: Procedures<'static>,
    new_order: Procedure<NewOrder, Reply>,
    payment: Procedure<Payment, Reply>,
    order_status: Procedure<Who, Reply>,
    delivery: Procedure<Delivery, Reply>,
    stock_level: Procedure<StockLevel, Reply>,
}

impl Terminal {
    pub(super) fn new(db: Schema) -> Self {
        let mut all = Procedures::new();
        Self {
            new_order: all.add(
                "new_order",
                move |it, input| db.declare_new_order(it, input),
                move |it, input| db.new_order(it, input),
            ),
            payment: all.add(
                "payment",
                move |it, input| db.declare_payment(it, input),
                move |it, input| db.payment(it, input),
            ),
            order_status: all.add("order_status", |_, _| Ok(()), move |it, who| db.order_status(it, who)),
            delivery: all.add(
                "delivery",
                move |it, input| db.declare_delivery(it, input),
                move |it, input| db.delivery(it, input),
            ),
            stock_level: all.add("stock_level", |_, _| Ok(()), move |it, input| db.stock_level(it, input)),
            // SAFETY: they touch only their records, and perform every operation within a part.
            procedures: unsafe { all.for_warps(include_str!("procedures.cu")) },
        }
    }

    pub(super) fn request(&self, input: &Input) -> Request {
        match *input {
            Input::NewOrder(input) => self.new_order.call(input),
            Input::Payment(input) => self.payment.call(input),
            Input::OrderStatus(who) => self.order_status.call(who),
            Input::Delivery(input) => self.delivery.call(input),
            Input::StockLevel(input) => self.stock_level.call(input),
        }
    }

    /// By each transaction's place in its batch, and so in serial order.
    pub(super) fn replies(&self, epoch: &Finished) -> crate::Result<BTreeMap<usize, std::result::Result<Reply, u8>>> {
        let writing = [epoch.outcomes(self.new_order)?, epoch.outcomes(self.payment)?, epoch.outcomes(self.delivery)?];
        let reading = [epoch.outcomes(self.order_status)?, epoch.outcomes(self.stock_level)?];
        Ok(writing.into_iter().chain(reading).flatten().collect())
    }
}

/// Of several with that last name, it is the one in the middle by first name.
fn find_customer<'a, Names: Iterator<Item = (u64, &'a Name)>>(
    who: &Who,
    names_in: impl Fn(std::ops::RangeInclusive<u64>) -> Names,
) -> Result<u32> {
    if who.customer != BY_NAME {
        return Ok(who.customer);
    }
    let namesakes = || names_in(name_keys(who.district, &who.last_name)).filter(|(_, name)| name.last == who.last_name);
    Ok(namesakes().nth(namesakes().count().saturating_sub(1) / 2).ok_or(Abort)?.1.customer)
}

fn is_original(data: &[u8]) -> bool {
    data.windows(8).any(|word| word == b"ORIGINAL")
}

/// Each number with so many digits, and a space after it.
fn write_numbers(text: &mut [u8], numbers: [(u32, usize); 6]) {
    let mut rest = text;
    for (mut number, digits) in numbers {
        let (own, after) = rest.split_at_mut(digits + 1);
        own[digits] = b' ';
        own[..digits].iter_mut().rev().for_each(|digit| (*digit, number) = (b'0' + (number % 10) as u8, number / 10));
        rest = after;
    }
}

impl Schema {
    fn declare_new_order(self, declaration: &mut Declaration, input: &NewOrder) -> Result<()> {
        let order = key_in(input.district, declaration.add(self.next_orders, input.district.into(), 1)?);
        declaration.write(self.orders, order)?;
        declaration.write(self.new_orders, order)?;
        declaration.write(self.latest_orders, input.customer.into())?;
        for (number, wanted) in input.lines().iter().enumerate() {
            if declaration.get(self.items, wanted.item.into()).is_none() {
                return Err(declaration.abort(UNKNOWN_ITEM));
            }
            declaration.write(self.stock, stock_number(wanted.supplier.into(), wanted.item))?;
            declaration.write(self.lines, line_key(order, number))?;
        }
        Ok(())
    }

    fn new_order(self, transaction: &mut Transaction, input: &NewOrder) -> Result<Reply> {
        let &NewOrder { district, customer, date, line_count, .. } = input;
        let (warehouse, number) = (district / DISTRICTS, transaction.key()? as u32);
        let is_all_local = input.lines().iter().all(|wanted| u32::from(wanted.supplier) == warehouse).into();
        transaction.insert(Order { customer, date, lines: line_count, is_all_local })?;
        transaction.insert(0u8)?;
        transaction.insert(number)?;

        let mut reply = Reply { number, ..Reply::zeroed() };
        transaction.side_by_side(line_count as usize, 2, |part, index| {
            let Wanted { item, supplier, quantity } = input.lines[index];
            let (supplier, quantity, stock) = (u32::from(supplier), u32::from(quantity), part.write::<Stock>()?);
            stock.quantity += if stock.quantity >= quantity + 10 { 0 } else { 91 };
            stock.quantity -= quantity;
            (stock.sold, stock.orders) = (stock.sold + quantity, stock.orders + 1);
            stock.remote_orders += u32::from(supplier != warehouse);
            let left = stock.quantity;

            let listed = part.get(self.items, item.into()).ok_or(Abort)?;
            let text = part.get(self.stock_texts, stock_number(supplier, item)).ok_or(Abort)?;
            let (amount, is_brand) = (quantity * listed.price, is_original(&listed.data) && is_original(&text.data));
            reply.amount += i64::from(amount);
            reply.digest =
                sum([reply.digest, digest(&[index as u32, digest(&listed.name), left, is_brand.into(), amount])]);
            let district_text = text.districts[(district % DISTRICTS) as usize];
            part.insert(Line { item, supplier, quantity, amount, district_text })
        })?;

        let Customer { last, credit, discount, .. } = transaction.get(self.customers, customer.into()).ok_or(Abort)?;
        let warehouse_tax = transaction.get(self.warehouses, warehouse.into()).ok_or(Abort)?.tax;
        let tax = warehouse_tax + transaction.get(self.districts, district.into()).ok_or(Abort)?.tax;
        reply.amount = reply.amount * i64::from(10_000 - discount) * i64::from(10_000 + tax) / 100_000_000;
        Ok(Reply { digest: sum([reply.digest, digest(last), credit[0].into()]), ..reply })
    }

    fn declare_payment(self, declaration: &mut Declaration, input: &Payment) -> Result<()> {
        let customer = find_customer(&input.who, |keys| declaration.range(self.names, keys))?.into();
        declaration.add(self.warehouse_takings, (input.district / DISTRICTS).into(), input.amount.into())?;
        declaration.add(self.district_takings, input.district.into(), input.amount.into())?;
        let earlier_payments = declaration.add(self.payments, input.district.into(), 1)?;
        declaration.write(self.accounts, customer)?;
        declaration.write(self.history, key_in(input.district, earlier_payments))?;
        let has_bad_credit = declaration.get(self.customers, customer).ok_or(Abort)?.credit == *b"BC";
        if has_bad_credit { declaration.write(self.remarks, customer) } else { Ok(()) }
    }

    fn payment(
        self,
        transaction: &mut Transaction,
        &Payment { district, amount, date, .. }: &Payment,
    ) -> Result<Reply> {
        let (customer, account) = (transaction.key()? as u32, transaction.write::<Account>()?);
        account.balance -= i64::from(amount);
        (account.paid, account.payments) = (account.paid + i64::from(amount), account.payments + 1);
        let balance = account.balance;

        let warehouse_row = transaction.get(self.warehouses, (district / DISTRICTS).into()).ok_or(Abort)?;
        let sites = [warehouse_row, transaction.get(self.districts, district.into()).ok_or(Abort)?];
        let [first, second] = sites.map(|site| site.name.into_iter().take_while(|&letter| letter != 0));
        let customer_row = transaction.get(self.customers, customer.into()).ok_or(Abort)?;
        let mut shown = sum([digest(&sites[0].address), digest(&sites[1].address), digest(customer_row)]);
        transaction.insert(History { customer, date, amount, data: padded(first.chain(*b"    ").chain(second)) })?;

        if transaction.remaining() > 0 {
            const ENTRY_BYTES: usize = 32;
            let (remarks, theirs) = (transaction.write::<Remarks>()?, customer / CUSTOMERS);
            remarks.copy_within(..size_of::<Remarks>() - ENTRY_BYTES, ENTRY_BYTES);
            let [(their_district, their_warehouse), (district, warehouse)] =
                [theirs, district].map(|it| ((it % DISTRICTS, 2), (it / DISTRICTS, 5)));
            write_numbers(
                remarks,
                [(customer % CUSTOMERS, 4), their_district, their_warehouse, district, warehouse, (amount, 8)],
            );
            shown = sum([shown, digest(&padded::<200>(*remarks))]);
        }
        Ok(Reply { number: customer, digest: shown, amount: balance })
    }

    fn order_status(self, transaction: &mut Transaction, who: &Who) -> Result<Reply> {
        let customer = find_customer(who, |keys| transaction.range(self.names, keys))?.into();
        let Customer { first, last, .. } = transaction.get(self.customers, customer).ok_or(Abort)?;
        let number = *transaction.get(self.latest_orders, customer).ok_or(Abort)?;
        let order = key_in(who.district, number.into());
        let or_null = |value: Option<&u32>| value.copied().unwrap_or(u32::MAX);
        let head =
            [transaction.get(self.orders, order).ok_or(Abort)?.date, or_null(transaction.get(self.carriers, order))];
        let lines = transaction.range(self.lines, line_keys(order..=order)).map(|(key, line)| {
            digest(&[
                line.item,
                line.supplier,
                line.quantity,
                line.amount,
                or_null(transaction.get(self.delivery_dates, key)),
            ])
        });
        let shown = sum(lines.chain([digest(first), digest(last), digest(&head)]));
        Ok(Reply { number, digest: shown, amount: transaction.get(self.accounts, customer).ok_or(Abort)?.balance })
    }

    fn declare_delivery(self, declaration: &mut Declaration, input: &Delivery) -> Result<()> {
        let mut lines = Vec::new();
        for district in input.warehouse * DISTRICTS..(input.warehouse + 1) * DISTRICTS {
            let number = u64::from(district);
            if declaration.counter(self.next_deliveries, number)? < declaration.counter(self.next_orders, number)? {
                let key = key_in(district, declaration.add(self.next_deliveries, number, 1)?);
                // An order of this very epoch is not there yet, which defers the delivery.
                let order = declaration.get(self.orders, key).ok_or(Abort)?;
                declaration.write(self.new_orders, key)?;
                declaration.write(self.carriers, key)?;
                declaration.write(self.accounts, order.customer.into())?;
                lines.extend((0..order.lines as usize).map(|line| line_key(key, line)));
            }
        }
        lines.into_iter().try_for_each(|key| declaration.write(self.delivery_dates, key))
    }

    fn delivery(self, transaction: &mut Transaction, input: &Delivery) -> Result<Reply> {
        let mut reply = Reply::zeroed();
        for district in (input.warehouse * DISTRICTS..(input.warehouse + 1) * DISTRICTS).map(u64::from) {
            let oldest = transaction.counter(self.next_deliveries, district)?;
            reply.number += u32::from(oldest < transaction.counter(self.next_orders, district)?);
        }
        transaction.side_by_side(reply.number as usize, 3, |part, _| {
            let order = part.key()?;
            let amount: i64 =
                part.range(self.lines, line_keys(order..=order)).map(|(_, line)| i64::from(line.amount)).sum();
            (reply.digest, reply.amount) = (sum([reply.digest, digest(&order)]), reply.amount + amount);
            part.remove()?;
            part.insert(input.carrier)?;
            let account = part.write::<Account>()?;
            (account.balance, account.deliveries) = (account.balance + amount, account.deliveries + 1);
            Ok(())
        })?;
        transaction.side_by_side(transaction.remaining(), 1, |part, _| part.insert(input.date)).map(|()| reply)
    }

    fn stock_level(
        self,
        transaction: &mut Transaction,
        &StockLevel { district, threshold }: &StockLevel,
    ) -> Result<Reply> {
        let (next, mut low) = (transaction.counter(self.next_orders, district.into())?, Vec::new());
        for (_, line) in
            transaction.range(self.lines, line_keys(key_in(district, next - 20)..=key_in(district, next - 1)))
        {
            let stock = transaction.get(self.stock, stock_number(district / DISTRICTS, line.item)).ok_or(Abort)?;
            low.extend((stock.quantity < threshold && !low.contains(&line.item)).then_some(line.item));
        }
        Ok(Reply { number: low.len() as u32, ..Reply::zeroed() })
    }
}
