//! How much host memory Linux will give. Mapping always succeeds, and touching too much gets the
//! process killed, so allocations ask first.

use std::fs::read_to_string;
use std::path::Path;

use crate::topology::Topology;

/// The bytes that can be touched without swapping, leaving the topology's nodes or passing a cgroup's limit.
pub(crate) fn host_available(topology: &Topology) -> u64 {
    let mut free = field(Path::new("/proc/meminfo"), "MemAvailable:").map_or(u64::MAX >> 1, |kib| kib << 10);
    if !topology.off_limits_nodes().is_empty() {
        // Only the machine's figure allows for the kernel's reserves, so it is reduced and not replaced.
        let off_limits: u64 = topology.off_limits_nodes().iter().filter_map(|&node| node_available(node)).sum();
        let allowed = topology.nodes().iter().filter_map(|node| node_available(node.id)).sum();
        free = free.saturating_sub(off_limits).min(allowed);
    }
    own_cgroup_headroom(Resource::Memory).map_or(free, |cgroup| cgroup.min(free))
}

/// The bytes of reserved huge pages of this size that the process's cgroup may still touch, if it has a limit.
pub(super) fn huge_page_allowance(page_bytes: usize) -> Option<u64> {
    let size = if page_bytes < 1 << 30 { format!("{}MB", page_bytes >> 20) } else { format!("{}GB", page_bytes >> 30) };
    own_cgroup_headroom(Resource::HugePages(&size))
}

/// The bytes that one node has free or can reclaim from the page cache.
pub(super) fn node_available(node: usize) -> Option<u64> {
    let path = format!("/sys/devices/system/node/node{node}/meminfo");
    let kib = |name| field(Path::new(&path), name);
    Some((kib("MemFree:")? + kib("Active(file):")? + kib("Inactive(file):")?) << 10)
}

/// The bytes of reserved huge pages of this size that one node has free.
pub(super) fn free_huge_pages(node: usize, page_bytes: usize) -> u64 {
    let kib = page_bytes >> 10;
    let path = format!("/sys/devices/system/node/node{node}/hugepages/hugepages-{kib}kB/free_hugepages");
    number(Path::new(&path)).unwrap_or(0) * page_bytes as u64
}

/// What a cgroup can limit.
#[derive(Clone, Copy)]
enum Resource<'a> {
    Memory,
    /// Pages of this size, as the kernel spells it.
    HugePages(&'a str),
}

fn own_cgroup_headroom(resource: Resource) -> Option<u64> {
    cgroup_headroom(Path::new("/sys/fs/cgroup"), &read_to_string("/proc/self/cgroup").ok()?, resource)
}

/// The least room under any limit on the process's cgroup or its ancestors, in version 1 or 2.
fn cgroup_headroom(mount: &Path, membership: &str, resource: Resource) -> Option<u64> {
    let (controller, stem) = match resource {
        Resource::Memory => ("memory", "memory".to_owned()),
        Resource::HugePages(size) => ("hugetlb", format!("hugetlb.{size}")),
    };
    let in_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let [limit, usage, prefix] = match controllers {
            "" => ["max", "current", ""],
            _ if controllers.split(',').any(|name| name == controller) => {
                ["limit_in_bytes", "usage_in_bytes", "total_"]
            }
            _ => return None,
        };
        let room = |group: &Path| {
            let folder = mount.join(controllers).join(group.strip_prefix("/").ok()?);
            let file = |name| folder.join(format!("{stem}.{name}"));
            let cached = |name| field(&file("stat"), &format!("{prefix}{name}")).unwrap_or(0);
            let held = number(&file(usage))?.saturating_sub(cached("active_file") + cached("inactive_file"));
            Some(number(&file(limit))?.saturating_sub(held))
        };
        Path::new(group).ancestors().filter_map(room).min()
    };
    membership.lines().filter_map(in_hierarchy).min()
}

fn number(path: &Path) -> Option<u64> {
    read_to_string(path).ok()?.trim().parse().ok()
}

/// The number after the word `name`.
fn field(path: &Path, name: &str) -> Option<u64> {
    read_to_string(path).ok()?.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ancestor_limits_a_cgroup_and_page_cache_counts_as_free() {
        let mount = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(mount.path().join("job/step")).unwrap();
        for (file, text) in [
            ("job/memory.max", "1000\n"),
            ("job/memory.current", "700\n"),
            ("job/memory.stat", "anon 400\ninactive_file 200\nactive_file 100\n"),
            ("job/hugetlb.2MB.max", "90\n"),
            ("job/hugetlb.2MB.current", "20\n"),
            ("job/step/memory.max", "max\n"),
            ("job/step/memory.current", "10\n"),
        ] {
            std::fs::write(mount.path().join(file), text).unwrap();
        }
        assert_eq!(cgroup_headroom(mount.path(), "0::/job/step\n", Resource::Memory), Some(600));
        assert_eq!(cgroup_headroom(mount.path(), "0::/job/step\n", Resource::HugePages("2MB")), Some(70));
        assert_eq!(cgroup_headroom(mount.path(), "0::/other\n", Resource::Memory), None);
    }
}
