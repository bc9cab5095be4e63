//! No run replaces a file that it was not asked to, whether it is resumed, narrowed or runs beside another.

use std::fs::File;
use std::process::Stdio;

use crate::common::*;

const TWO_OUTPUTS: &str = "operator = 'sort'\ninput = { generate = 'uniform', rows = 10 }
    output = '{input.seed}.csv'\nsweep.'input.seed' = [1, 2]";

/// Leaves a folder as a kill would have, just before its second point was saved.
fn keep_first_point(project: &Project) {
    project.put("out/results.jsonl", project.read("out/results.jsonl").split_inclusive('\n').next().unwrap());
}

#[test]
fn two_runs_never_share_an_output() {
    let project = experiment("operator = 'sort'\ninput = { generate = 'uniform', rows = 10 }\noutput = 'same.csv'");
    let mut slow = project.command().arg("--set=repetitions=1G").stderr(Stdio::null()).spawn().unwrap();
    while !project.path(".same.csv.partial").exists() {
        assert_eq!(slow.try_wait().unwrap(), None);
        std::thread::yield_now();
    }
    let second = project.run(&["--overwrite"]);
    slow.kill().and_then(|()| slow.wait()).unwrap();
    second.assert_refused(&["same.csv", "another run is writing it"]);

    project.run(&[]).verified();
    assert_eq!(project.files(""), ["same.csv", "test.toml"]);
}

#[test]
fn the_input_of_a_point_that_is_left_out_is_kept() {
    let project = experiment(
        "name = 'make'\noperator = 'sort'\ninput = { generate = 'unique', rows = 3 }\noutput = 'raw.csv'
         [[experiment]]\nname = 'use'\noperator = 'sort'\ninput = { file = 'raw.csv', key = 'key' }",
    );
    project.run(&["--only=make"]).verified();
    project.put("raw.csv", "key\n7\n");
    for narrowing in ["--only=make", "--shard=1/2"] {
        project.run(&[narrowing, "--overwrite"]).assert_refused(&["raw.csv", "which is an input"]);
    }
    assert_eq!(project.read("raw.csv"), "key\n7\n");
}

#[test]
fn a_resumed_run_replaces_only_what_it_wrote_itself() {
    let (project, resume) = (experiment(TWO_OUTPUTS), ["--out=out", "--resume", "--trace=trace.json"]);
    project.run(&resume).verified();
    keep_first_point(&project);
    assert_eq!(project.run(&resume).verified().len(), 2);

    project
        .put("notes.json", "mine")
        .run(&["--out=out", "--resume", "--trace=notes.json"])
        .assert_refused(&["notes.json"]);
    keep_first_point(&project);
    project.put("2.csv", "mine").run(&resume).assert_refused(&["2.csv", "--overwrite"]);
    assert_eq!([project.read("notes.json"), project.read("2.csv")], ["mine"; 2]);
}

#[test]
fn a_run_is_not_resumed_on_an_input_that_has_changed() {
    let project = experiment("operator = 'sort'\ninput.key = 'id'\nsweep.'input.file' = ['parts', 'later.csv']");
    let part = |name: &str, id| project.write(&format!("parts/{name}"), vec![("id", numbers(&[Some(id)]))]);
    let resume = || project.run(&["--out=out", "--resume"]);
    std::fs::create_dir(project.path("parts")).unwrap();
    part("a.parquet", 1);
    project.put("later.csv", "id\n1\n").run(&["--out=out"]).verified();

    // The same content with a new date is no change, and a file that no saved point has read may change.
    keep_first_point(&project);
    part("a.parquet", 1);
    project.put("later.csv", "id\n1\n2\n");
    assert_eq!(rows(&resume()), [1, 2]);

    project.put("later.csv", "id\n1\n3\n");
    resume().assert_refused(&["the input later.csv has changed"]);
    keep_first_point(&project);
    part("b.parquet", 2);
    resume().assert_refused(&["the input parts has changed"]);
}

#[test]
fn a_run_goes_on_without_its_standard_error() {
    let project = experiment(TWO_OUTPUTS);
    let full = || File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(
        project.command().arg("--out=out").stdout(Stdio::null()).stderr(full()).status().unwrap().code(),
        Some(0)
    );
    assert_eq!(project.read("out/results.jsonl").lines().count(), 2);
    assert_eq!(project.command().stderr(full()).status().unwrap().code(), Some(2));
}
