//! `compare` and `--trace`.

use serde_json::{Value, json};

use crate::common::*;

/// The rows of the slices of each thread and phase.
fn traced(project: &Project, arguments: &[&str]) -> std::collections::BTreeMap<(String, String), u64> {
    project.run(&[arguments, &["--trace=trace.json"]].concat()).verified();
    let trace: Value = serde_json::from_str(&project.read("trace.json")).unwrap();
    let (mut rows, mut thread, mut end) = (std::collections::BTreeMap::new(), &Value::Null, 0.0);
    for event in trace["traceEvents"].as_array().unwrap() {
        if event["ph"] == "M" {
            (thread, end) = (event, 0.0);
            continue;
        }
        let [start, duration] = ["ts", "dur"].map(|field| event[field].as_f64().unwrap());
        assert!(event["tid"] == thread["tid"] && start >= end - 1e-6, "{event} overlaps the slice before it");
        end = start + duration;
        let names = [&thread["args"]["name"], &event["name"]].map(|name| name.as_str().unwrap().to_owned());
        *rows.entry(names.into()).or_default() += event["args"]["rows"].as_u64().unwrap();
    }
    rows
}

#[test]
fn a_trace_has_every_morsel_once() {
    let project = experiment(
        "operator = 'partition'\nbits = 4\ninput = { generate = 'unique', rows = '100k' }\ntuning.morsel_rows = 999",
    );
    let rows = traced(&project, &[]);
    assert!(rows.keys().all(|(thread, phase)| thread.contains(" cpu ") && phase == "partition"), "{rows:?}");
    assert_eq!(rows.values().sum::<u64>(), 100_000);
    project.run(&["--trace=trace.json"]).assert_refused(&["trace.json", "--overwrite"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_trace_of_a_gpu_has_its_copies() {
    let project =
        experiment("operator = 'partition'\nbits = 4\ninput = { generate = 'unique', rows = '4M', memory = 'pinned' }");
    let rows = traced(&project, &["--set=devices=gpu", "--set=tuning.morsel_rows=300k"]);
    let expected =
        ["compute", "copy in", "copy out"].map(|role| ((format!("gpu:0 {role}"), "partition".to_owned()), 4_000_000));
    assert_eq!(rows, expected.into());
}

#[test]
fn compare_tells_a_change_from_noise() {
    let project = Project::new("");
    let store = |folder: &str, points: &[(u32, &str, &[f64])]| {
        let line = |&(rows, status, samples): &(u32, &str, &[f64])| {
            let seconds = json!({ "median": samples[samples.len() / 2], "samples": samples });
            json!({ "schema": 1, "experiment": "e", "parameters": { "rows": rows }, "status": status, "seconds": seconds }).to_string() + "\n"
        };
        std::fs::create_dir(project.path(folder)).unwrap();
        project.put(&format!("{folder}/results.jsonl"), String::from_iter(points.iter().map(line)));
    };
    let steady: &[f64] = &[0.99, 1.0, 1.01];
    store("a", &[1, 2, 3, 4, 5, 6].map(|rows| (rows, "ok", steady)));
    store(
        "b",
        &[
            (7, "ok", steady),
            (1, "ok", &[0.8]),
            (2, "ok", &[1.1]),
            (3, "ok", &[1.02]),
            (4, "ok", &[0.9, 1.2, 1.6]),
            (5, "failed", steady),
        ],
    );
    store("c", &[(2, "ok", &[1.1])]);
    store("d", &[(9, "ok", steady)]);

    let ran = project.call(&["compare", "a", "b", "--json"]);
    let verdicts = Value::from_iter(ran.records().iter().map(|record| record["verdict"].clone()));
    assert_eq!(
        verdicts,
        json!(["faster", "slower", "within noise", "within noise", "ok, then failed", "only before", "only after"])
    );
    let failing = project.call(&["compare", "a", "b", "--fail-on-regression"]);
    assert!(
        (ran.status, failing.status) == (Some(0), Some(1))
            && failing.stderr.contains("2 of 7")
            && failing.stdout.contains("+10.0%")
    );
    assert_eq!(project.call(&["compare", "a", "c", "--fail-on-regression", "--threshold=15%"]).status, Some(0));
    project.call(&["compare", "a", "d"]).assert_refused(&["no point in common"]);
    project.put("d/results.jsonl", project.read("d/results.jsonl").replace("\"schema\":1", "\"schema\":2"));
    project.call(&["compare", "d", "d"]).assert_refused(&["needs a newer Crosslane"]);
}

#[test]
fn runs_that_differ_by_a_set_key_are_compared() {
    let project = Project::new(&format!("{SMALL_JOIN}sweep.kind = ['inner', 'left']"));
    project.run(&["--out=a", "--set=threads=1"]).verified();
    project.run(&["--out=b", "--set=kind=left", "--set=scheme=chaining"]).verified();
    let compared = project.call(&["compare", "a", "b", "--json"]).records();
    assert_eq!(Vec::from_iter(compared.iter().map(|record| record["change"].is_f64())), [false, true]);
}

#[test]
fn another_result_is_a_regression() {
    let project = experiment("operator = 'latency'\nbytes = 4096\nsteps = 9");
    let compare = |a, b| project.call(&["compare", a, b, "--json", "--fail-on-regression"]);
    project.run(&["--out=a"]);
    let line: Value = project.read("a/results.jsonl").parse().unwrap();
    for (folder, result) in [
        ("b", json!({ "groups": [1], "nanoseconds": 1, "rows_per_second": 1 })),
        ("c", json!({ "groups": [1], "nanoseconds": 2, "rows_per_second": 2 })),
        ("d", json!({ "groups": [2], "nanoseconds": 1, "rows_per_second": 1 })),
    ] {
        let mut line = line.clone();
        line["result"] = result;
        std::fs::create_dir(project.path(folder)).unwrap();
        project.put(&format!("{folder}/results.jsonl"), format!("{line}\n"));
    }
    assert_eq!(compare("b", "c").status, Some(0));
    compare("b", "d").assert_failed("1 of 1 points regressed");
    assert_eq!(compare("b", "d").records()[0]["result_changed"], true);
}
