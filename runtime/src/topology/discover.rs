//! Reads a [`Topology`] out of hwloc.

use std::collections::BTreeMap;
use std::path::Path;

use hwlocality::cpu::binding::CpuBindingFlags;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::distance::DistancesKind;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{TopologyBuilder, TypeFilter};

use super::{Cache, Cpu, Node, PciGpu, Topology};
use crate::{Error, Result, require};

impl Topology {
    /// This machine, narrowed to the process's cpuset and CPU affinity.
    pub fn detect() -> Result<Self> {
        Self::load(hwlocality::Topology::builder())
    }

    /// The machine in a file that `lstopo --of xml` wrote.
    pub fn from_xml(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let unreadable = |cause: &dyn std::fmt::Display| {
            Error::Invalid(format!("{} is not a readable hwloc XML file: {cause}", path.display()))
        };
        // hwlocality panics on a file that it cannot open.
        let text = std::fs::read_to_string(path).map_err(|error| unreadable(&error))?;
        let builder = hwlocality::Topology::builder().from_xml(&text);
        Self::load(builder.map_err(|error| unreadable(&error))?).map_err(|error| unreadable(&error))
    }

    /// An imagined machine, in hwloc's synthetic notation.
    pub fn synthetic(description: &str) -> Result<Self> {
        let builder = hwlocality::Topology::builder().from_synthetic(description);
        Self::load(builder.map_err(|error| Error::Invalid(format!("`{description}`: {error}")))?)
    }

    fn load(builder: TopologyBuilder) -> Result<Self> {
        let hwloc = builder
            .with_type_filter(ObjectType::PCIDevice, TypeFilter::KeepImportant)
            .map_err(|error| Error::system("hwloc_topology_set_type_filter", error))?
            .build()
            .map_err(|error| Error::system("hwloc_topology_load", error))?;
        let distances = distances(&hwloc);
        let (gpu_memory, others): (Vec<_>, Vec<_>) =
            by_os_index(&hwloc, ObjectType::NUMANode).into_iter().partition(|node| is_gpu_memory(node));
        // A size of zero means a node without memory, unless the topology states no sizes at all.
        let states_sizes = others.iter().any(|node| memory_bytes(node) > 0);
        let finder = NodeFinder {
            hosts: others.iter().copied().filter(|node| !states_sizes || memory_bytes(node) > 0).collect(),
            distances: &distances,
        };
        let threads = allowed_threads(&hwloc);
        require!(
            !finder.hosts.is_empty() && !threads.is_empty(),
            "the topology has no allowed CPU, or no allowed node with memory"
        );

        let cpus = threads.iter().map(|thread| Cpu {
            id: id(thread),
            core: ancestor(thread, ObjectType::Core).unwrap_or(thread).logical_index(),
            socket: ancestor(thread, ObjectType::Package).map_or(0, id),
            node: finder.nearest(thread),
        });
        let nodes = finder.hosts.iter().map(|node| Node {
            id: id(node),
            socket: ancestor(node, ObjectType::Package).map(id),
            cpus: (threads.iter())
                .filter(|thread| is_local(thread, node) && finder.nearest(thread) == id(node))
                .map(|thread| id(thread))
                .collect(),
            memory_bytes: memory_bytes(node),
        });
        let mut gpus: Vec<_> = hwloc.pci_devices().filter_map(|device| gpu(device, &finder)).collect();
        gpus.sort_by(|a, b| a.pci.cmp(&b.pci));
        let mut off_limits_nodes = if hwloc.is_this_system() { kernel_nodes_with_memory() } else { Vec::new() };
        off_limits_nodes.retain(|&node| finder.hosts.iter().all(|host| id(host) != node));
        Ok(Self {
            off_limits_nodes,
            cpus: cpus.collect(),
            nodes: nodes.collect(),
            gpu_memory_nodes: gpu_memory.into_iter().map(id).collect(),
            caches: threads[0].ancestors().filter_map(cache).collect(),
            gpus,
            distances,
            hwloc,
        })
    }
}

struct NodeFinder<'a> {
    hosts: Vec<&'a TopologyObject>,
    distances: &'a BTreeMap<(usize, usize), u64>,
}

impl NodeFinder<'_> {
    /// The host node nearest to a CPU or a device's parent.
    fn nearest(&self, object: &TopologyObject) -> usize {
        let own = object.complete_nodeset().and_then(|set| set.first_set()).map(usize::from);
        let levels_up = |node| {
            std::iter::once(object)
                .chain(object.ancestors())
                .position(|level| level.nodeset().is_some_and(|set| set.is_set(id(node))))
        };
        let nearest = self.hosts.iter().min_by_key(|node| {
            let distance = own.and_then(|own| self.distances.get(&(own, id(node))));
            (!is_local(object, node), levels_up(node).unwrap_or(usize::MAX), distance.copied().unwrap_or(u64::MAX))
        });
        nearest.map_or(0, |node| id(node))
    }
}

fn is_local(object: &TopologyObject, node: &TopologyObject) -> bool {
    object.cpuset().zip(node.cpuset()).is_some_and(|(own, nodes)| own.intersects(nodes))
}

fn id(object: &TopologyObject) -> usize {
    object.os_index().unwrap_or_else(|| object.logical_index())
}

fn ancestor(object: &TopologyObject, kind: ObjectType) -> Option<&TopologyObject> {
    object.ancestors().find(|above| above.object_type() == kind)
}

fn by_os_index(hwloc: &hwlocality::Topology, kind: ObjectType) -> Vec<&TopologyObject> {
    let mut objects: Vec<_> = hwloc.objects_with_type(kind).collect();
    objects.sort_by_key(|object| id(object));
    objects
}

/// hwloc applies the cgroup's cpuset by itself, but not the affinity that `taskset` gives.
fn allowed_threads(hwloc: &hwlocality::Topology) -> Vec<&TopologyObject> {
    let mut threads = by_os_index(hwloc, ObjectType::PU);
    if hwloc.is_this_system()
        && let Ok(affinity) = hwloc.cpu_binding(CpuBindingFlags::PROCESS)
    {
        threads.retain(|thread| affinity.is_set(id(thread)));
    }
    threads
}

/// hwloc leaves out the nodes that the cpuset forbids and, in some versions, those of GPUs.
fn kernel_nodes_with_memory() -> Vec<usize> {
    let list = std::fs::read_to_string("/sys/devices/system/node/has_memory").unwrap_or_default();
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

fn is_gpu_memory(node: &TopologyObject) -> bool {
    node.subtype() == Some(c"GPUMemory")
}

fn memory_bytes(node: &TopologyObject) -> u64 {
    node.total_memory()
}

fn cache(object: &TopologyObject) -> Option<Cache> {
    let Some(ObjectAttributes::Cache(cache)) = object.attributes() else { return None };
    Some(Cache { level: cache.depth(), bytes: cache.size()?.get(), shared_by: object.cpuset()?.weight()? })
}

fn gpu(device: &TopologyObject, finder: &NodeFinder) -> Option<PciGpu> {
    const NVIDIA: u16 = 0x10de;
    const DISPLAY_CLASS: u16 = 0x03;
    let Some(ObjectAttributes::PCIDevice(pci)) = device.attributes() else { return None };
    let parent = device.first_non_io_ancestor()?;
    (pci.vendor_id() == NVIDIA && pci.class_id() >> 8 == DISPLAY_CLASS).then(|| PciGpu {
        pci: format!("{:04x}:{:02x}:{:02x}.{:x}", pci.domain(), pci.bus_id(), pci.bus_device(), pci.function()),
        node: finder.nearest(parent),
    })
}

fn distances(hwloc: &hwlocality::Topology) -> BTreeMap<(usize, usize), u64> {
    let matrices = hwloc.distances_with_type(Some(DistancesKind::MEANS_LATENCY), ObjectType::NUMANode);
    let matrices = matrices.unwrap_or_default();
    let entries = matrices.iter().flat_map(|matrix| matrix.object_distances());
    entries.filter_map(|((from, to), distance)| Some(((id(from?), id(to?)), distance))).collect()
}
