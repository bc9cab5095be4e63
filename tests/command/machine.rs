//! `crosslane topology`, and machines whose CUDA is missing or wrong.

use std::process::Command;

use serde_json::json;

use crate::common::*;

/// Builds a stand-in for one of NVIDIA's libraries.
fn fake_library(project: &Project, name: &str, source: &str) {
    std::fs::write(project.path("fake.c"), source).unwrap();
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "-o"])
        .arg(project.path(name))
        .arg(project.path("fake.c"))
        .status();
    assert!(built.unwrap().success());
}

fn fake_driver(project: &Project, init_status: u32, version: u32) {
    let source = format!(
        "int cuInit(unsigned flags) {{ return {init_status}; }}
         int cuDriverGetVersion(int* version) {{ *version = {version}; return 0; }}
         int cuDeviceGetCount(int* count) {{ *count = 1; return 0; }}"
    );
    fake_library(project, "libcuda.so", &source);
}

/// GPU work is skipped for this reason, `auto` falls back for it if the machine has a GPU, and CPU work runs.
#[track_caller]
fn assert_cpu_only(project: &Project, environment: &[(&str, &str)], reason: &str) {
    let ran = Ran::of(
        project.command().arg("--json").env("LD_LIBRARY_PATH", project.path("")).envs(environment.iter().copied()),
    );
    let [gpu, auto, cpu] = &ran.records()[..] else { panic!("{}", ran.stderr) };
    assert_eq!((ran.status, &gpu["status"]), (Some(0), &json!("skipped")));
    assert!(gpu["reason"].as_str().unwrap().contains(reason), "{gpu}");
    let has_gpu = reason.contains("NVRTC") || !crosslane_runtime::Runtime::new().unwrap().topology().gpus().is_empty();
    let fallback = if has_gpu { &gpu["reason"] } else { &json!(null) };
    assert_eq!((&auto["fallback"], &auto["devices"]), (fallback, &json!("cpu")));
    assert!(auto["verified"] == true && cpu["verified"] == true && cpu["fallback"].is_null());
}

fn on_each_device() -> Project {
    Project::new(&format!("{SMALL_JOIN}sweep.devices = ['gpu', 'auto', 'cpu']"))
}

#[test]
fn a_missing_driver_or_hidden_gpus_leave_the_cpu() {
    let has_driver = std::path::Path::new("/dev/nvidiactl").exists();
    assert_cpu_only(
        &on_each_device(),
        &[("CUDA_VISIBLE_DEVICES", "")],
        if has_driver { "sees no GPU" } else { "no NVIDIA driver" },
    );
}

#[test]
fn each_wrong_driver_has_its_own_message() {
    for (status, version, reason) in
        [(34, 0, "stub"), (100, 0, "sees no GPU"), (999, 0, "did not start"), (0, 11_080, "only CUDA 11.8")]
    {
        let project = on_each_device();
        fake_driver(&project, status, version);
        assert_cpu_only(&project, &[], reason);
    }
}

#[test]
fn an_nvrtc_newer_than_the_driver_is_explained() {
    let project = on_each_device();
    fake_driver(&project, 0, 12_040);
    fake_library(
        &project,
        "libnvrtc.so",
        "int nvrtcVersion(int* major, int* minor) { *major = 13; *minor = 0; return 0; }",
    );
    assert_cpu_only(&project, &[], "NVRTC 13 is newer than the driver, which supports CUDA 12");
}

#[test]
fn an_old_nvrtc_on_the_path_is_passed_over() {
    let project = on_each_device();
    fake_driver(&project, 100, 0);
    fake_library(&project, "libnvrtc.so", "int nvrtcVersion(int* a, int* b) { *a = 11; *b = 8; return 0; }");
    let path = format!("{}:{}", project.path("").display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    Ran::of(project.command().arg("--out=out").env("LD_LIBRARY_PATH", path));
    let provenance: serde_json::Value = project.read("out/provenance.json").parse().unwrap();
    assert!(provenance["nvrtc"].as_str().is_some_and(|version| version >= "12"), "{provenance}");
}

#[test]
fn a_missing_nvrtc_is_explained() {
    let project = on_each_device();
    fake_driver(&project, 0, 13_000);
    // The loader stops at a file of the right name that is no library, whatever the system has.
    for suffix in ["", ".1", ".9", ".10", ".11", ".12", ".13"] {
        std::fs::write(project.path(&format!("libnvrtc.so{suffix}")), "").unwrap();
    }
    assert_cpu_only(
        &project,
        &[("CROSSLANE_CACHE_DIR", "/nonexistent"), ("CUDA_HOME", "/nonexistent")],
        "NVRTC was not found",
    );
}

#[test]
fn the_topology_is_drawn_and_given_as_json() {
    let show = |flags: &[&str]| {
        Ran::of(
            crosslane()
                .arg("topology")
                .args(flags)
                .env("HWLOC_SYNTHETIC", "package:2 numa:1(memory=1073741824) core:2 pu:2"),
        )
    };
    let tree = show(&[]).stdout;
    for part in ["2 sockets, 2 nodes, 4 cores, 8 CPUs", "└── node 1: 1.0 GiB", "CPUs 4-7", "could not bind memory"]
    {
        assert!(tree.contains(part), "{part} is not in {tree}");
    }
    let machine = &show(&["--json"]).records()[0];
    assert_eq!([&machine["nodes"][1]["id"], &machine["nodes"][1]["memory_bytes"]], [1, 1 << 30]);
    assert_eq!(machine["nodes"][1]["cpus"], json!([4, 5, 6, 7]));
    assert_eq!([&machine["workers"][5]["cpu"], &machine["workers"][5]["node"]], [5, 1]);
    show(&["--xml", "absent.xml"]).assert_refused(&["absent.xml"]);
}

#[test]
#[ignore = "needs a GPU"]
fn cudas_gpus_are_in_the_topology() {
    let machine = &Ran::of(crosslane().args(["topology", "--json"])).records()[0];
    assert!(
        machine["gpus"].as_array().unwrap().iter().any(|gpu| gpu["ordinal"] == 0 && gpu["node"].is_u64()),
        "{machine}"
    );
}
