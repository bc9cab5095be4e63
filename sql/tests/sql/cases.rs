//! Inputs that break query engines, each with its right answer.

use crosslane_operators::query::{Column, Function, Table};
use crosslane_runtime::schedule::{Devices, Execution};
use crosslane_sql::{Engine, Error, Mode, Session, Statement};

use crate::{RUNTIME, answer, session};

crate::on_all_devices!(
    hard_queries_have_their_answers,
    nulls_follow_sql_in_either_engine,
    overflow_is_an_error_in_either_engine,
    a_function_of_your_own_has_its_name
);

fn with_table(devices: Devices, mode: Mode) -> Session {
    let table = Table::new([
        ("a", Column::nullable([Some(-7), Some(7), None, Some(i64::MAX)])),
        ("B", Column::nullable([Some(2i64), Some(0), None, None])),
        ("f", Column::new([0.0, -0.0, f64::NAN, -f64::NAN])),
        ("it's \"*/\\\n", Column::nullable([Some("é"), Some("😀%"), Some(""), None])),
    ]);
    let session = session(devices, mode);
    session.register("T", &table.unwrap()).unwrap();
    session.sql("create view v as select \"it's \"\"*/\\\n\" as s from t").unwrap();
    session
}

fn hard_queries_have_their_answers(devices: Devices) {
    let session = with_table(devices, Mode::Crosslane);
    let listed = Vec::from_iter((0..10_000).map(|number| (7 * number).to_string())).join(", ");
    let (long_list, sums) =
        (format!("select a from t where a in ({listed})"), (0..200).map(|n| format!("sum(b * {n})")));
    let many_sums = format!("select {} from t", Vec::from_iter(sums).join(" + "));
    for (query, expected) in [
        ("select count(*), sum(a), min(b) from t where a = 1", "0,null,null"),
        ("select b, count(*) from t where a = 1 group by b", ""),
        ("select count(b), sum(b), avg(b), max(b) from t where a > 7 group by a", "0,null,null,null"),
        ("select count(*) from (select distinct f from t)", "2"),
        ("select count(distinct s), count(*) from v", "3,4"),
        ("select case when b <> 0 then a / b end, case when b <> 0 then a % b end from t limit 2", "-3,-1; null,null"),
        ("select a from t where b <> 0 and a / b < 1", "-7"),
        ("select cast(a * 0.25 as decimal(30, 1)) from t limit 1", "-1.8"),
        (
            "select length(s), substr(s, 1, 1), s like '_', s like '_\\%' from v limit 2",
            "1,é,true,false; 2,😀,false,true",
        ),
        ("select count(*) from v where s <> '*/ \" \\ '' \n'", "3"),
        (
            "select \"B\", T.A from t order by b desc nulls first, a nulls first limit 3",
            "null,null; null,9223372036854775807; 2,-7",
        ),
        ("select a from t order by a limit 0", ""),
        ("select a from t order by a offset 9", ""),
        ("select a from t where a < 0 union all select b from t where b > 0", "-7; 2"),
        ("select sum(a) from (select a from t union all select -a from t)", "0"),
        ("select min(s), max(s) from v where length(s) > 9", "null,null"),
        (
            "select avg(cast(a as decimal(34, 0)) * 1000000000000000 - 1) from t",
            "3074457345618258602333333333333332.3333",
        ),
        (
            "select avg(cast(a as decimal(34, 0)) * -1000000000000000 + 1) from t",
            "-3074457345618258602333333333333332.3333",
        ),
        ("select count(*) from t where a not in (select b from t)", "0"),
        (
            "select a from t where a not in (select b + 7 from t as u where u.b + 7 > t.a - 1) order by a",
            "-7; 9223372036854775807; null",
        ),
        ("select count(*) from t join t as u on t.b is not distinct from u.b", "6"),
        ("select a, upper((select min(s) from v where s > '') || a) from t where a < (select max(b) from t)", "-7,É-7"),
        (&long_list, "7"),
        (&many_sums, "39800"),
    ] {
        assert_eq!(answer(&session, query).as_deref(), Ok(expected), "{query:.200}");
    }
    assert_eq!(answer(&session, "select a / b from t"), Err(Error::Evaluation("`a / b` divides by zero".to_owned())));
}

/// Stock DataFusion gets most of these wrong, so the counts are worked out from the rows.
fn nulls_follow_sql_in_either_engine(devices: Devices) {
    for mode in [Mode::Crosslane, Mode::DataFusion] {
        let session = with_table(devices, mode);
        for (rest, expected) in [
            ("where a not in (select b from t) or a = 7", "1"),
            ("where a not in (select b from t where b > 9) or a = 7", "4"),
            ("where (a in (select b + 5 from t where b >= 0)) is null", "1"),
            ("where not (a in (select b + 5 from t where b >= 0) or a < 0)", "1"),
            ("where 1 not in (select b from t)", "0"),
            ("where b not in (select u.b + 1 from t as u where u.a = t.a) or a = 0", "3"),
            ("where b not in (select u.b + 1 from t as u where u.a = t.a)", "3"),
            ("where b not in (select u.b from t as u where u.b = t.b)", "2"),
            ("join t as u on t.b is not distinct from u.b join t as w on u.a = w.a", "4"),
            ("join t as u on t.b = u.b join t as w on t.a is not distinct from w.a", "2"),
            ("left join t as u on t.b is not distinct from u.b where t.a = u.a", "3"),
        ] {
            let count = answer(&session, &format!("select count(*) from t {rest}"));
            assert_eq!(count.as_deref(), Ok(expected), "{rest}, in {mode:?}");
        }
    }
}

fn overflow_is_an_error_in_either_engine(devices: Devices) {
    let session = with_table(devices, Mode::Auto);
    for query in [
        "select a + 1 from t",
        "select 9223372036854775807 + 1",
        "select (-a - 1) / -1 from t",
        "select sum(a) from t where a > 0",
        "select cast(a as decimal(38, 10)) * a from t",
        "select 1 from t join t as u on t.a * 2 < u.a",
        "select sum(a) over () from t where a > 0",
        "select sum(a) over (order by a rows 1 preceding) from t",
        "select sum(distinct a) over (order by a rows 1 preceding) from t",
        "select sum(a), median(b) from t where a > 0 group by f = f",
    ] {
        let error = answer(&session, query).unwrap_err();
        assert!(matches!(&error, Error::Overflow(message) if message.contains("overflows")), "{query}: {error:?}");
    }
}

fn a_function_of_your_own_has_its_name(devices: Devices) {
    let (session, twice) = (with_table(devices, Mode::Auto), Function::new("Twice", |[number]: [i64; 1]| 2 * number));
    // SAFETY: it reads only its argument.
    session
        .register_function(&unsafe { twice.on_gpu("long long twice(long long n) { return 2 * n; }", "twice") })
        .unwrap();
    assert_eq!(answer(&session, "select twice(b), twice(4) from t limit 3").unwrap(), "4,8; 0,8; null,8");
    assert_eq!(session.sql("select twice(b) from t").unwrap().report.decisions.get("pipeline"), None);
}

#[test]
fn what_has_no_kernel_stays_with_datafusion_and_says_why() {
    let session = with_table(Devices::Cpu, Mode::Auto);
    let reasons = |query| {
        Vec::from_iter(
            session.prepare(&Statement::only(query).unwrap()).unwrap().not_native().iter().map(ToString::to_string),
        )
    };
    assert_eq!(reasons("select upper(s), random() from v where s ~ 'é'"), [""; 0]);
    assert_eq!(answer(&session, "select upper(s) from v where s ~ 'é'").unwrap(), "É");
    assert_eq!(answer(&session, "select count(distinct random()) from t").unwrap(), "4");
    assert_eq!(reasons("select median(a) from t")[0], "AggregateExec: the aggregate `median` has no kernel");
    let ranked = "select rank() over (order by a) from t where a < (select max(b) from t)";
    assert_eq!(answer(&session, ranked).unwrap(), "1");
    assert_eq!(reasons(ranked)[0], "ScalarSubqueryExec: its values are for operators that DataFusion runs");

    let strict = with_table(Devices::Cpu, Mode::Crosslane).sql("select rank() over (order by a) from t").unwrap_err();
    assert!(
        matches!(&strict, Error::Invalid(message) if message.contains("not native") && message.contains("WindowAggExec")),
        "{strict}"
    );
}

/// DataFusion drops the sort here, since its own grouping would keep the order of the input.
#[test]
fn an_order_that_no_operator_states_is_kept() {
    let session = Session::new(Engine::new(&RUNTIME).execution(Execution::on(Devices::Cpu).threads(1)));
    let query = "select max(value / 100000) from range(0, 3000000, 100000) group by value order by value";
    let from = |first: i32| Ok(Vec::from_iter((first..30).map(|number| number.to_string())).join("; "));
    assert_eq!(answer(&session, query), from(0));
    assert_eq!(answer(&session, &format!("{query} offset 20")), from(20));
}

#[test]
fn a_bad_query_gets_its_position_and_cause() {
    let session = with_table(Devices::Cpu, Mode::Auto);
    let (deep, nested) = (
        format!("select a{} from t", " + 1".repeat(5000)),
        format!("select {}1{}", "(".repeat(5000), ")".repeat(5000)),
    );
    let (unions, long) = (vec!["select 1"; 5000].join(" union all "), format!("select 1{}", " + 1".repeat(300_000)));
    for (query, parts) in [
        ("select a,\n  nope from t", &["line 2, column 3", "nope"][..]),
        ("select a from t where", &["line 1, column 22", "Expected"]),
        ("select * from nowhere", &["line 1, column 15", "nowhere"]),
        ("select 'open", &["line 1, column 8", "Unterminated"]),
        ("select sum(s) from v", &["line 1", "sum"]),
        ("copy t to 'out.csv'", &["`COPY TO` is not supported"]),
        (&deep, &["500 operators deep"]),
        (&nested, &["100 deep"]),
        (&unions, &["1000 selects"]),
        (&long, &["500000 words"]),
    ] {
        let error = answer(&session, query).unwrap_err();
        assert!(
            matches!(&error, Error::Invalid(message) if parts.iter().all(|part| message.contains(part))),
            "{query:.80}: {error:?}"
        );
    }
    assert_eq!(answer(&session, &format!("select b{} from t limit 1", " + 1".repeat(490))).unwrap(), "492");
}

#[test]
fn a_number_is_not_taken_for_a_date() {
    let session = Session::new(Engine::new(&RUNTIME));
    session.register("sales", &Table::new([("day", Column::new([45_292, 45_658]))]).unwrap()).unwrap();
    for condition in [
        "day > date '2024-06-01'",
        "day between date '2024-01-01' and date '2024-06-01'",
        "day in (date '2024-01-01')",
        "day in (select date '2024-01-01')",
        "exists (select 1 where timestamp '2024-01-01 00:00' <= day)",
        "case day when date '2024-01-01' then true end",
        "greatest(day, date '2024-01-01') is null",
    ] {
        let error = answer(&session, &format!("select * from sales where {condition}")).unwrap_err();
        let cause = "is a number, and cannot be compared with the date";
        assert!(matches!(&error, Error::Invalid(message) if message.contains(cause)), "{condition}: {error:?}");
    }
    let joined =
        answer(&session, "select * from sales join (select current_date as day) as today using (day)").unwrap_err();
    assert!(joined.to_string().contains("is a number"), "{joined}");
    let converted = "select day from sales where date '1899-12-30' + day > date '2024-06-01'";
    assert_eq!(answer(&session, converted).unwrap(), "45658");
}
