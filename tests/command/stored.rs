//! A config and its results as format 1 stored them, which every later version must still read.

use serde_json::Value;

use crate::common::*;

/// Within the binary, since a packed test has no checkout.
macro_rules! fixture {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../fixtures/format-1/", $name)))),*] };
}

fn study() -> (Project, Vec<Value>) {
    let project = Project::new("");
    std::fs::create_dir(project.path("results")).unwrap();
    for (name, content) in fixture!(
        "study.toml",
        "orders.csv",
        "results/provenance.json",
        "results/resolved.toml",
        "results/results.csv",
        "results/results.jsonl",
        "results/timelines.jsonl"
    ) {
        project.put(name, content);
    }
    let records = project.read("results/results.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    (project, records)
}

#[test]
fn its_configs_give_the_answers_that_they_gave() {
    let answer = |record: &Value| {
        let mut result = record["result"].as_object().unwrap().clone();
        result.retain(|name, value| !value.is_f64() && !name.ends_with("per_second") && name != "checksum");
        (record["experiment"].clone(), record["parameters"].clone(), result)
    };
    for config in ["study.toml", "results/resolved.toml"] {
        let (project, stored) = study();
        let now = project.call(&["run", config, "--json"]).records();
        assert_eq!(now.len(), stored.len());
        for (now, stored) in now.iter().zip(&stored) {
            let lacks_a_gpu = now["status"] == "skipped" && stored["devices"] != "cpu";
            assert!(lacks_a_gpu || answer(now) == answer(stored), "{now}\n{stored}");
        }
    }
}

#[test]
fn its_folder_is_reported_and_compared_whole() {
    let (project, stored) = study();
    assert_eq!(project.call(&["report", "results"]).status, Some(0));
    let page = project.read("results/report.html");
    let headings = stored.iter().map(|record| format!(">{}</h2>", record["experiment"].as_str().unwrap()));
    for part in headings.chain(["NVIDIA H100", "copy in"].map(String::from)) {
        assert!(page.contains(&part), "{part}");
    }

    let compared = project.call(&["compare", "results", "results", "--json"]).records();
    assert_eq!(Vec::from_iter(compared.iter().map(|point| &point["verdict"])), vec!["within noise"; stored.len()]);
}

#[test]
fn its_run_is_resumed() {
    let (project, stored) = study();
    let [lines, flat] = ["results/results.jsonl", "results/results.csv"].map(|name| project.read(name));
    let resume = || project.call(&["run", "study.toml", "--out=results", "--resume"]).status;
    project.put("results/results.csv", "");
    assert_eq!((resume(), project.read("results/results.csv")), (Some(0), flat));

    let earlier = String::from_iter(lines.split_inclusive('\n').take(stored.len() - 1));
    project.put("results/results.jsonl", &earlier);
    assert_eq!(resume(), Some(0));
    let last: Value = project.read("results/results.jsonl").strip_prefix(&earlier).unwrap().parse().unwrap();
    assert_eq!(last["result"], stored[stored.len() - 1]["result"]);
}

#[test]
fn its_run_is_not_resumed_on_a_longer_input() {
    let (project, _) = study();
    project.put("orders.csv", project.read("orders.csv") + "\n");
    project.call(&["run", "study.toml", "--out=results", "--resume"]).assert_refused(&["orders.csv has changed"]);
}
