//! A command with operators of its own, some of which misbehave. This program is both that and its tests.

#[path = "command/common.rs"]
#[expect(dead_code, reason = "these tests use a part")]
mod common;
#[path = "../examples/my_join.rs"]
#[expect(dead_code, unreachable_pub, reason = "it has a `main` of its own")]
mod example;

use std::process::{Command, ExitCode};

use common::*;
use crosslane::operators::runtime::gpu::{Grid, Source};
use crosslane::operators::runtime::schedule::{Outcome, Report};
use crosslane::operators::{Relation, Sort};
use crosslane::{Bench, Inputs, Operator, Result, Workload};
use libtest_mimic::{Arguments, Trial};
use serde_json::Value;

const IS_COMMAND: &str = "CROSSLANE_TEST_IS_COMMAND";

const FAULTY: Operator = Operator::new("faulty", &["input", "fault"], |keys, common| {
    Ok(Box::new(Faulty(Inputs::single(keys, common)?, keys.require("fault")?)))
});

/// A sort, with a fault.
struct Faulty(Inputs, String);

impl Workload for Faulty {
    fn run(&self, bench: &mut Bench) -> Result<()> {
        let (runtime, common, loaded) = (bench.runtime, bench.common, bench.load::<u32>(&self.0)?);
        match self.1.as_str() {
            "idle" => return Ok(()),
            "panic" => panic!("on purpose"),
            "abort" => std::process::abort(),
            "trap" => {
                let gpu = runtime.gpu(0)?;
                let kernel = gpu.kernel(&Source::new("trap.cu", "__global__ void stop() { __trap(); }"), "stop")?;
                // SAFETY: it touches no memory.
                gpu.scope(|scope| unsafe { scope.queue("trap")?.launch(&kernel, Grid::new(1, 1), &[]) })?;
            }
            _ => {}
        }
        bench.time(&loaded.views(), || Ok(Outcome::new((), Report::default())))?;
        bench.verify(|| Ok(crosslane::compare(self.1.as_str(), "none")))?;
        let sort = |input: &Relation<u32>| Sort::new(input).run(runtime, &common.execution);
        bench.write_rows(&loaded, |_, numbered| Ok(vec![sort(&numbered.relations()[0])?.value]))
    }
}

fn run(project: &Project, arguments: &[&str]) -> Ran {
    let mut command = Command::new(std::env::current_exe().unwrap());
    Ran::of(command.env(IS_COMMAND, "1").arg("run").arg(project.path("test.toml")).arg("--json").args(arguments))
}

fn statuses(ran: &Ran) -> Vec<Value> {
    ran.records().iter().map(|record| record["status"].clone()).collect()
}

fn two_operators_are_swept_over_the_same_data() {
    let project = Project::new(include_str!("../examples/my_join.toml"));
    let ran = run(&project, &[]);
    assert_eq!(rows(&ran), [1 << 18; 4]);
    let loads = ran.records().into_iter().map(|record| record["setup_seconds"]["load"] != 0.0);
    assert_eq!(Vec::from_iter(loads), [true, false, true, false]);
    run(&project, &["--set=presise=true"]).assert_refused(&["did you mean `presize`"]);
    run(&project, &["--set=presize=3"]).assert_refused(&["`presize` must be true or false"]);
    run(&project, &["--set=left.type=u64"]).assert_refused(&["takes keys of U32"]);
}

fn a_fault_fails_its_own_point_and_leaves_no_output() {
    let project = experiment(
        "operator = 'faulty'\ninput = { generate = 'unique', rows = 3, value_columns = 0 }\noutput = '{fault}.csv'
         sweep.fault = ['panic', 'abort', 'wrong', 'idle', 'none']",
    );
    let ran = run(&project, &[]);
    assert_eq!(
        (ran.status, statuses(&ran)),
        (Some(1), ["failed", "failed", "failed", "failed", "ok"].map(Value::from).into())
    );
    assert_eq!(ran.records()[2]["verified"], false);
    assert_eq!(
        (project.files(""), project.read("none.csv")),
        (vec!["none.csv".into(), "test.toml".into()], "key\n0\n1\n2\n".into())
    );
}

fn the_point_after_a_gpu_fault_has_a_working_gpu() {
    let project = experiment(
        "input = { generate = 'unique', rows = 1000, memory = 'device' }
         sweep.cases = [{ operator = 'sort' }, { operator = 'faulty', fault = 'trap' }, { operator = 'sort' }]",
    );
    let ran = run(&project, &["--set=devices=gpu"]);
    assert_eq!(statuses(&ran), ["ok", "failed", "ok"], "{}", ran.stderr);
    assert!(ran.stderr.contains("a kernel faulted"), "{}", ran.stderr);
}

fn main() -> ExitCode {
    if std::env::var_os(IS_COMMAND).is_some() {
        return crosslane::main_with(&[example::MY_JOIN, FAULTY]);
    }
    macro_rules! trial {
        ($test:ident) => {
            Trial::test(stringify!($test), || {
                $test();
                Ok(())
            })
        };
    }
    let trials = vec![
        trial!(two_operators_are_swept_over_the_same_data),
        trial!(a_fault_fails_its_own_point_and_leaves_no_output),
        trial!(the_point_after_a_gpu_fault_has_a_working_gpu).with_ignored_flag(true),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
