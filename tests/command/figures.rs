//! `report`: its page, its plots and their files.

use std::process::Command;

use serde_json::{Value, json};

use crate::common::*;

const HOSTILE: &str = "</svg><script>document.title = 'run'</script><img src=x>";

fn reported() -> Project {
    let sweep = "sweep = { 'left.rows, right.rows' = ['2^10', '2^16'], kind = ['inner', 'left'], 'left.numa' = ['interleave', 999] }";
    let project = Project::new(&format!("{}{sweep}", SMALL_JOIN.replace("small", HOSTILE)));
    project.run(&["--out=out"]);
    assert_eq!(project.call(&["report", "out"]).stdout, "out/report.html\n");
    project
}

/// A folder of made-up results, in which `hash` takes 1 ms for each thousand rows, and `radix` half of that.
fn stored() -> Project {
    let point = |rows: &str, count: u64, algorithm: &str, speed: f64| {
        let seconds = count as f64 / 1e6 / speed;
        let parameters = json!({ "left.rows": rows, "right.rows": rows, "algorithm": algorithm });
        let phases =
            json!([{ "name": "build", "seconds": seconds / 4.0 }, { "name": "probe", "seconds": seconds * 0.75 }]);
        let ceiling = json!({ "name": "link", "bytes_per_second": 1, "share": speed / 100.0 });
        json!({
            "schema": 1, "experiment": "size", "parameters": parameters, "status": "ok", "input_rows": count, "link_bytes": 8 * count,
            "seconds": { "median": seconds, "samples": [seconds] }, "phases": phases, "ceiling": ceiling,
        })
    };
    let points = [("4k", 4000), ("1k", 1000)]
        .map(|(rows, count)| [point(rows, count, "hash", 1.0), point(rows, count, "radix", 2.0)]);
    let project = Project::new("");
    std::fs::create_dir(project.path("out")).unwrap();
    project.put("out/results.jsonl", String::from_iter(points.iter().flatten().map(|point| format!("{point}\n"))));
    project
}

fn plot(project: &Project, keys: &str) -> Ran {
    project.put("plots.toml", format!("[[plot]]\nname = 'own'\n{keys}")).call(&["report", "out", "--plots=plots.toml"])
}

/// The text of a figure's labels.
fn labels(project: &Project, name: &str) -> Vec<String> {
    let svg = project.read(&format!("out/report-figures/{name}.svg"));
    svg.split("</text>").filter_map(|before| Some(before.rsplit_once('>')?.1.to_owned())).collect()
}

#[test]
fn sizes_that_vary_together_are_one_axis_and_a_far_ceiling_is_only_named() {
    let project = stored();
    assert_eq!(project.call(&["report", "out"]).stderr, "");
    let expected = "algorithm,left.rows,right.rows,M rows/s,ceiling\nhash,4000,4000,1,100\nradix,4000,4000,2,100\n";
    assert!(project.read("out/report-figures/size.csv").starts_with(expected));
    assert_eq!(labels(&project, "size").join("|"), "hash|radix|M rows/s|0|0.5|1|1.5|2|1k|4k|left.rows, right.rows|");
    assert!(project.read("out/report.html").contains("Ceilings of 100 and more are off the scale."));
    let files = ["size-phases", "size"].map(|name| ["csv", "pdf", "svg"].map(|format| format!("{name}.{format}")));
    assert_eq!(project.files("out/report-figures"), files.concat());

    let pdf = std::fs::read(project.path("out/report-figures/size.pdf")).unwrap();
    assert!(
        ["%PDF-1.5", "/MediaBox [0 0 240 ", "/FontFile2"]
            .iter()
            .all(|part| String::from_utf8_lossy(&pdf).contains(part))
    );
}

#[test]
fn a_near_ceiling_is_drawn_beside_a_far_one() {
    let project = stored();
    project.put("out/results.jsonl", project.read("out/results.jsonl").replace("\"share\":0.02", "\"share\":0.8"));
    project.call(&["report", "out"]);
    let dashed_lines = project.read("out/report-figures/size.svg").matches("stroke-dasharray").count();
    assert_eq!(dashed_lines, 2, "the legend's, and the ceiling of `radix`");
}

#[test]
fn a_breakdown_has_the_experiments_labels_and_needs_a_share_that_shows() {
    for (cpu_rows, has_plot) in [(1, false), (100, true)] {
        let project = stored();
        let workers = json!([{ "device": "cpu:0", "rows": cpu_rows }, { "device": "gpu:0", "rows": 1000 }]);
        let results = project.read("out/results.jsonl");
        project.put("out/results.jsonl", results.replace("\"status\"", &format!("\"workers\":{workers},\"status\"")));
        plot(&project, "experiments = 'size'\nlabels = { build = 'insert' }");
        assert!(labels(&project, "size-phases").contains(&"insert".to_owned()));
        assert_eq!(project.path("out/report-figures/size-workers.svg").exists(), has_plot);
    }
}

#[test]
fn each_y_has_its_numbers() {
    let project = stored();
    for (y, expected) in [
        ("'time'\nunit = 'µs'", "time (µs) hash,4000 radix,2000"),
        ("'link-bytes'", "over the link (kB) hash,32 radix,32"),
        ("{ phase = 'build' }", "build (ms) hash,1 radix,0.5"),
        ("{ speedup = 'hash' }", "speed-up over hash hash,1 radix,2"),
        ("{ field = 'ceiling.share' }", "ceiling.share hash,0.01 radix,0.02"),
        ("'phase-shares'", "part,share of the time (%) hash,build,25 hash,probe,75 radix,build,25 radix,probe,75"),
    ] {
        assert_eq!(plot(&project, &format!("x = 'algorithm'\nwhere.left.rows = 4000\ny = {y}")).stderr, "");
        let numbers = project.read("out/report-figures/own.csv");
        let rounded =
            |cell: &str| cell.parse().map_or(cell.to_owned(), |it: f64| ((it * 1e6).round() / 1e6).to_string());
        let lines = numbers.lines().map(|line| Vec::from_iter(line.split(',').map(rounded)).join(","));
        assert_eq!(Vec::from_iter(lines).join(" "), format!("algorithm,{expected}"));
    }
}

#[test]
fn labels_facets_and_scales_are_as_asked() {
    let project = stored();
    let keys = "x = 'left.rows'\nfacets = 'algorithm'\ny = 'time'\ny_scale = 'log'\ntitle = 'T'\nlabels = { hash = 'θ', left.rows = 'Size' }";
    assert_eq!(plot(&project, keys).stderr, "");
    assert_eq!(labels(&project, "own").join("|"), "T|time (ms)|0.5|1|2|5|θ|1k|4k|radix|1k|4k|Size|");
    assert!(project.read("out/report-figures/own.svg").contains("width=\"504pt\""));
}

#[test]
fn a_wrong_plot_is_refused_by_its_line() {
    let project = stored();
    for (keys, cause) in [
        ("x = 'left.row'", "no point sets `left.row`; did you mean `left.rows`?"),
        ("experiments = 'sizes'", "there is no experiment `sizes`; did you mean `size`?"),
        ("y = 'speed'", "unknown value `speed`"),
        ("y = { speedup = 'hsah' }", "no series is `hsah`; did you mean `hash`?"),
        ("y = { phase = 'sort' }", "no point has `sort`; expected one of `build`, `probe`"),
        ("y = 'time'\nunit = 'GB'", "expected one of `s`, `ms`"),
        ("kind = 'bars'\ny_scale = 'log'", "bars start at zero"),
        ("x = 'algorithm'\nx_scale = 'log'", "an `x` of numbers above zero"),
    ] {
        plot(&project, keys).assert_refused(&["plots.toml:", cause]);
    }
    assert!(plot(&project, "y = 'energy'").stderr.contains("the plot is left out. None of its points has that `y`."));
    project
        .put("test.toml", format!("{SMALL_JOIN}plot.x = 'kind'"))
        .run(&[])
        .assert_refused(&["test.toml:9", "no point sets `kind`"]);
}

#[test]
fn an_experiments_own_plot_is_stored_with_its_results() {
    let plot = "plot = { x = 'left.rows', series = 'kind', y = 'time', y_label = 'Mine' }";
    let project = Project::new(&format!(
        "{SMALL_JOIN}{plot}\nsweep = {{ 'left.rows, right.rows' = ['2^9', 1024], kind = ['inner'] }}"
    ));
    project.run(&["--out=out"]).verified();
    project.put("test.toml", "").call(&["report", "out"]);
    let found = labels(&project, "small");
    assert!(["Mine", "inner", "2⁹", "2¹⁰"].iter().all(|label| found.contains(&label.to_string())), "{found:?}");
    assert!(project.read("out/report-figures/small.csv").lines().nth(1).unwrap().starts_with("inner,512,"));
}

#[test]
fn one_point_gets_no_plot_of_one_bar() {
    let project = Project::new(SMALL_JOIN);
    project.run(&["--out=out"]).verified();
    project.call(&["report", "out"]);
    assert_eq!(project.files("out/report-figures"), ["csv", "pdf", "svg"].map(|it| format!("small-timeline-0.{it}")));
}

#[test]
fn queries_have_their_pipelines_and_an_overview() {
    let project = experiment(
        "scale = 0.01\nsweep = { engine = ['crosslane', 'datafusion'], operator = ['tpch-q14', 'tpch-q6'] }",
    );
    let records = project.run(&["--out=out"]).verified();
    let pipelines = records[0]["pipelines"].as_array().unwrap();
    let rows = pipelines.iter().map(|pipeline| pipeline["workers"][0]["rows"].as_u64().unwrap_or(0));
    assert!(
        Vec::from_iter(rows).contains(&60_175) && pipelines.iter().all(|it| it["link_bytes"] == 0),
        "{pipelines:?}"
    );
    let seconds: f64 = pipelines.iter().map(|pipeline| pipeline["seconds"].as_f64().unwrap()).sum();
    assert!(seconds <= records[0]["seconds"]["median"].as_f64().unwrap());

    project.call(&["report", "out"]);
    let (page, found) = (project.read("out/report.html"), labels(&project, "tpch").join("|"));
    assert!(found.starts_with("crosslane|datafusion|") && found.ends_with("|Q6|Q14|query|"), "{found}");
    assert!(["href=\"#point-0\"", "id=\"point-0\"", "<div>scan l_"].iter().all(|part| page.contains(part)));
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpus_point_has_the_bytes_of_each_pipeline_and_its_energy() {
    let project = experiment("operator = 'tpch-q14'\nscale = 0.01\ninput.memory = 'pinned'");
    let record = &project.run(&["--set=devices=gpu"]).verified()[0];
    let bytes = record["pipelines"].as_array().unwrap().iter().map(|pipeline| pipeline["link_bytes"].as_u64().unwrap());
    assert!((60_175..=record["link_bytes"].as_u64().unwrap()).contains(&bytes.sum()), "{record}");
    // The emulated devices have no NVML.
    if std::env::var_os("CROSSLANE_EMULATED").is_none() {
        assert!((5.0..2000.0).contains(&record["energy"]["watts"].as_f64().unwrap()), "{record}");
    }
}

#[test]
fn the_page_needs_no_network_and_links_to_every_file() {
    let project = reported();
    let page = project.read("out/report.html");
    assert!(["2¹⁶", "partition", " cpu ", "the allowed nodes"].iter().all(|part| page.contains(part)));
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("<img"));
    let mut links = Vec::from_iter(page.split(" href=\"").skip(1).map(|link| link.split('"').next().unwrap()));
    links.sort_unstable();
    assert_eq!(
        links,
        Vec::from_iter(project.files("out/report-figures").iter().map(|it| format!("report-figures/{it}")))
    );
    Project::new("").call(&["report", "absent"]).assert_refused(&["absent/results.jsonl"]);
}

#[test]
#[ignore = "needs Chromium"]
fn in_browser_every_plot_is_drawn_and_names_stay_text() {
    let project = reported();
    project.put("probe.html", include_str!("probe.html"));
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ]);
    browser.args([
        "--disable-quic",
        "--disable-sync",
        "--allow-file-access-from-files",
        "--virtual-time-budget=10000",
        "--dump-dom",
    ]);
    // SAFETY: the call has no preconditions.
    browser.args((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox"));
    let ran = Ran::of(
        browser.arg(format!("--user-data-dir={}", project.path("profile").display())).arg(project.path("probe.html")),
    );
    let found: Value = ran.stdout.split(['⟦', '⟧']).nth(1).expect(&ran.stderr).parse().unwrap();
    // The throughput, the phases, and the timeline of each point that ran.
    let expected = json!({ "title": "Crosslane: out", "heading": HOSTILE, "drawn": 6, "saved": 6, "clipped": [], "overlapping": [] });
    assert_eq!(found, expected);
}
