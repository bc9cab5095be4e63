//! Joins of every kind and result, through the command.

use crate::common::*;

const KINDS: &str = "['inner', 'left', 'right', 'full', 'semi', 'anti']";

fn project(keys: &str) -> Project {
    experiment(&format!("operator = 'join'\n{keys}"))
}

fn every_option_verifies(devices: &str) {
    let config = format!(
        "left = {{ generate = 'unique', rows = '20k', duplicates = 30, chunks = 2 }}
         right = {{ generate = 'zipf', theta = 0.5, rows = '50k', match_rate = 0.7, value_columns = 2 }}
         [experiment.sweep]
         kind = {KINDS}
         cases = [
           {{ result = 'count', algorithm = 'radix', scheme = 'chaining' }},
           {{ result = {{ sum = 'left.value' }}, algorithm = 'hash', build = 'left' }},
           {{ result = 'pairs', algorithm = 'sort-merge' }},
           {{ result = 'rows', algorithm = 'radix' }},
           {{ result = 'rows', batch_rows = 999, table = {{ memory = 'pageable' }} }},
         ]"
    );
    let found = rows(&project(&config).run(&["--set", &format!("devices={devices}")]));
    let mut distinct = found.clone();
    distinct.sort_unstable();
    distinct.dedup();
    assert_eq!((found.len(), distinct.len()), (30, 6));
}

#[test]
fn every_option_verifies_on_cpus() {
    every_option_verifies("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn every_option_verifies_with_a_gpu() {
    every_option_verifies("gpu");
}

#[test]
#[ignore = "needs a GPU"]
fn what_the_budget_cannot_hold_spills_where_it_is_told_to() {
    let project = project(
        "devices = 'gpu'\nalgorithm = 'radix'\ngpu_memory = '4 MiB'
         left = { generate = 'unique', rows = '500k' }\nright = { generate = 'uniform', rows = '500k' }",
    );
    for memory in ["pinned", "pageable"] {
        assert_eq!(rows(&project.run(&["--set", &format!("spill.memory={memory}")])), [500_000]);
    }
    let ran = project.run(&["--set", "spill.numa=999"]);
    assert!(ran.records()[0]["reason"].as_str().unwrap().contains("node 999"), "{}", ran.stdout);
}

#[test]
fn a_null_key_matches_nothing_and_is_kept_by_outer_and_anti_joins() {
    let files = vec![
        ("left", numbers(&[Some(0), Some(1), None]), numbers(&[Some(1), Some(20), Some(300)])),
        ("right", numbers(&[Some(1), None]), numbers(&[None, Some(5)])),
    ];
    let project = with_files(&format!("operator = 'join'\nsweep.kind = {KINDS}"), files);
    for result in ["count", "pairs", "rows"] {
        assert_eq!(rows(&project.run(&["--set", &format!("result={result}")])), [1, 3, 2, 4, 1, 2]);
    }
    let sums = project.run(&["--set", "result={ sum = 'left.amount' }"]).verified();
    assert_eq!(
        Vec::from_iter(sums.iter().map(|record| &record["result"]["sum"])),
        ["20", "321", "20", "321", "20", "301"]
    );
}

#[test]
fn at_scale_1_50004_customers_have_no_order() {
    let config = "kind = 'anti'\nleft = { tpch = 'customer', key = 'c_custkey' }
        right = { tpch = 'orders', key = 'o_custkey' }";
    assert_eq!(rows(&project(config).run(&[])), [50_004]);
}

#[test]
fn the_generator_sets_the_match_rate_and_a_heavy_key() {
    let config = "left = { generate = 'unique', rows = '100k' }\nright = { generate = 'uniform', rows = '100k' }";
    let found = rows(&project(&format!("{config}\nsweep.'right.match_rate' = [0, 0.25, 1]")).run(&[]));
    assert!(found[0] == 0 && found[1].abs_diff(25_000) < 600 && found[2] == 100_000, "{found:?}");
    let both = "{ generate = 'unique', rows = 1000, duplicates = 100, seed = 1 }";
    assert_eq!(rows(&project(&format!("left = {both}\nright = {both}")).run(&[])), [100 * 100 + 900]);
}

#[test]
fn auto_reports_its_choices() {
    let decisions = |left: &str, right: &str| {
        let record = &project(&format!("left = {{ generate = {left} }}\nright = {{ generate = {right} }}"))
            .run(&[])
            .verified()[0];
        ["algorithm", "scheme", "build"].map(|name| record["decisions"][name].as_str().unwrap_or("none").to_owned())
    };
    assert_eq!(
        decisions("'uniform', rows = '1M', domain = 999", "'unique', rows = 999, domain = 999"),
        ["hash", "perfect", "right"]
    );
    assert_eq!(
        decisions("'unique', rows = 999, domain = 'full'", "'uniform', rows = '1M'"),
        ["hash", "linear", "left"]
    );
    assert_eq!(
        decisions("'unique', rows = '500k', domain = 'full'", "'uniform', rows = '1M'"),
        ["radix", "linear", "left"]
    );
    let sorted = |rows| format!("'sorted', rows = '{rows}', domain = 'full'");
    assert_eq!(decisions(&sorted("200k"), &sorted("1M")), ["sort-merge", "none", "left"]);
}

#[test]
fn what_cannot_hold_is_refused() {
    let project =
        project("left = { generate = 'unique', rows = 2000 }\nright = { generate = 'constant', rows = 3000 }");
    let run = |settings: &[&str]| project.run(&Vec::from_iter(settings.iter().flat_map(|setting| ["--set", setting])));
    run(&["kind=outer"]).assert_refused(&["kind", "full"]);
    run(&["algorithm=sort-merge", "scheme=linear"]).assert_refused(&["no scheme"]);
    run(&["kind=anti", "result={ sum = 'right.value' }"]).assert_refused(&["no values of the right"]);
    run(&["left.match_rate=1.5"]).assert_refused(&["match_rate"]);
    run(&["left.duplicates=2001"]).assert_refused(&["duplicates"]);
    for (settings, message) in [
        (&["scheme=perfect", "build=left", "left.domain=1M"][..], "dense keys"),
        (&["algorithm=sort-merge", "sorted=left"], "declared sorted"),
        (&["result=rows", "left.generate=constant", "left.rows=1M", "right.rows=1M"], "1000000000000 rows"),
    ] {
        let ran = run(settings);
        assert!(ran.status != Some(0) && (ran.stdout + &ran.stderr).contains(message), "{settings:?}");
    }
}
