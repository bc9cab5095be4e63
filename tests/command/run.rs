//! `crosslane run`, end to end.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::FromRawFd;
use std::process::Stdio;
use std::ptr::{null, null_mut};

use serde_json::{Value, json};

use crate::common::*;

fn tpch_answers(devices: &str) {
    let config = r#"
        [defaults]
        operator = "join"
        warmup = 0
        repetitions = 1

        [[experiment]]
        left = { tpch = "orders", scale = 1, key = "o_orderkey" }
        right = { tpch = "lineitem", scale = 1, key = "l_orderkey", values = ["l_partkey"], chunks = 3 }
        result = { sum = "right.l_partkey" }

        [[experiment]]
        left = { tpch = "lineitem", key = "l_partkey" }
        right = { tpch = "lineitem", key = "l_partkey" }

        [[experiment]]
        sweep.operator = ["tpch-q6", "tpch-q12"]
    "#;
    let records = Project::new(config).run(&["--set", &format!("devices={devices}")]).verified();
    assert_eq!(records[0]["result"], json!({ "rows": 6_001_215, "sum": "600229457837" }));
    assert_eq!(records[1]["result"], json!({ "rows": 186_086_431 }));
    assert_eq!(records[2]["result"]["sum"], "123141078.2283");
    let group = |mode, high, low| json!({ "l_shipmode": mode, "high_line_count": high, "low_line_count": low });
    assert_eq!(records[3]["result"]["groups"], json!([group("MAIL", 6202, 9324), group("SHIP", 6200, 9262)]));
}

#[test]
fn tpch_answers_on_the_cpu() {
    tpch_answers("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn tpch_answers_on_the_gpu_and_on_both() {
    tpch_answers("gpu");
    tpch_answers("cpu+gpu");
}

#[test]
fn a_record_has_the_fields_that_scripts_rely_on() {
    let record = &Project::new(SMALL_JOIN).run(&["--set", "repetitions=3"]).verified()[0];
    for (field, expected) in [
        ("schema", json!(1)),
        ("experiment", json!("small")),
        ("parameters", json!({ "repetitions": 3 })),
        ("status", json!("ok")),
        ("input_rows", json!(6000)),
        ("result", json!({ "rows": 5000, "sum": "12497500" })),
    ] {
        assert_eq!(record[field], expected, "{field}");
    }
    assert!(
        record["seconds"]["samples"]
            .as_array()
            .is_some_and(|samples| samples.len() == 3 && samples.contains(&record["seconds"]["median"]))
    );
    assert_eq!([&record["phases"][0]["name"], &record["phases"][1]["name"]], ["partition", "join"]);
    assert_eq!(
        [&record["workers"][0]["rows"], &record["placement"]["left"]["memory"]],
        [&json!(6000), &json!("pageable")]
    );
    assert_eq!(Project::new(SMALL_JOIN).run(&["--set", "verify=false"]).records()[0]["verified"], Value::Null);
}

#[test]
fn the_table_fits_the_terminal_and_has_every_figure() {
    let project =
        Project::new(&format!("{SMALL_JOIN}sweep.'left.rows, right.rows' = [5000]\nsweep.repetitions = [1, 3]"));
    for columns in [64, 80, 200] {
        let table = Ran::of(project.command().env("COLUMNS", columns.to_string())).stdout;
        assert!(table.lines().all(|line| line.chars().count() <= columns), "{table}");
        for part in ["rows/s", "small left.rows=5000 right.rows=5000", "phases: partition ", "sum=12497500"] {
            assert!(table.contains(part), "{part} is not in {table}");
        }
        // One sample has no spread, so only the ceiling is a percentage.
        let rows = table.lines().filter(|line| line.ends_with("verified"));
        assert_eq!(Vec::from_iter(rows.map(|row| row.matches('%').count())), [1, 2], "{table}");
    }
}

#[test]
fn the_table_keeps_a_time_with_its_phase_and_gives_no_rate_of_bytes_that_were_not_counted() {
    let project = Project::new(
        "[[experiment]]\nname = 'q'\noperator = 'tpch-q3'\nscale = 0.001\ndevices = 'cpu'\nrepetitions = 1
         sweep.engine = ['crosslane', 'datafusion']",
    );
    let table = Ran::of(project.command().env("COLUMNS", "30")).stdout;
    let phases = table.lines().skip_while(|line| !line.contains("phases:")).take_while(|line| line.starts_with("    "));
    let ends = Vec::from_iter(phases.map(|line| line.trim_end_matches(',').chars().last()));
    assert!(ends.len() > 1 && ends.iter().all(|&end| end == Some('s')), "{table}");
    // The rate of bytes is the only cell that is a bare fraction.
    let has_rate = |row: &str| row.split("  ").any(|cell| cell.trim().parse::<f64>().is_ok() && cell.contains('.'));
    let rows = table.lines().filter(|line| line.ends_with("verified"));
    assert_eq!(Vec::from_iter(rows.map(has_rate)), [true, false], "{table}");
}

#[test]
fn a_tiny_run_takes_little_memory() {
    let project = Project::new(SMALL_JOIN);
    #[expect(clippy::zombie_processes, reason = "`wait4` reaps it")]
    let child = project.command().stdout(std::process::Stdio::null()).spawn().unwrap();
    // SAFETY: a `rusage` of zeros is valid, and the pointers are to locals.
    let (status, kibibytes) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        (status, usage.ru_maxrss)
    };
    assert!(status == 0 && kibibytes < 400 << 10, "{status}, {kibibytes} KiB");
}

#[test]
fn later_layers_win_and_tables_merge() {
    let config = format!(
        "[defaults]\nbits = 4\nright = {{ rows = 1, type = 'i64', scale = 3 }}\n{SMALL_JOIN}
         [experiment.sweep]\n'right.rows' = [10, 20]\nleft.rows = {{ from = 1, to = 100, factor = 100 }}"
    );
    let project = Project::new(&config);
    let rows =
        |arguments| Vec::from_iter(project.run(arguments).verified().iter().map(|record| record["input_rows"].clone()));
    assert_eq!(rows(&[]), [11, 110, 21, 120]);
    assert_eq!(rows(&["--set", "right.rows=2^3", "--only", "small"]), [9, 108]);
}

#[test]
fn every_distribution_and_pair_of_types_verifies() {
    let sweep =
        "repetitions = 1\n[experiment.sweep]\nright.generate = ['unique', 'uniform', 'zipf', 'sorted', 'constant']
        left.type = ['i32', 'u64']\nright.type = ['u32', 'i64']\nleft.rows = [0, 300]
        left.domain = [1000, 'full']\nalgorithm = ['radix', 'hash']";
    assert_eq!(Project::new(&format!("{SMALL_JOIN}{sweep}")).run(&[]).verified().len(), 160);
}

#[test]
fn mistakes_are_refused_with_their_place_and_the_nearest_name() {
    for (from, to, parts) in [
        ("devices =", "device =", &["test.toml:4", "unknown key `device`", "`devices`"][..]),
        ("operator =", "operater =", &["test.toml:3", "did you mean `operator`"]),
        ("\"join\"", "\"jion\"", &["test.toml:3", "did you mean `join`"]),
        ("rows = 1000", "rows = true", &["test.toml:5", "`left.rows` must be a count"]),
        ("rows = 1000", "row = 1000", &["`left.row`", "did you mean `rows`"]),
        ("rows = 1000", "rows = '2^33'", &["`left.type`", "do not fit"]),
        ("rows = 1000", "rows = 9, scale = 1", &["`left.scale` does not apply"]),
        ("right.value", "right.valeu", &["test.toml:7", "did you mean `right.value`"]),
        ("generate = \"unique\", rows = 1000", "tpch = 'orders', key = 'orderkey'", &["did you mean `o_orderkey`"]),
        ("generate = \"unique\", rows = 1000", "tpch = 'orders', key = 'o_comment'", &["holds text", "holds numbers"]),
        (
            "generate = \"unique\", rows = 1000",
            "file = 'absent.parquet', key = 'k'",
            &["test.toml:5", "absent.parquet"],
        ),
        ("devices = \"cpu\"", "phases.partiton = 'cpu'", &["did you mean `partition`"]),
        ("devices = \"cpu\"", "tuning.radix_bits = [11, 11]", &["test.toml:4", "between 1 and 20"]),
        ("devices = \"cpu\"", "repetitions = 0", &["at least 1"]),
        (
            "devices = \"cpu\"",
            "sweep = { a = { from = 1, to = 999, step = 1 }, b = { from = 1, to = 999, step = 1 } }",
            &["100000 points"],
        ),
        ("name = \"small\"", "name = \"small", &["line 2"]),
        ("[[experiment]]", "[experiment]", &["[[experiment]]"]),
    ] {
        let ran = Project::new(&SMALL_JOIN.replace(from, to)).run(&[]);
        ran.assert_refused(parts);
        assert_eq!(ran.stdout, "");
    }
    Project::new(SMALL_JOIN).run(&["--set", "threds=1"]).assert_refused(&["--set threds=1", "`threads`"]);
    Project::new(SMALL_JOIN).run(&["--only", "smal"]).assert_refused(&["did you mean `small`"]);
    Ran::of(crosslane().args(["run", "absent.toml"])).assert_refused(&["absent.toml"]);
}

#[test]
fn points_beyond_the_machine_are_skipped_with_the_reason() {
    for (setting, reason) in [
        ("right.rows=2^44", "bytes"),
        ("right.numa=999", "the allowed nodes are"),
        ("cpus=[99999]", "the allowed CPUs are"),
    ] {
        let ran = Project::new(SMALL_JOIN).run(&["--set", setting]);
        assert_eq!((ran.status, &ran.records()[0]["status"]), (Some(1), &json!("skipped")));
        assert!(ran.records()[0]["reason"].as_str().unwrap().contains(reason), "{}", ran.stdout);
    }
}

#[test]
fn a_timeout_fails_its_own_point_alone() {
    let sweep = "sweep.cases = [{ repetitions = '1G', timeout = '300 ms' }, { repetitions = 1 }]";
    let ran = Project::new(&format!("{SMALL_JOIN}{sweep}")).run(&[]);
    assert_eq!(
        (ran.status, Vec::from_iter(ran.records().iter().map(|record| record["status"].clone()))),
        (Some(1), vec![json!("failed"), json!("ok")])
    );
}

#[test]
fn shards_take_every_point_once() {
    let project = Project::new(&format!("{SMALL_JOIN}sweep.'right.rows' = [1, 2, 3, 4, 5]"));
    assert_eq!(
        ["1/2", "2/2", "6/6"].map(|shard| rows(&project.run(&["--shard", shard]))),
        [&[1, 3, 5][..], &[2, 4], &[]]
    );
    for wrong in ["0/2", "3/2", "1/0", "2"] {
        project.run(&["--shard", wrong]).assert_refused(&["I from 1 to N"]);
    }
}

#[test]
fn check_lists_points_and_their_memory_without_running_them() {
    let project = Project::new(&format!("{SMALL_JOIN}verify = false\nsweep.'right.memory' = ['pageable', 'device']"));
    let check = |more: &[&str]| {
        project.call(
            &[&["check", "test.toml", "--set=left.rows=0", "--set=right.rows=2^40", "--set=right.type=u64"], more]
                .concat(),
        )
    };
    let needs = Vec::from_iter(check(&["--json"]).records().into_iter().map(|point| point["memory_bytes"].clone()));
    assert_eq!(needs, [json!({ "host": 48u64 << 40, "gpu": 0 }), json!({ "host": 16u64 << 40, "gpu": 16u64 << 40 })]);
    assert!(check(&[]).stdout.contains("48.0 TiB"));
    check(&["--set=knid=semi"]).assert_refused(&["did you mean `kind`"]);
}

#[test]
fn data_is_loaded_once_for_all_points_that_share_it() {
    let ran =
        Project::new(&format!("{SMALL_JOIN}sweep = {{ kind = ['inner', 'left'], 'right.seed' = [5, 6] }}")).run(&[]);
    let loads = Vec::from_iter(ran.verified().iter().map(|record| record["setup_seconds"]["load"] != 0.0));
    assert_eq!(loads, [true, true, false, false]);
}

#[test]
fn a_noise_target_that_cannot_be_met_ends_with_a_warning() {
    let ran = Project::new(&format!("{SMALL_JOIN}noise = 1e-9\ntime_limit = '50 ms'")).run(&[]);
    assert!(ran.verified()[0]["warnings"].to_string().contains("noisy") && ran.stderr.contains("raise `time_limit`"));
}

#[test]
#[ignore = "needs a GPU"]
fn the_l2_is_flushed_for_small_inputs_on_a_gpu() {
    let project = experiment(
        "operator = 'unique-by-key'\nverify = false\ninput = { generate = 'constant', rows = '1M', memory = 'device' }
         sweep.cases = [{}, { flush_l2 = false }, { input.memory = 'pinned' }, { input.rows = '2^27' }]",
    );
    let records = project.run(&["--set=devices=gpu"]).records();
    assert_eq!(Vec::from_iter(records.iter().map(|record| &record["flushed_l2"])), [true, false, false, false]);
}

#[test]
fn a_terminal_gets_a_bar_with_the_time_left() {
    let project = Project::new(&format!("{SMALL_JOIN}sweep.cases = [{{}}, {{ repetitions = '1G', timeout = 1 }}]"));
    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: the pointers are to locals or null, and each descriptor gets one owner.
    let (mut screen, terminal) = unsafe {
        assert_eq!(libc::openpty(&mut screen, &mut terminal, null_mut(), null(), null()), 0);
        (File::from_raw_fd(screen), File::from_raw_fd(terminal))
    };
    project.command().env("TERM", "xterm").stderr(terminal).output().unwrap();
    let (mut shown, mut bytes) = (Vec::new(), [0; 4096]);
    while !String::from_utf8_lossy(&shown).contains("error:") {
        let count = screen.read(&mut bytes).unwrap();
        shown.extend(&bytes[..count]);
    }
    let shown = String::from_utf8_lossy(&shown);
    assert!(shown.contains("1/2 about") && shown.contains("left") && !shown.contains("[1/2]"), "{shown}");
}

#[test]
fn signals_give_their_exit_status() {
    for (signal, status) in [(libc::SIGINT, 130), (libc::SIGTERM, 143)] {
        let project = Project::new(&format!("{SMALL_JOIN}repetitions = '1G'"));
        let mut running = project.command().stderr(Stdio::piped()).spawn().unwrap();
        let mut progress = BufReader::new(running.stderr.take().unwrap()).lines();
        progress.next();
        // SAFETY: the process is our own child.
        unsafe { libc::kill(running.id() as i32, signal) };
        assert_eq!(running.wait().unwrap().code(), Some(status));
        // The pipe ends only once the worker process has gone too.
        progress.for_each(drop);
    }
}

#[test]
fn profiling_runs_each_point_once() {
    let ran = Project::new(SMALL_JOIN).run(&["--profile"]);
    assert_eq!(ran.records()[0]["seconds"]["samples"].as_array().map(Vec::len), Some(1));
}

/// Runs each config at a small size. What needs a GPU is skipped where there is none.
#[test]
fn every_config_runs() {
    for entry in configs().read_dir().unwrap() {
        let path = entry.unwrap().path();
        let shrink: &[&str] = match path.file_stem().unwrap().to_str().unwrap() {
            "quickstart" => &["--only=generated", "--set=left.rows=1000", "--set=right.rows=1000"],
            "tpch" => &["--set=scale=0.01"],
            "queries" => {
                &["--only=group", "--set=tables.t.rows=30k", "--set=tables.t.memory=pageable", "--set=devices=cpu"]
            }
            "sharing" | "out-of-core" | "auto" | "kim-blanas" | "sets" => {
                &["--set=left.rows=10k", "--set=right.rows=30k"]
            }
            "tpch-join" => &["--set=left.scale=0.01", "--set=right.scale=0.01"],
            "joins" => &["--set=left.rows=100k", "--set=right.rows=30k"],
            "partition" | "sort" | "by-key" => &["--set=input.rows=30k"],
            "versions" => &["--set=input.rows=30k"],
            "ycsb" => &["--set=records=2000", "--set=transactions=500"],
            "tpcc" => &["--set=warehouses=1", "--set=transactions=500", "--set=epochs=2"],
            "bandwidth" => &["--set=bytes=4 MiB"],
            "triton" => &["--set=left.rows=10k", "--set=right.rows=30k"],
            "epic" => &["--only=skew", "--set=records=2000", "--set=transactions=500"],
            "latency" => &["--set=bytes=1 MiB", "--set=steps=1000"],
            other => panic!("{other} has no small size to be tested at"),
        };
        let ran = Ran::of(
            crosslane().arg("run").arg(&path).args(["--json", "--set=repetitions=1", "--set=warmup=0"]).args(shrink),
        );
        let records = ran.records();
        let is_fine = |record: &Value| record["verified"] == true || record["status"] == "skipped";
        assert!(
            ran.status != Some(2) && !records.is_empty() && records.iter().all(is_fine),
            "{}: {}",
            path.display(),
            ran.stderr
        );
    }
}
