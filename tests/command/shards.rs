//! The folders of a sweep's shards, as one.

use std::path::Path;
use std::process::Command;

use crate::common::*;

const SWEEP: &str = "operator = 'sort'\ninput.generate = 'unique'\nsweep.'input.rows' = [50, 10, 40, 20, 30]";

fn run_as_slurm_would(project: &Project, index: u32, [first, count]: [u32; 2]) -> Ran {
    let folder = Path::new(crosslane().get_program()).with_file_name("");
    let mut job = Command::new("bash");
    job.args(["-c", include_str!("../../examples/sweep.slurm"), "sweep.slurm", "test.toml", "shards"]);
    job.current_dir(project.path("")).env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    let numbers = [("ID", index), ("MIN", first), ("MAX", first + count - 1), ("COUNT", count)];
    Ran::of(job.envs(numbers.map(|(name, number)| (format!("SLURM_ARRAY_TASK_{name}"), number.to_string()))))
}

#[test]
fn report_and_compare_take_the_shards_of_a_slurm_array_as_one_sweep() {
    let project = experiment(SWEEP);
    project.run(&["--out=whole"]).verified();
    for index in [3, 1, 1] {
        assert_eq!(run_as_slurm_would(&project, index, [1, 3]).status, Some(0));
    }
    assert!(project.call(&["report", "shards"]).stderr.contains("only 2 of the 3 shards in shards have results"));
    run_as_slurm_would(&project, 2, [1, 3]);
    let pairs = project.call(&["compare", "shards", "whole", "--json"]).records();
    assert_eq!(Vec::from_iter(pairs.iter().map(|pair| pair["parameters"]["input.rows"].clone())), [50, 10, 40, 20, 30]);
    assert!(pairs.iter().all(|pair| pair["before"].is_f64() && pair["after"].is_f64()));
    let [of_shards, of_whole] = ["shards", "whole"].map(|folder| {
        assert_eq!(project.call(&["report", folder]).stderr, "");
        let page = project.read(&format!("{folder}/report.html"));
        Vec::from_iter(page.split("<summary>").skip(1).map(|rest| rest.split('<').next().unwrap().to_owned()))
    });
    assert_eq!((of_shards.len(), &of_shards), (5, &of_whole));
    run_as_slurm_would(&project, 0, [0, 3]).assert_refused(&["--array=1-N"]);
}

#[test]
fn folders_of_different_runs_are_not_mixed() {
    for (second, cause) in [
        (&[][..], "all/b was not run with --shard"),
        (&["--shard=1/2"], "all/a and all/b are the same shard"),
        (&["--shard=2/3"], "differ in their configs, settings or numbers of shards"),
        (&["--shard=2/2", "--set=input.seed=7"], "differ in their configs, settings or numbers of shards"),
    ] {
        let project = experiment(SWEEP);
        project.run(&["--out=all/a", "--shard", "1/2"]).verified();
        project.run(&[&["--out=all/b"], second].concat()).verified();
        project.call(&["report", "all"]).assert_refused(&[cause]);
    }
}
