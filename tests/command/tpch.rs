//! The 22 queries of TPC-H, with nothing left to DataFusion.

use crate::common::*;

/// Each is verified against DataFusion's own operators.
fn all_agree_with_datafusion(devices: &str, memory: &str) {
    let queries = Vec::from_iter((1..=22).map(|number| format!("tpch-q{number}")));
    let config = format!(
        "[[experiment]]\nscale = 0.02\nwarmup = 0\nrepetitions = 1\nengine = 'crosslane'\n\
         devices = '{devices}'\ninput.memory = '{memory}'\nsweep.operator = {queries:?}"
    );
    let records = Project::new(&config).run(&[]).verified();
    let count = |test: fn(&serde_json::Value) -> bool| records.iter().filter(|record| test(record)).count();
    // At this scale no part reaches the share that Q11 asks for.
    assert_eq!((count(|it| it["native"] == true), count(|it| it["result"]["rows"] != 0)), (22, 21));
}

#[test]
fn all_agree_with_datafusion_on_the_cpu() {
    all_agree_with_datafusion("cpu", "pageable");
}

#[test]
#[ignore = "needs a GPU"]
fn all_agree_with_datafusion_on_the_gpu() {
    all_agree_with_datafusion("gpu", "device");
}

#[test]
#[ignore = "needs a GPU"]
fn all_agree_with_datafusion_on_both() {
    all_agree_with_datafusion("cpu+gpu", "pinned");
}

#[test]
fn the_command_generates_the_tables() {
    let query = "select count(*) as n from orders join customer on o_custkey = c_custkey";
    assert_eq!(Project::new("").call(&["sql", "--tpch=0.01", query]).stdout, "    n\n15000\n");
}

/// The published numbers are rounded to two places.
#[test]
#[ignore = "takes minutes without a machine of many cores"]
fn all_give_the_published_answers_at_scale_1() {
    let project = Project::new(
        "[[experiment]]\nwarmup = 0\nrepetitions = 1\nverify = false\nengine = 'crosslane'\nexact_text = true",
    );
    for number in 1..=22 {
        let ran = project.run(&[&format!("--set=operator=tpch-q{number}"), "--set=output=out.csv", "--overwrite"]);
        assert_eq!(ran.records()[0]["status"], "ok");
        let text = project.read("out.csv");
        let rows = Vec::from_iter(csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap));
        let published = Vec::from_iter(tpchgen::q_and_a::answers_sf1::answer(number).unwrap().trim().lines().skip(1));
        assert_eq!(rows.len(), published.len(), "Q{number}");
        for (cell, expected) in rows.iter().zip(published).flat_map(|(row, line)| row.iter().zip(line.split('|'))) {
            // The crate has only the first four of the six places of Q11's keys.
            let is_cut = number == 11 && cell.len() <= 6 && cell[..cell.len().saturating_sub(2)] == *expected.trim();
            // Q17's exact answer is 2438842.38 / 7, which the published one misses by 0.03.
            let expected = if number == 17 { "348406.054285" } else { expected };
            let distance = cell.parse::<f64>().and_then(|own| Ok((own - expected.trim().parse::<f64>()?).abs()));
            assert!(
                is_cut || cell.trim() == expected.trim() || distance.is_ok_and(|it| it < 0.0051),
                "Q{number}: {cell}, and not {expected}"
            );
        }
    }
}
