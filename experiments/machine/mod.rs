//! `crosslane topology`.

mod advice;
mod description;
mod tree;

use std::path::Path;

use crosslane_runtime::Runtime;
use crosslane_runtime::topology::Topology;
use serde_json::{Value, json};

pub(crate) use self::description::{describe, nvml};
use crate::failure::Result;
use crate::text::print;

/// A GPU on the bus, or one that only CUDA knows of, as in some virtual machines.
struct GpuEntry {
    pci: String,
    node: usize,
    /// Its ordinal, name and memory, if CUDA can use it.
    cuda: Option<(usize, String, u64)>,
}

/// The GPUs, and the advice for this very machine.
fn survey(runtime: &Runtime, is_this_machine: bool) -> (Vec<GpuEntry>, Vec<String>) {
    let on_bus = runtime.topology().gpus().iter();
    let mut gpus = Vec::from_iter(on_bus.map(|gpu| GpuEntry { pci: gpu.pci.clone(), node: gpu.node, cuda: None }));
    let advice = if is_this_machine { advice::gather(runtime) } else { return (gpus, Vec::new()) };
    for gpu in runtime.open_gpus() {
        let properties = gpu.properties();
        gpus.retain(|entry| entry.pci != properties.pci);
        let cuda = Some((gpu.ordinal(), properties.name.clone(), properties.memory_bytes));
        gpus.push(GpuEntry { pci: properties.pci.clone(), node: gpu.node(), cuda });
    }
    gpus.sort_by(|a, b| a.pci.cmp(&b.pci));
    (gpus, advice)
}

pub(crate) fn show(as_json: bool, xml: Option<&Path>) -> Result<()> {
    let runtime = Runtime::with_topology(xml.map_or_else(Topology::detect, Topology::from_xml)?);
    let (gpus, advice) = survey(&runtime, xml.is_none());
    if as_json {
        return print(to_json(runtime.topology(), &gpus, &advice));
    }
    print(tree::draw(runtime.topology(), &gpus))?;
    match advice.is_empty() {
        true if xml.is_some() => Ok(()),
        true => print("\nNothing is missing for full speed."),
        false => print(format_args!("\nFor full speed:\n- {}", advice.join("\n- "))),
    }
}

fn to_json(topology: &Topology, gpus: &[GpuEntry], advice: &[String]) -> Value {
    let nodes = topology.nodes().iter().map(|node| {
        let distances = Vec::from_iter(topology.nodes().iter().map(|other| topology.distance(node.id, other.id)));
        json!({
            "id": node.id,
            "socket": node.socket,
            "cpus": node.cpus,
            "memory_bytes": node.memory_bytes,
            "distances": distances,
        })
    });
    let gpus = gpus.iter().map(|GpuEntry { pci, node, cuda }| {
        let (ordinal, name) = cuda.as_ref().map(|cuda| (cuda.0, &cuda.1)).unzip();
        json!({ "pci": pci, "node": node, "ordinal": ordinal, "name": name })
    });
    let workers = topology
        .cpus()
        .iter()
        .map(|cpu| json!({ "cpu": cpu.id, "node": cpu.node, "core": cpu.core, "socket": cpu.socket }));
    let caches = topology
        .caches()
        .iter()
        .map(|cache| json!({ "level": cache.level, "bytes": cache.bytes, "shared_by": cache.shared_by }));
    json!({
        "nodes": Value::from_iter(nodes),
        "gpus": Value::from_iter(gpus),
        "workers": Value::from_iter(workers),
        "caches": Value::from_iter(caches),
        "gpu_memory_nodes": topology.gpu_memory_nodes(),
        "advice": advice,
    })
}
