//! The folder that `--out` names, and going on from it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::common::*;

const FILES: [&str; 5] = ["provenance.json", "resolved.toml", "results.csv", "results.jsonl", "timelines.jsonl"];

fn sweep() -> Project {
    Project::new(&format!("[defaults]\nbits = 3\n{SMALL_JOIN}sweep.'right.rows' = [10, 20, 30]"))
}

fn parameters(records: &[Value]) -> Vec<&Value> {
    records.iter().map(|record| &record["parameters"]).collect()
}

/// A run that has saved its first point, and is busy with the second.
fn busy(project: &Project) -> Child {
    let mut running =
        project.command().args(["--json", "--out=out"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(running.stdout.as_mut().unwrap()).lines().next();
    running
}

#[test]
fn it_holds_the_results_twice_with_their_config_and_provenance() {
    let project = sweep();
    let ran = project.run(&["--out=out", "--set=kind=semi", "--set=result=count", "--shard=1/2"]);
    assert_eq!(
        (project.files("out"), project.read("out/results.jsonl")),
        (FILES.map(String::from).into(), ran.stdout.clone())
    );

    let mut flat = ::csv::Reader::from_path(project.path("out/results.csv")).unwrap();
    let flat: Vec<std::collections::HashMap<String, String>> = flat.deserialize().map(Result::unwrap).collect();
    assert_eq!(Vec::from_iter(flat.iter().map(|row| &row["parameters.right.rows"])), ["10", "30"]);
    assert_eq!(flat[1]["seconds.median"].parse().ok(), ran.records()[1]["seconds"]["median"].as_f64());

    let again = project.call(&["run", "out/resolved.toml", "--json"]).verified();
    assert_eq!(parameters(&again), parameters(&ran.records()));
    assert_eq!(again[1]["result"], ran.records()[1]["result"]);

    let provenance: Value = serde_json::from_str(&project.read("out/provenance.json")).unwrap();
    for field in ["revision", "compiler", "date", "config", "topology", "gpus", "driver", "nvrtc", "huge_pages"] {
        assert!(provenance.get(field).is_some(), "{field}");
    }
    assert!(provenance["topology"]["nodes"][0]["memory_bytes"].as_u64() > Some(0));
}

#[test]
fn results_are_never_overwritten_unasked_nor_by_a_run_that_has_none() {
    let project = with_files("operator = 'sort'", vec![("input", numbers(&[None]), numbers(&[None]))]);
    let first = project.run(&["--out=out"]).stdout;
    project.run(&["--out=out"]).assert_refused(&["--resume", "--overwrite"]);
    project.run(&["--out=out", "--overwrite", "--set=rows=1"]).assert_refused(&["rows"]);
    project.run(&["--out=out", "--overwrite", "--set=bit_range=[0, 1]"]).assert_refused(&["has nulls"]);
    project.run(&["--out=test.toml/out"]).assert_refused(&["--out test.toml/out"]);
    let full = Ran::of(with_file_limit(&mut project.command(), 100).args(["--out=out", "--overwrite"]));
    assert!(full.status == Some(1) && full.stderr.matches("cannot write").count() == 1, "{}", full.stderr);
    assert_eq!((project.read("out/results.jsonl"), project.files("out")), (first, FILES.map(String::from).into()));
    assert_eq!(project.run(&["--out=out", "--overwrite"]).stdout, project.read("out/results.jsonl"));
}

#[test]
fn a_full_disk_leaves_whole_lines_to_resume_from() {
    let project = Project::new(&format!("{SMALL_JOIN}sweep.'right.rows' = {{ from = 1, to = 30, step = 1 }}"));
    let full = Ran::of(with_file_limit(&mut project.command(), 16 << 10).arg("--out=out"));
    assert!(full.status == Some(1) && full.stderr.matches("cannot write").count() == 1, "{}", full.stderr);
    let saved = project.read("out/results.jsonl");
    assert!(saved.ends_with("}\n"), "{saved}");
    let resumed = project.run(&["--out=out", "--resume"]);
    assert!(resumed.stdout.starts_with(&saved) && rows(&resumed) == Vec::from_iter(1..=30));
}

#[test]
fn resuming_drops_a_torn_line_and_refuses_another_config() {
    let project = sweep();
    let whole = project.run(&["--out=out", "--resume"]).stdout;
    let first = whole.split_inclusive('\n').next().unwrap();
    project.put("out/results.jsonl", &whole[..first.len() + 40]);
    project.run(&["--out=out", "--resume", "--set=warmup=3"]).assert_refused(&["config has changed", "warmup"]);
    project.run(&["--out=out", "--resume", "--shard=1/2"]).assert_refused(&["config has changed"]);
    project.put("other.toml", project.read("test.toml").replace("1000", "999"));
    project.call(&["run", "other.toml", "--out=out", "--resume"]).assert_refused(&["experiment[0].left.rows"]);

    project.put("test.toml", format!("# A remark changes nothing.\n{}", project.read("test.toml")));
    let resumed = project.run(&["--out=out", "--resume"]);
    assert!(resumed.stdout.starts_with(first) && !resumed.stderr.contains("[1/3]") && resumed.stderr.contains("[2/3]"));
    assert_eq!((rows(&resumed), project.read("out/results.jsonl")), (vec![10, 20, 30], resumed.stdout.clone()));
    assert_eq!(project.read("out/results.csv").lines().count(), 4);
    assert_eq!(project.run(&["--out=out", "--resume"]).stdout, resumed.stdout);

    project.put("out/results.jsonl", resumed.stdout.replacen('{', "", 1));
    project.run(&["--out=out", "--resume"]).assert_refused(&["results.jsonl is damaged", "line 1"]);
}

#[test]
fn after_any_signal_a_run_goes_on_from_its_last_point() {
    for (signal, status) in [(libc::SIGINT, Some(130)), (libc::SIGTERM, Some(143)), (libc::SIGKILL, None)] {
        let project =
            Project::new(&format!("{SMALL_JOIN}sweep.cases = [{{}}, {{ repetitions = '1G', timeout = 4 }}, {{}}]"));
        let mut running = busy(&project);
        project.run(&["--out=out", "--resume"]).assert_refused(&["another run is using it"]);
        // SAFETY: the process is our own child.
        unsafe { libc::kill(running.id() as i32, signal) };
        assert_eq!(running.wait().unwrap().code(), status);
        let saved = project.read("out/results.jsonl");
        assert_eq!((saved.lines().count(), project.read("out/results.csv").lines().count()), (1, 2));

        let resumed = project.run(&["--out=out", "--resume"]);
        assert!(resumed.stdout.starts_with(&saved));
        assert_eq!(
            Value::from_iter(resumed.records().iter().map(|record| record["status"].clone())),
            json!(["ok", "failed", "ok"])
        );
    }
}

#[test]
fn names_stay_text_in_a_spreadsheet() {
    let project = Project::new(&SMALL_JOIN.replace("\"small\"", "'=SUM(A1), \"x\"'"));
    project.run(&["--out=out"]).verified();
    let row = ::csv::Reader::from_path(project.path("out/results.csv")).unwrap().records().next().unwrap().unwrap();
    assert_eq!(&row[0], "'=SUM(A1), \"x\"");
}
