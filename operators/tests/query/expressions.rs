//! What expressions give at the edges, and that they give it on every device.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crosslane_operators::query::*;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::{Error, Result};

use super::common::{RUNTIME, Setting};
use super::{answer, ran_on_gpu, texts};
use crate::on_all_devices;

on_all_devices!(
    arithmetic_is_exact_or_an_error,
    an_excluded_row_raises_no_error,
    text_counts_in_characters,
    dates_before_1970_have_their_parts,
    long_lists_are_searched,
    a_function_of_your_own_runs_where_it_can,
);

fn values<T: OwnedElement>(devices: Devices, table: &Table, expression: Expression) -> Result<Vec<Option<T>>> {
    answer(devices, table, |query| query.project([("result", expression.clone())]))?.value.to_vec("result")
}

fn arithmetic_is_exact_or_an_error(devices: Devices) {
    let digits = Column::new([-125i128, 10i128.pow(37)]).with_type(Type::decimal(38, 2)).unwrap();
    let table =
        Table::new([("a", Column::new([-7, i64::MIN])), ("b", Column::new([2, -1i64])), ("d", digits)]).unwrap();
    let ([a, b, d], first) = (["a", "b", "d"].map(column), table.slice(0..1).unwrap());
    assert_eq!(values(devices, &first, a.clone() / b.clone()), Ok(vec![Some(-3i64)]));
    assert_eq!(values(devices, &table, a.clone() % b.clone()), Ok(vec![Some(-1i64), Some(0)]));
    assert_eq!(
        values(devices, &table, d.clone().cast(Type::decimal(37, 1))),
        Ok(vec![Some(-13), Some(10i128.pow(36))])
    );
    assert_eq!(values(devices, &table, a.clone().try_cast(Type::Int8)), Ok(vec![Some(-7i8), None]));
    for (expression, message) in [
        (a.clone() / b.clone(), "`a / b` overflows Int64"),
        ((a.clone() + b) * 2, "`a + b` overflows Int64"),
        (a.abs(), "`abs(a)` overflows Int64"),
        (d.clone() * 10, "`d * 10` overflows Decimal(38, 2)"),
        (d.clone() * d, "`d * d` overflows Decimal(38, 4)"),
    ] {
        assert_eq!(values::<i128>(devices, &table, expression), Err(Error::Overflow(message.to_owned())));
    }
}

fn an_excluded_row_raises_no_error(devices: Devices) {
    let table = Table::new([("a", Column::new([6, 6, 6])), ("b", Column::nullable([Some(2), Some(0), None]))]).unwrap();
    let (is_safe, quotient) = (column("b").not_equal(0), column("a") / column("b"));
    let guarded = Expression::case([(is_safe.clone(), quotient.clone())], -1);
    assert_eq!(values(devices, &table, guarded), Ok(vec![Some(3), Some(-1), Some(-1)]));
    let is_large = quotient.clone().greater(1);
    for condition in [is_safe.clone() & is_large.clone(), is_large.clone() & is_safe] {
        assert_eq!(values(devices, &table, condition.clone()), Ok(vec![Some(true), Some(false), None]));
        assert_eq!(answer(devices, &table, |query| query.filter(condition.clone())).unwrap().value.rows(), 1);
    }
    let error = Error::Evaluation("`a / b` divides by zero".to_owned());
    assert_eq!(answer(devices, &table, |query| query.filter(is_large.clone())).unwrap_err(), error);
    assert_eq!(values::<i32>(devices, &table, quotient), Err(error));
}

fn text_counts_in_characters(devices: Devices) {
    let name = "a \"name\" with \\ and */\n";
    let (table, text) =
        (Table::new([(name, Column::new(["é", "😀", "5%", "aéb😀", name]))]).unwrap(), || column(name));
    let holds = |condition| {
        Vec::from_iter(values::<bool>(devices, &table, condition).unwrap().into_iter().flatten().map(u8::from))
    };
    assert_eq!(holds(text().like("_")), [1, 1, 0, 0, 0]);
    assert_eq!(holds(text().like("%\\%")), [0, 0, 1, 0, 0]);
    assert_eq!(holds(text().like("%_b_")), [0, 0, 0, 1, 0]);
    assert_eq!(holds(text().equal(name)), [0, 0, 0, 0, 1]);
    assert_eq!(values(devices, &table, text().length()).unwrap()[..4], [1, 1, 2, 4].map(Some));
    assert_eq!(values(devices, &table, text().substring(0, 3)).unwrap(), texts(&["é", "😀", "5%", "aé", "a "]));
}

fn dates_before_1970_have_their_parts(devices: Devices) {
    // They are 31 December 1969, 29 February 1600, and 1 January 2021, which is in the last week of 2020.
    let table = Table::new([("day", Column::new([-1, -135_081, 18_628]).with_type(Type::Date).unwrap())]).unwrap();
    let number = |expression| Vec::from_iter(values::<i32>(devices, &table, expression).unwrap().into_iter().flatten());
    let part = |part| column("day").date_part(part);
    assert_eq!(
        number(part(DatePart::Year) * 10_000 + part(DatePart::Month) * 100 + part(DatePart::Day)),
        [19_691_231, 16_000_229, 20_210_101]
    );
    assert_eq!(number(part(DatePart::IsoYear) * 100 + part(DatePart::Week)), [197_001, 160_009, 202_053]);
    assert_eq!(
        number(column("day").add_interval(Interval { months: -10, ..Interval::default() })),
        [-307, -135_387, 18_322]
    );
    assert_eq!(number(column("day").date_trunc(DatePart::Quarter)), [-92, -135_140, 18_628]);
}

fn long_lists_are_searched(devices: Devices) {
    let table =
        Table::new([("n", Column::nullable([Some(-3), Some(4), None])), ("t", Column::new(["12", "13", ""]))]).unwrap();
    let thirds = || (-5000..5000).map(|n| 3 * n);
    assert_eq!(values(devices, &table, column("n").is_in(thirds())), Ok(vec![Some(true), Some(false), None]));
    let with_null = thirds().map(literal).chain([Expression::null(Type::Null)]);
    assert_eq!(values(devices, &table, !column("n").is_in(with_null)), Ok(vec![Some(false), None, None]));
    assert_eq!(
        values(devices, &table, column("t").is_in(thirds().map(|n| n.to_string()))),
        Ok([true, false, false].map(Some).into())
    );
}

fn a_function_of_your_own_runs_where_it_can(devices: Devices) {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let on_cpu =
        Function::new("share", |[part, whole]: [i64; 2]| (CALLS.fetch_add(1, Relaxed), (100 * part / whole) as f64).1);
    // SAFETY: it reads only its arguments.
    let on_both = unsafe { on_cpu.clone().on_gpu("double f(long long a, long long b) { return 100 * a / b; }", "f") };
    let table = Table::new([("whole", Column::nullable([Some(8), Some(0), None]))]).unwrap();
    let setting = Setting::usual(devices);
    for (function, has_kernel) in [(on_both, true), (on_cpu, false)] {
        let share = Expression::case(
            [(column("whole").is_distinct_from(0), Expression::call(&function, [2.into(), column("whole")]))],
            -1.0,
        );
        let outcome =
            setting.run(&Query::scan(&setting.table(&table, true)).project([("share", share)]).unwrap()).unwrap();
        assert_eq!(outcome.value.to_vec("share"), Ok(vec![Some(25.0), Some(-1.0), None]));
        assert_eq!(ran_on_gpu(&outcome.report, "pipeline"), has_kernel && devices == Devices::Gpu);
        let reason = outcome.report.decisions.get("pipeline").map(String::as_str);
        assert_eq!(
            reason,
            (!has_kernel && devices != Devices::Cpu).then_some("on the CPUs, since `share` has no code for a GPU")
        );
    }
    assert!(CALLS.load(Relaxed) > 0);
}

#[test]
#[ignore = "needs a GPU"]
fn other_literals_reuse_the_kernel() {
    let (runtime, table) =
        (crosslane_operators::runtime::Runtime::new().unwrap(), Table::new([("n", Column::new(0..100))]).unwrap());
    let compile_time_after = |(limit, text): (i32, &str)| {
        let query =
            Query::scan(&table).filter(column("n").less(limit)).unwrap().project([column("n") + limit, text.into()]);
        assert_eq!(
            query.unwrap().run(&runtime, &Execution::on(Devices::Gpu).gpus([0])).unwrap().value.rows(),
            limit as u64
        );
        runtime.compile_time()
    };
    assert_eq!(compile_time_after((7, "some")), compile_time_after((93, "other text")));
}

#[test]
fn mistakes_and_excesses_are_refused_by_name() {
    let table = Table::new([("n", Column::new([1])), ("Text", Column::new(["a"]))]).unwrap();
    let refusal = |expression| Query::scan(&table).filter(expression).unwrap_err().to_string();
    assert_eq!(refusal(column("m")), "there is no column `m`; there are `n`, `Text`");
    assert_eq!(refusal(column("n") + 1), "`n + 1` is Int32, and not a condition");
    assert_eq!(refusal(column("text").less(1)), "`text < 1` is not defined for (Text, Int32)");
    assert!(refusal((0..100_000).fold(column("n"), |sum, _| sum + 1)).contains("256 levels deep"));
    assert!(refusal((0..100).fold(column("n"), |sum, _| sum.clone() + sum)).contains("1048576 parts"));
    let deep = (0..100_000).fold(Query::scan(&table), |query, _| query.offset(0));
    assert_eq!(deep.run(&RUNTIME, &Execution::default()).unwrap_err().to_string(), "a query may be 512 operators deep");

    let deepest = Query::scan(&table).project([("n", (1..256).fold(column("n"), |sum, _| sum + 1))]).unwrap();
    let deepest = (2..512).try_fold(deepest, |query, _| query.filter(column("n").greater(0))).unwrap();
    assert_eq!(deepest.run(&RUNTIME, &Execution::on(Devices::Cpu)).unwrap().value.to_vec("n"), Ok(vec![Some(256)]));
}
