//! The twelve consistency conditions of TPC-C (clause 3.3.2).

use super::population::DELIVERED_ORDERS;
use super::rows::*;

/// The numbers of those that do not hold.
pub(super) fn broken_conditions(books: &Books) -> Vec<usize> {
    let districts = || 0..books.next_orders.len() as u32;
    let by_warehouse =
        |takings: &[i64]| Vec::from_iter(takings.chunks(DISTRICTS as usize).map(|own| own.iter().sum::<i64>()));
    let (orders, new_orders) = (|it| books.orders.range(keys_in(it)), |it| books.new_orders.range(keys_in(it)));
    let (mut received, mut paid, mut delivered) =
        (vec![0; districts().len()], vec![0; books.accounts.len()], vec![0; books.accounts.len()]);
    for (key, row) in &books.history {
        received[(key >> 32) as usize] += i64::from(row.amount);
        paid[row.customer as usize] += i64::from(row.amount);
    }
    let (mut has_its_lines, mut has_its_dates) = (true, true);
    for (&key, order) in &books.orders {
        let (lines, is_delivered) = (books.lines.range(line_keys(key..=key)), books.carriers.contains_key(&key));
        let dates = books.delivery_dates.range(line_keys(key..=key)).count();
        has_its_lines &= lines.clone().count() == order.lines as usize;
        has_its_dates &= dates == if is_delivered { lines.clone().count() } else { 0 };
        delivered[order.customer as usize] +=
            lines.filter(|_| dates > 0).map(|(_, line)| i64::from(line.amount)).sum::<i64>();
    }
    let accounts = || books.accounts.iter().zip(&paid).zip(&delivered);

    let conditions = [
        books.warehouse_takings == by_warehouse(&books.district_takings),
        districts().all(|district| {
            let last = key_in(district, books.next_orders[district as usize] - 1);
            orders(district).next_back().is_some_and(|order| *order.0 == last)
                && new_orders(district).next_back().is_none_or(|&key| key == last)
        }),
        districts().all(|district| new_orders(district).zip(new_orders(district).skip(1)).all(|(a, b)| a + 1 == *b)),
        districts().all(|district| {
            let lines: usize = orders(district).map(|(_, order)| order.lines as usize).sum();
            lines == books.lines.range(line_keys(keys_in(district))).count()
        }),
        books.orders.keys().all(|key| books.carriers.contains_key(key) != books.new_orders.contains(key)),
        has_its_lines,
        has_its_dates,
        books.warehouse_takings == by_warehouse(&received),
        books.district_takings == received,
        accounts().all(|((account, paid), delivered)| account.balance == delivered - paid),
        // The specification's form holds only until the first delivery.
        districts().zip(books.accounts.chunks(CUSTOMERS as usize)).all(|(district, own)| {
            let deliveries = DELIVERED_ORDERS + own.iter().map(|account| account.deliveries).sum::<u32>();
            orders(district).count() == new_orders(district).count() + deliveries as usize
        }),
        accounts().all(|((account, _), &delivered)| account.balance + account.paid == delivered),
    ];
    (1..).zip(conditions).filter(|(_, holds)| !holds).map(|(number, _)| number).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_condition_finds_its_own_damage() {
        let mut books = super::super::population::books(1, 1);
        assert_eq!(broken_conditions(&books), [0; 0]);
        type Damage = fn(&mut Books);
        let damages: [(Damage, &[usize]); 8] = [
            (|books| books.warehouse_takings[0] += 1, &[1, 8]),
            (|books| books.next_orders[3] += 1, &[2]),
            (|books| _ = books.new_orders.remove(&key_in(4, 2500)), &[3, 5, 11]),
            (|books| _ = books.lines.remove(&line_key(key_in(5, 2999), 0)), &[4, 6]),
            (|books| _ = books.delivery_dates.remove(&line_key(key_in(6, 0), 1)), &[7]),
            (|books| books.district_takings[0] += 2, &[9]),
            (|books| books.accounts[7].paid += 1, &[12]),
            (|books| books.accounts[8].balance += 1, &[10]),
        ];
        let mut expected = std::collections::BTreeSet::new();
        for (damage, broken) in damages {
            damage(&mut books);
            expected.extend(broken.iter().copied());
            assert_eq!(broken_conditions(&books), Vec::from_iter(expected.clone()));
        }
    }
}
