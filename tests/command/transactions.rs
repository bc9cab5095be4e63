//! Version plans, YCSB and TPC-C, through the command.

use crate::common::*;

/// For an epoch. Compute Sanitizer and the emulated GPUs make a chain of transactions very slow.
fn transactions() -> u64 {
    let is_slow = ["CROSSLANE_SANITIZED", "CROSSLANE_EMULATED"].iter().any(|name| std::env::var_os(name).is_some());
    if is_slow { 200 } else { 4000 }
}

fn ycsb_equals_serial_execution(devices: &str) {
    let transactions = transactions();
    let project = experiment(
        "operator = 'ycsb'\nrecords = 3000\nepochs = 3
         [experiment.sweep]
         workload = ['A', 'B', 'C', 'f']
         cases = [{ theta = 0 }, { theta = 0.5 }, { theta = 0.9, plan_ahead = false },
                  { theta = 0.99 }, { records = 1 }]",
    );
    let records =
        project.run(&[&format!("--set=devices={devices}"), &format!("--set=transactions={transactions}")]).verified();
    let chained =
        Vec::from_iter(records.iter().map(|record| record["result"]["chained_transactions"].as_u64().unwrap()));
    assert!(
        chained[..5].is_sorted() && chained[4] + 100 > 3 * transactions && chained[10..15] == [3; 5],
        "{chained:?}"
    );
    for name in ["", "plan_", "execute_", "serial_"] {
        assert!(records[0]["result"][format!("{name}transactions_per_second")].as_f64() > Some(0.0), "{name}");
    }
    assert_eq!(records[0]["devices"], devices);
}

fn whole_records_equal_serial_execution(devices: &str) {
    let keys = format!("operator = 'ycsb'\ndevices = '{devices}'\ntransactions = {}", transactions());
    let sweep = "sweep = { workload = ['A', 'F'], cases = [{ records = 3000, theta = 0.99 }, { records = 1 }] }";
    assert_eq!(experiment(&format!("{keys}\nepochs = 2\nsplit_fields = false\n{sweep}")).run(&[]).verified().len(), 4);
}

fn tpcc_equals_serial_execution(devices: &str, cases: &str) {
    let keys = format!("operator = 'tpcc'\ndevices = '{devices}'\ntransactions = {}\nepochs = 3", transactions());
    for record in experiment(&format!("{keys}\nsweep.cases = {cases}")).run(&[]).verified() {
        let (result, all) = (&record["result"], 3 * transactions());
        assert_eq!(record["devices"], devices);
        assert_eq!(
            (&result["transactions"], &result["epochs"], &result["deferred"]),
            (&all.into(), &3.into(), &0.into())
        );
        assert!(result["rolled_back"].as_u64().unwrap() < all / 50, "{result}");
        for name in ["", "declare_", "index_", "plan_", "execute_", "serial_"] {
            assert!(result[format!("{name}transactions_per_second")].as_f64() > Some(0.0), "{name}");
        }
    }
}

#[test]
fn ycsb_on_cpus() {
    ycsb_equals_serial_execution("cpu");
    whole_records_equal_serial_execution("cpu");
}

#[test]
fn tpcc_on_cpus() {
    tpcc_equals_serial_execution("cpu", "[{ warehouses = 2 }, { mix = 'new-order-payment' }]");
}

#[test]
#[ignore = "needs a GPU"]
fn tpcc_with_a_gpu() {
    tpcc_equals_serial_execution("gpu", "[{ warehouses = 2, input = { memory = 'pinned' } }]");
    tpcc_equals_serial_execution("cpu+gpu", "[{ warehouses = 1 }]");
}

#[test]
fn tpcc_grows_its_tables_and_retries_deliveries_of_its_own_epochs_orders() {
    let keys = "operator = 'tpcc'\ndevices = 'cpu'\ntransactions = '70k'\nepochs = 1\nwarmup = 0";
    let record = &experiment(keys).run(&["--set=repetitions=1"]).verified()[0];
    assert!(record["result"]["deferred"].as_u64() > Some(0) && record["result"]["epochs"] == 2, "{record}");
    assert!((250..380).contains(&record["result"]["rolled_back"].as_u64().unwrap()), "{record}");
}

#[test]
#[ignore = "needs a GPU"]
fn ycsb_with_a_gpu() {
    ycsb_equals_serial_execution("gpu");
    ycsb_equals_serial_execution("cpu+gpu");
    whole_records_equal_serial_execution("gpu");
}

#[test]
fn generated_operations_write_at_the_rate_asked_for() {
    let config = "operator = 'plan-versions'\ninput = { generate = 'constant', rows = '100k' }";
    let project = experiment(&format!("{config}\nsweep.'input.write_rate' = [0, 0.25, 1]"));
    let slots =
        Vec::from_iter(project.run(&[]).verified().iter().map(|record| record["result"]["slots"].as_u64().unwrap()));
    assert!(slots[0] == 0 && slots[1].abs_diff(25_000) < 600 && slots[2] == 99_999, "{slots:?}");
}

#[test]
fn operations_from_a_file_are_planned_or_refused() {
    let run = |records: [Option<i32>; 3], flags: [Option<i32>; 3], settings: &[&str]| {
        with_files("operator = 'plan-versions'", vec![("input", numbers(&records), numbers(&flags))]).run(settings)
    };
    let (records, flags) = ([4, 2, 4].map(Some), [1, 0, 1].map(Some));
    assert_eq!(run(records, flags, &[]).verified()[0]["result"]["slots"], 1);
    run(records, flags, &["--set", "records=4"]).assert_refused(&["operation 0", "record 4"]);
    run([4, -2, 4].map(Some), flags, &[]).assert_refused(&["operation 1", "record -2"]);
    run([Some(4), None, Some(4)], flags, &[]).assert_refused(&["`id` is null"]);
    run(records, [1, 0, 7].map(Some), &[]).assert_refused(&["operation 2", "neither"]);
    run(records, flags, &["--set", "input.values=[]"]).assert_refused(&["1 for a write"]);
}

#[test]
fn a_table_beyond_memory_is_skipped() {
    for keys in ["operator = 'ycsb'\nrecords = '4000M'", "operator = 'tpcc'\nepochs = '1M'"] {
        let ran = experiment(keys).run(&[]);
        assert!(ran.records()[0]["reason"].as_str().unwrap().contains("out of pageable memory"), "{}", ran.stdout);
    }
}
