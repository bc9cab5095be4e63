//! Draws a machine as a tree.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use crosslane_runtime::topology::{Node, Topology};
use termtree::Tree;

use super::GpuEntry;

pub(super) fn draw(topology: &Topology, gpus: &[GpuEntry]) -> String {
    let cpus = topology.cpus();
    let sockets = BTreeSet::from_iter(
        cpus.iter().map(|cpu| cpu.socket).chain(topology.nodes().iter().filter_map(|node| node.socket)),
    );
    let cores = BTreeSet::from_iter(cpus.iter().map(|cpu| cpu.core)).len();
    let counts = [
        (sockets.len(), "socket"),
        (topology.nodes().len(), "node"),
        (cores, "core"),
        (cpus.len(), "CPU"),
        (gpus.len(), "GPU"),
    ];
    let mut machine = Tree::new(format!("machine: {}", counts.map(|(count, noun)| counted(count, noun)).join(", ")));

    let nodes_in = |socket| {
        topology.nodes().iter().filter(move |node| node.socket == socket).map(|node| draw_node(topology, node, gpus))
    };
    let sockets =
        sockets.into_iter().map(|socket| Tree::new(format!("socket {socket}")).with_leaves(nodes_in(Some(socket))));
    machine.extend(sockets.filter(|socket| !socket.leaves.is_empty()));
    machine.extend(nodes_in(None));
    if !topology.gpu_memory_nodes().is_empty() {
        machine.push(format!("GPU memory, never used for host data: nodes {}", ranges(topology.gpu_memory_nodes())));
    }
    let caches = topology.caches().iter().map(|cache| {
        format!("L{} cache: {} for {}", cache.level, ByteSize(cache.bytes), counted(cache.shared_by, "CPU"))
    });
    machine.extend(caches);
    machine.to_string().trim_end().to_owned()
}

fn draw_node(topology: &Topology, node: &Node, gpus: &[GpuEntry]) -> Tree<String> {
    let mut tree = Tree::new(format!("node {}: {}", node.id, ByteSize(node.memory_bytes)));
    tree.push(if node.cpus.is_empty() { "no CPUs".to_owned() } else { format!("CPUs {}", ranges(&node.cpus)) });
    let guests = topology.cpus().iter().filter(|cpu| cpu.node == node.id && !node.cpus.contains(&cpu.id));
    let guests = Vec::from_iter(guests.map(|cpu| cpu.id));
    if !guests.is_empty() {
        tree.push(format!("CPUs {}, which have no allowed memory of their own", ranges(&guests)));
    }
    tree.extend(gpus.iter().filter(|gpu| gpu.node == node.id).map(|gpu| match &gpu.cuda {
        Some((ordinal, name, bytes)) => format!("GPU {ordinal} at {}: {name}, {}", gpu.pci, ByteSize(*bytes)),
        None => format!("GPU at {}", gpu.pci),
    }));
    if topology.nodes().len() > 1 {
        let distances =
            topology.nodes().iter().map(|other| format!("{} to {}", topology.distance(node.id, other.id), other.id));
        tree.push(format!("distance {}", Vec::from_iter(distances).join(", ")));
    }
    tree
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Such as `0-3,8`.
fn ranges(ids: &[usize]) -> String {
    let runs = ids.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(",")
}
