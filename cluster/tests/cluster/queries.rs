//! Results, beside those of DataFusion in one process.

use std::collections::BTreeSet;

use crosslane::embed::tpch_query;
use serde_json::Value;

use crate::common::*;

/// Tables this small would all be broadcast, and so would meet few of the plans that large ones do.
const AS_IF_LARGE: &str = "set datafusion.execution.target_partitions = 5;
    set ballista.optimizer.broadcast_join_threshold_bytes = 0;
    set datafusion.optimizer.hash_join_single_partition_threshold = 0;";

fn tpch(cluster: &Cluster, settings: &str, numbers: impl IntoIterator<Item = usize>) -> Vec<Value> {
    let queries = Vec::from_iter(numbers.into_iter().map(|number| tpch_query(number, SCALE)));
    let records = cluster.verified(&format!("{settings}{}", queries.join(";")));
    assert_eq!(records.len(), queries.len());
    records
}

fn distinct<'a>(records: &'a [Value], field: &'a str) -> BTreeSet<&'a str> {
    records.iter().flat_map(|record| of_shares(record, field)).filter_map(Value::as_str).collect()
}

#[test]
fn the_queries_of_tpch_are_right_and_native_on_both_executors() {
    let cluster = Cluster::of(&["devices=cpu"; 2]);
    cluster.files.write_tpch();
    for settings in ["", AS_IF_LARGE] {
        let records = tpch(&cluster, settings, 1..=22);
        for (record, number) in records.iter().zip(1..) {
            assert_eq!(record["native"], true, "Q{number}: {}", record["not_native"]);
            assert!(of_shares(record, "written_bytes").any(|bytes| bytes.as_u64() > Some(0)), "Q{number}");
        }
        assert_eq!(distinct(&records, "executor"), cluster.executors.iter().map(|it| &*it.address).collect());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn executors_with_and_without_a_gpu_share_a_query() {
    let cluster = Cluster::of(&["devices=gpu", "devices=cpu"]);
    cluster.files.write_tpch();
    let records = tpch(&cluster, AS_IF_LARGE, [1, 12]);
    assert!(records.iter().all(|record| record["devices"] == "cpu+gpu" && record["native"] == true));
    for record in &records {
        let mut places = of_shares(record, "executor").zip(of_shares(record, "devices"));
        assert!(places.all(|(executor, devices)| devices == "cpu" || *executor == cluster.executors[0].address));
    }
}

#[test]
fn either_engine_takes_the_others_shuffles_and_partial_aggregates() {
    let cluster = Cluster::of(&["engine=crosslane", "engine=datafusion"]);
    cluster.files.write_tpch();
    let records = tpch(&cluster, AS_IF_LARGE, [1, 3, 13, 18]);
    assert_eq!(distinct(&records, "executor").len(), 2);
    assert!(records.iter().all(|record| record["native"] == false));
}

#[test]
fn hard_queries_are_right() {
    let cluster = Cluster::of(&["devices=cpu"; 2]);
    let table = |rows, modulus| {
        format!(
            "select nullif(value % {modulus}, 3) as \"Key\", value as n, cast(value as double) / 8 as x,
                case when value % 11 > 0 then repeat('long text ', cast(value % 4 as int)) || (value % 9) end as s
            from range({rows})"
        )
    };
    let parts = [("by_year/year=2023/0.parquet", table(40, 7)), ("by_year/year=2024/0.parquet", table(30, 5))];
    cluster.files.write([("a.parquet", table(900, 37)), ("b.parquet", table(60, 45)), ("none.parquet", table(0, 1))]);
    cluster.files.write(parts);
    assert_eq!(cluster.sql(&["select * from b", "--output=b.arrow"]).stderr, "");
    let queries = include_str!("hard.sql");
    for settings in ["", AS_IF_LARGE] {
        let records = cluster.verified(&format!("{settings}{queries}"));
        assert_eq!(records.len(), queries.matches(';').count());
        assert!(records.iter().all(|record| record["stages"].is_array()));
    }
}

#[test]
fn rows_that_a_small_table_rules_out_are_not_shuffled() {
    let cluster = Cluster::of(&["devices=cpu"]);
    cluster.files.write([
        ("sales.parquet", "select value * 7919 % 100003 as id, value % 100 as shop from range(100000)"),
        ("shops.parquet", "select value as shop, value % 50 as town from range(100)"),
        ("towns.parquet", "select value as town, 'town ' || value as name from range(50)"),
    ]);
    let all = "select name, sum(id) from shops join sales using (shop) join towns using (town)";
    let records =
        cluster.verified(&format!("{all} group by name; {AS_IF_LARGE} {all} where name like '% 7' group by name"));
    let written = |record| of_shares(record, "written_bytes").filter_map(Value::as_u64).sum::<u64>();
    // The first needs the ranges of the keys to keep the large join from being broadcast. The second shuffles the 1.6 MB of
    // `sales` once, and not again for `towns`.
    assert!(written(&records[0]) < 50_000, "{}", records[0]);
    assert!(written(&records[1]) < 2_000_000, "{}", records[1]);
}

#[test]
fn the_result_names_what_was_not_native_and_its_stage() {
    let cluster = Cluster::of(&["devices=cpu"]);
    cluster.files.write([("t.parquet", "select value % 3 as k, value as n from range(100)")]);
    let records = cluster.verified("select rank() over (partition by k order by n) from t where n > 5; select 1");
    let left = Vec::from_iter(records[0]["stages"].as_array().unwrap().iter().map(|stage| &stage["not_native"]));
    assert_eq!(
        (&records[0]["native"], left[0], left[1]),
        (&false.into(), &Value::Array(Vec::new()), &records[0]["not_native"])
    );
    assert_eq!(left[1][0]["operator"], "BoundedWindowAggExec");
    assert_eq!(records[1]["stages"], Value::Null);
}

#[test]
fn a_batch_of_text_takes_only_its_own_bytes_in_a_shuffle() {
    let cluster = Cluster::of(&["devices=cpu"]);
    cluster.files.write([("t.parquet", "select value || ' is a long text' as s from range(7000)")]);
    let uncompressed = "set datafusion.execution.batch_size = 100; set ballista.shuffle.compression.codec = 'none'";
    let records = cluster.verified(&format!("{uncompressed}; select s from t where s <> ''"));
    let written: u64 = of_shares(&records[0], "written_bytes").filter_map(Value::as_u64).sum();
    assert!((7000 * 30..7000 * 60).contains(&written), "{written}");
}

#[test]
fn a_deep_plan_reaches_the_executors() {
    let cluster = Cluster::of(&["devices=cpu"]);
    cluster.files.write([("t.parquet", "select value as n from range(10)")]);
    assert_eq!(cluster.verified(&format!("select {} as sum from t", ["n"; 120].join(" + ")))[0]["result"]["rows"], 10);
}
