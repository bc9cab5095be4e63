//! Machines that this one is not.

use std::io::Write;

use crosslane_runtime::Runtime;
use crosslane_runtime::memory::{Location, Numa, Pages, Placement};
use crosslane_runtime::topology::Topology;

/// Four sockets of one CPU. Socket 0 has node 0 and a GPU; socket 1 has node 1, a GPU and that
/// GPU's memory as node 4; socket 2's node has no memory; socket 3's node is not allowed. Node 5
/// has no CPUs, and a third GPU belongs to no socket.
fn awkward_machine() -> Topology {
    let sets = |cpus: u32, nodes: u32| {
        format!(r#"cpuset="{cpus:#x}" complete_cpuset="{cpus:#x}" nodeset="{nodes:#x}" complete_nodeset="{nodes:#x}""#)
    };
    let node = |id: u32, cpus, bytes: u64, subtype: &str| {
        format!(r#"<object type="NUMANode" {subtype} os_index="{id}" {} local_memory="{bytes}"/>"#, sets(cpus, 1 << id))
    };
    let gpu = |bus: u32| {
        format!(r#"<object type="PCIDev" pci_busid="0000:{bus:02x}:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>"#)
    };
    let socket = |id: u32, nodes: u32, inside: String| {
        let sets = sets(1 << id, nodes);
        format!(
            r#"<object type="Package" os_index="{id}" {sets}>{inside}<object type="PU" os_index="{id}" {sets}/></object>"#
        )
    };
    let objects = [
        socket(0, 0b1, node(0, 1, 1 << 30, "") + &gpu(0x10)),
        socket(1, 0b10010, node(1, 2, 1 << 30, "") + &node(4, 2, 1 << 33, r#"subtype="GPUMemory""#) + &gpu(0x20)),
        socket(2, 0b100, node(2, 4, 0, "")),
        socket(3, 0b1000, node(3, 8, 1 << 30, "")),
        format!(r#"<object type="Group" {} kind="1001">{}</object>"#, sets(0, 1 << 5), node(5, 0, 1 << 32, "")),
        gpu(0x30),
    ];
    let distances = "10 20 30 20 10 15 30 15 10 ";
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(
        file,
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" {} allowed_cpuset="0xf" allowed_nodeset="0x37">{}</object>
<distances2 type="NUMANode" nbobjs="3" kind="5" indexing="os"><indexes length="6">0 1 2 </indexes><u64values length="{}">{distances}</u64values></distances2>
</topology>"#,
        sets(0xf, 0x3f),
        objects.concat(),
        distances.len()
    )
    .unwrap();
    Topology::from_xml(file.path()).unwrap()
}

#[test]
fn host_data_and_workers_go_only_where_they_belong() {
    let machine = awkward_machine();
    let nodes = Vec::from_iter(machine.nodes().iter().map(|node| (node.id, node.cpus.clone())));
    assert_eq!(nodes, [(0, vec![0]), (1, vec![1]), (5, vec![])]);
    assert_eq!(machine.gpu_memory_nodes(), [4]);
    assert_eq!(machine.worker_nodes(), [0, 1]);
    assert_eq!(Vec::from_iter(machine.cpus().iter().map(|cpu| cpu.node)), [0, 1, 1, 0]);
    let gpus = Vec::from_iter(machine.gpus().iter().map(|gpu| (gpu.pci.as_str(), gpu.node)));
    assert_eq!(gpus, [("0000:10:00.0", 0), ("0000:20:00.0", 1), ("0000:30:00.0", 0)]);
}

#[test]
fn a_forbidden_node_is_an_error_that_lists_the_allowed_ones() {
    let runtime = Runtime::with_topology(awkward_machine());
    for numa in [Numa::Node(2), Numa::Node(3), Numa::Node(4), Numa::Shares(vec![(0, 1), (9, 1)])] {
        let error = runtime.buffer::<u8>(1, &Placement::pageable().numa(numa)).unwrap_err();
        assert!(error.to_string().ends_with("the allowed nodes are [0, 1, 5]"), "{error}");
    }
}

#[test]
fn sockets_cores_and_caches_are_read() {
    let machine = Topology::synthetic("package:2 numa:1 l3:1(size=32MB) l2:3(size=1MB) core:1 pu:2").unwrap();
    let last = machine.cpus()[11];
    assert_eq!((machine.cpus().len(), last.core, last.socket, last.node), (12, 5, 1, 1));
    assert_eq!(Vec::from_iter(machine.caches().iter().map(|cache| (cache.level, cache.shared_by))), [(2, 2), (3, 6)]);
    assert_eq!((machine.distance(1, 1), machine.distance(0, 1)), (10, 20));
}

#[test]
fn shares_split_a_buffer_at_pages_and_an_imagined_machine_binds_nothing() {
    let runtime = Runtime::with_topology(Topology::synthetic("numa:2 pu:1").unwrap());
    let shares = Placement::pageable().pages(Pages::Transparent).numa(Numa::Shares(vec![(1, 3), (0, 1)]));
    let buffer = runtime.buffer::<u64>(1 << 20, &shares).unwrap();
    assert_eq!(buffer.locations(), [(0..3 << 18, Location::Node(1)), (3 << 18..1 << 20, Location::Node(0))]);
    assert!(!buffer.residence().bound);
    assert!(runtime.buffer::<u8>(1, &shares.required()).is_err());
}

#[test]
fn nodes_that_state_no_size_hold_memory() {
    let sets = r#"cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1""#;
    let inside = format!(r#"<object type="NUMANode" os_index="0" {sets}/><object type="PU" os_index="0" {sets}/>"#);
    let mut file = tempfile::NamedTempFile::new().unwrap();
    writeln!(file, "<?xml version=\"1.0\"?>\n<topology version=\"2.0\">").unwrap();
    writeln!(file, r#"<object type="Machine" os_index="0" {sets}>{inside}</object></topology>"#).unwrap();
    let machine = Topology::from_xml(file.path()).unwrap();
    assert_eq!(Vec::from_iter(machine.nodes().iter().map(|node| (node.id, node.memory_bytes))), [(0, 0)]);
}

#[test]
fn a_file_that_is_no_topology_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(Topology::from_xml(file.path()).unwrap_err().to_string().contains("not a readable hwloc XML file"));
}
