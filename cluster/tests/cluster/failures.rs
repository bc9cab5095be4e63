//! What is refused, and what happens when a process dies.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::common::*;

#[test]
fn a_query_that_would_be_wrong_is_an_error() {
    let cluster = Cluster::of(&["devices=cpu"]);
    cluster.files.write([("t.parquet", "select value % 3 as k, 9000000000000000000 + value as n from range(20)")]);
    for (query, words) in [
        ("select k, (select n from t where k = 1) from t", "more than one row"),
        ("select * from t where n = (select max(n) from t group by k)", "more than one row"),
        ("select sum(n) from t", "overflows"),
        ("select sum(cast(n as decimal(38, 0)) * 10000000000000000000) from t", "overflows"),
        ("select median(n + n) from t", "overflows"),
        ("select sum(n) over () from t", "overflows"),
    ] {
        let ran = cluster.sql(&[query, "--output=out.csv"]);
        ran.assert_error(1, words);
        assert!(!ran.stderr.contains("DataFusionError") && !cluster.files.path("out.csv").exists(), "{}", ran.stderr);
    }
}

#[test]
fn what_not_every_machine_could_read_is_refused() {
    let cluster = Cluster::of(&[]);
    cluster.files.write([("t.parquet", "select 1 as n")]);
    std::fs::write(cluster.files.path("u.csv"), "n\n1\n").unwrap();
    for (arguments, words) in [
        (&["select * from 'u.csv'"][..], "u.csv is a CSV file"),
        (&["select * from u", "--table=u=u.csv"], "u.csv is a CSV file"),
        (&["select * from 'gone.parquet'"], "cannot open gone.parquet"),
        (&["create table m as values (1); select * from m, t"], "`m` exists only in this process"),
        (&["select 1", "--tpch=1"], "a cluster reads only files"),
        (
            &["select 1", "--set=tables.g={generate='unique', rows=5}"],
            "the table `g` would be in this process's memory",
        ),
        (&["select 1", "--set=devices=gpu"], "its executors have their own `--set`"),
    ] {
        cluster.sql(arguments).assert_error(2, words);
    }
    cluster.sql(&["select * from t"]).assert_error(1, "executor");
}

#[test]
fn a_wrong_address_is_named() {
    let (cluster, nowhere) = (Cluster::of(&[]), format!("127.0.0.1:{}", free_ports()));
    let (scheduler, ran) =
        (&cluster.scheduler.address, |all: &[&str]| Ran::from(command().args(all).output().unwrap()));
    let (unreachable, port) =
        (format!("cannot reach the scheduler at {nowhere}"), scheduler.rsplit(':').next().unwrap());
    ran(&["sql", "--scheduler", &nowhere, "select 1"]).assert_error(1, &unreachable);
    ran(&["executor", "--scheduler", &nowhere]).assert_error(1, &unreachable);
    ran(&["sql", "--scheduler=localhost", "select 1"]).assert_error(2, "--scheduler localhost: invalid socket address");
    ran(&["scheduler", "--port", port]).assert_error(1, &format!("cannot listen on {scheduler}"));
    ran(&["executor", "--scheduler", scheduler, "--port", port]).assert_error(1, "cannot listen on");
    ran(&["executor", "--scheduler", scheduler, "--set=verify=true"]).assert_error(2, "only where and how to run");
}

#[test]
fn everything_listens_on_the_loopback() {
    let cluster = Cluster::of(&["devices=cpu"]);
    let port = |server: &Server| server.address.rsplit(':').next().unwrap().parse::<u16>().unwrap();
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    for port in [port(&cluster.scheduler), port(&cluster.executors[0]), port(&cluster.executors[0]) + 1] {
        assert!(sockets.contains(&format!("0100007F:{port:04X} 00000000:0000 0A")), "{port}");
    }
}

#[test]
fn an_executor_that_is_stopped_leaves_no_files() {
    let mut cluster = Cluster::of(&["devices=cpu"]);
    cluster.files.write([("t.parquet", "select * from range(100)")]);
    cluster.verified("select distinct value from t");
    let executor = &mut cluster.executors[0];
    assert!(has_reached(executor, "2"));
    send("TERM", executor);
    assert_eq!(executor.process.wait().unwrap().code(), Some(143));
    assert_eq!(executor.scratch.path().read_dir().unwrap().count(), 0);
}

/// Whether an executor has begun to write that stage's shuffle, whose folder lies in those of the executor and of the job.
fn has_reached(executor: &Server, stage: &str) -> bool {
    let within = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    within(executor.scratch.path().into()).flat_map(within).any(|job| job.join(stage).exists())
}

fn send(signal: &str, server: &Server) {
    Command::new("sh").args(["-c", &format!("kill -{signal} {}", server.process.id())]).status().unwrap();
}

/// Ends the first executor in the third stage of ten, so that tasks of the others are cancelled too.
fn with_a_killed_executor(executors: usize, signal: &str) -> (Ran, Option<String>) {
    let cluster = Cluster::of(&vec!["devices=cpu"; executors]);
    cluster.files.write([("t.parquet", "select value as n from range(20000)")]);
    let shifted = |inner, _| format!("select distinct (n + 1) % 20000 as n from ({inner})");
    let query =
        format!("select count(*) as rows, sum(n) as sum from ({})", (0..8).fold("select n from t".to_owned(), shifted));
    let mut client = cluster.client(&[&format!("set datafusion.execution.target_partitions = 16; {query}")]);
    let mut client = client.arg("--output=out.csv").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while !cluster.executors.iter().any(|executor| has_reached(executor, "3")) && client.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(client.try_wait().unwrap(), None, "the query ended before the executor could");
    send(signal, &cluster.executors[0]);
    (client.wait_with_output().unwrap().into(), std::fs::read_to_string(cluster.files.path("out.csv")).ok())
}

#[test]
fn a_query_is_right_or_fails_whole_if_an_executor_is_killed() {
    for signal in ["KILL", "TERM"] {
        match with_a_killed_executor(2, signal) {
            (Ran { status: Some(0), .. }, output) => assert_eq!(output.as_deref(), Some("rows,sum\n20000,199990000\n")),
            // Ballista limits the tries of a stage, so it may give up.
            (ran, None) => ran.assert_error(1, "the cluster failed"),
            (ran, Some(_)) => panic!("a query that failed left its output: {}", ran.stderr),
        }
    }
}

#[test]
fn a_query_fails_whole_if_no_executor_is_left() {
    let (ran, output) = with_a_killed_executor(1, "KILL");
    ran.assert_error(1, "executor");
    assert_eq!(output, None);
}
