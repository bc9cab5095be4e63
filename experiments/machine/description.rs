//! All about this machine that could bear on a result.

use std::sync::LazyLock;

use crosslane_runtime::Runtime;
use nvml_wrapper::Nvml;
use serde_json::{Map, Value, json};

/// NVIDIA's management library, which comes with the driver.
pub(crate) fn nvml() -> Option<&'static Nvml> {
    static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());
    NVML.as_ref()
}

/// What the machine lacks, or does not tell, is null.
pub(crate) fn describe(runtime: &Runtime) -> Value {
    let (gpus, advice) = super::survey(runtime, true);
    let usable = runtime.open_gpus().map(|gpu| {
        let (ordinal, properties) = (gpu.ordinal(), gpu.properties());
        let architecture = format!("sm_{}", properties.architecture);
        json!({
            "ordinal": ordinal,
            "name": properties.name,
            "architecture": architecture,
            "memory_bytes": properties.memory_bytes,
        })
    });
    let [cuda, nvrtc] = [runtime.driver_version(), runtime.nvrtc_version()]
        .map(|version| version.ok().map(|(major, minor)| format!("{major}.{minor}")));
    let cpu = read("/proc/cpuinfo").and_then(|all| {
        all.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim().to_owned()))
    });
    json!({
        "host": read("/proc/sys/kernel/hostname"),
        "kernel": read("/proc/sys/kernel/osrelease"),
        "cpu": cpu,
        "topology": super::to_json(runtime.topology(), &gpus, &advice),
        "gpus": Value::from_iter(usable),
        "driver": { "version": nvml().and_then(|nvml| nvml.sys_driver_version().ok()), "cuda": cuda },
        "nvrtc": nvrtc,
        "huge_pages": huge_pages(),
    })
}

fn huge_pages() -> Value {
    let chosen = |name: &str| {
        let choices = read(format!("/sys/kernel/mm/transparent_hugepage/{name}"))?;
        Some(choices.split(['[', ']']).nth(1)?.to_owned())
    };
    let reserved = [("2 MiB", 2 << 10), ("1 GiB", 1 << 20)].map(|(size, kib)| {
        let [total, free] = ["nr", "free"].map(|count| {
            read(format!("/sys/kernel/mm/hugepages/hugepages-{kib}kB/{count}_hugepages"))?.parse::<u64>().ok()
        });
        (size.to_owned(), json!({ "total": total, "free": free }))
    });
    json!({ "transparent": chosen("enabled"), "defrag": chosen("defrag"), "reserved": Map::from_iter(reserved) })
}

fn read(path: impl AsRef<std::path::Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}
