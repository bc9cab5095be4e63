//! What this machine lacks for full speed, each with its remedy.

use std::fs::read_to_string;

use crosslane_runtime::Runtime;
use crosslane_runtime::memory::Placement;

/// Settings of the kernel: a file, what it holds when something is amiss, and the advice.
const SETTINGS: [(&str, &str, &str); 3] = [
    (
        "/sys/kernel/mm/transparent_hugepage/enabled",
        "[never]",
        "transparent huge pages are off, so partitioning and pinning are slow; write `madvise` to",
    ),
    (
        "/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
        "powersave",
        "the CPUs save power, so timings vary; for every CPU, write `performance` to",
    ),
    ("/proc/sys/kernel/numa_balancing", "1", "the kernel moves unbound pages between nodes; write `0` to"),
];

/// Opens every GPU, since trying is the way to know.
pub(super) fn gather(runtime: &Runtime) -> Vec<String> {
    let mut gpus = vec![runtime.check_cuda()];
    gpus.extend((0..runtime.gpu_count().unwrap_or(0)).map(|ordinal| runtime.gpu(ordinal).map(drop)));
    let binding = runtime.buffer::<u8>(1, &Placement::pageable().required()).map(drop);
    let mut advice =
        Vec::from_iter(gpus.into_iter().chain([binding]).filter_map(|tried| Some(tried.err()?.to_string())));
    advice.dedup();

    let amiss = SETTINGS.into_iter().filter(|(path, bad, _)| read_to_string(path).is_ok_and(|text| text.contains(bad)));
    advice.extend(amiss.map(|(path, _, remedy)| format!("{remedy} {path}")));
    let is_unplaced = |pci: &str| {
        read_to_string(format!("/sys/bus/pci/devices/{pci}/numa_node")).is_ok_and(|node| node.trim() == "-1")
    };
    for gpu in
        runtime.open_gpus().filter(|gpu| runtime.topology().nodes().len() > 1 && is_unplaced(&gpu.properties().pci))
    {
        let (ordinal, node, pci) = (gpu.ordinal(), gpu.node(), &gpu.properties().pci);
        advice.push(format!(
            "the firmware gives GPU {ordinal} no node, so node {node} is assumed; \
             write the right one to /sys/bus/pci/devices/{pci}/numa_node"
        ));
    }
    if cfg!(debug_assertions) {
        advice.push("this is a debug build; build with --release".to_owned());
    }
    advice
}
