//! NUMA on a real kernel. `make test-numa` runs these in the guest that scripts/test-numa.sh boots:
//! CPUs 0-1 on node 0, CPUs 2-3 on node 1, and node 2 with memory alone.

mod in_guest {
    use std::collections::BTreeMap;
    use std::fs::write;
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
    use std::process::Command;

    use crosslane_operators::runtime::Runtime;
    use crosslane_operators::runtime::memory::{Location, Numa, Pages, Placement, Residence};
    use crosslane_operators::runtime::schedule::{Devices, Execution, Processor};
    use crosslane_operators::{Chunk, Column, Error, Join, JoinAlgorithm, Partition, Relation, Side};

    const MIB: u64 = 1 << 20;

    fn on(numa: Numa) -> Placement {
        Placement::pageable().numa(numa)
    }

    fn residence(runtime: &Runtime, mib: u64, placement: &Placement) -> Residence {
        runtime.buffer::<u8>((mib * MIB) as usize, placement).unwrap().residence()
    }

    fn mib_by_node(residence: &Residence) -> Vec<(usize, u64)> {
        let on_node = |(location, bytes): (&Location, &u64)| match location {
            Location::Node(node) => (*node, (bytes + MIB / 2) / MIB),
            other => panic!("pages are on {other:?}"),
        };
        residence.bytes.iter().map(on_node).collect()
    }

    fn affinity() -> String {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().to_owned()
    }

    /// Runs `test` with this process in a cgroup that has these settings.
    fn confined(name: &str, settings: &[(&str, &str)], test: impl FnOnce()) {
        let (group, process) = (format!("/sys/fs/cgroup/{name}"), std::process::id().to_string());
        std::fs::create_dir(&group).unwrap();
        settings.iter().for_each(|(file, value)| write(format!("{group}/{file}"), value).unwrap());
        write(format!("{group}/cgroup.procs"), &process).unwrap();
        // A test that fails must not leave the later ones confined.
        let outcome = catch_unwind(AssertUnwindSafe(test));
        write("/sys/fs/cgroup/cgroup.procs", &process).unwrap();
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    #[test]
    #[ignore = "needs the NUMA guest"]
    fn the_topology_is_the_guests() {
        let runtime = Runtime::new().unwrap();
        let nodes = Vec::from_iter(runtime.topology().nodes().iter().map(|node| (node.id, node.cpus.clone())));
        assert_eq!(nodes, [(0, vec![0, 1]), (1, vec![2, 3]), (2, vec![])]);
        assert_eq!([0, 1, 2].map(|to| runtime.topology().distance(0, to)), [10, 21, 40]);
    }

    #[test]
    #[ignore = "needs the NUMA guest"]
    fn pages_land_where_each_policy_says() {
        let runtime = Runtime::new().unwrap();
        for (pages, required) in
            [(Pages::Small, false), (Pages::Small, true), (Pages::Transparent, false), (Pages::Transparent, true)]
        {
            for (numa, expected) in [
                (Numa::Node(0), vec![(0, 16)]),
                (Numa::Node(1), vec![(1, 16)]),
                (Numa::Node(2), vec![(2, 16)]),
                (Numa::Interleave, vec![(0, 8), (1, 8)]),
                (Numa::Shares(vec![(2, 3), (0, 1)]), vec![(0, 4), (2, 12)]),
            ] {
                let mut placement = on(numa).pages(pages);
                placement.required = required;
                let residence = residence(&runtime, 16, &placement);
                assert_eq!((mib_by_node(&residence), residence.bound), (expected, true), "{placement:?}");
                assert_eq!(residence.huge_page_share > 0.5, pages == Pages::Transparent, "{placement:?}");
                runtime.trim();
            }
        }
    }

    #[test]
    #[ignore = "needs the NUMA guest"]
    fn workers_are_pinned_and_local_memory_follows_them() {
        let runtime = Runtime::new().unwrap();
        let check = |cpu: usize| {
            assert_eq!(affinity(), cpu.to_string());
            assert_eq!(mib_by_node(&residence(&runtime, 4, &Placement::pageable())), [(cpu / 2, 4)]);
        };
        runtime.on_cpus(&[0, 1, 2, 3], check).unwrap();
    }

    #[test]
    #[ignore = "needs the NUMA guest"]
    fn reserved_huge_pages_are_used_and_their_lack_is_explained() {
        let runtime = Runtime::new().unwrap();
        for (node, pages, mib) in [(1, Pages::Huge2MiB, 16), (2, Pages::Huge1GiB, 1024)] {
            let residence = residence(&runtime, mib, &on(Numa::Node(node)).pages(pages).required());
            assert_eq!((mib_by_node(&residence), residence.huge_page_share), (vec![(node, mib)], 1.0));
            let error = runtime.buffer::<u8>(1, &on(Numa::Node(0)).pages(pages)).unwrap_err();
            assert!(error.to_string().contains("node0/hugepages"), "{error}");
        }
    }

    #[test]
    #[ignore = "needs the NUMA guest"]
    fn a_full_node_overflows_if_preferred_and_is_an_error_if_required() {
        let runtime = Runtime::new().unwrap();
        let refused = runtime.buffer::<u8>(1100 * MIB as usize, &on(Numa::Node(1)).required());
        assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
        assert!(mib_by_node(&residence(&runtime, 1100, &on(Numa::Node(1)))).len() > 1);
    }

    #[test]
    #[ignore = "needs the NUMA guest"]
    fn a_confined_process_stays_inside() {
        confined("cpuset", &[("cpuset.cpus", "1-2"), ("cpuset.mems", "1")], || {
            let runtime = Runtime::new().unwrap();
            assert_eq!(
                Vec::from_iter(runtime.topology().cpus().iter().map(|cpu| (cpu.id, cpu.node))),
                [(1, 1), (2, 1)]
            );
            runtime.on_cpus(&[1, 2], |index| assert_eq!(affinity(), (index + 1).to_string())).unwrap();
            assert_eq!(mib_by_node(&residence(&runtime, 8, &on(Numa::Interleave))), [(1, 8)]);
            let error = runtime.buffer::<u8>(1, &on(Numa::Node(0))).unwrap_err();
            assert!(error.to_string().ends_with("the allowed nodes are [1]"), "{error}");
        });
    }

    #[test]
    #[ignore = "needs the NUMA guest"]
    fn what_the_allowed_nodes_cannot_hold_is_refused() {
        confined("one-node", &[("cpuset.mems", "1")], || {
            let runtime = Runtime::new().unwrap();
            let refused = runtime.buffer::<u8>(1100 * MIB as usize, &on(Numa::Node(1)));
            assert!(matches!(refused, Err(Error::OutOfMemory { free, .. }) if free < 1024 * MIB), "{refused:?}");
            let most = runtime.free_host_memory() / MIB - 8;
            assert!(most > 600, "{most}");
            assert_eq!(mib_by_node(&residence(&runtime, most, &on(Numa::Node(1)))), [(1, most)]);
        });
    }

    #[test]
    #[ignore = "needs the NUMA guest"]
    fn huge_pages_past_the_cgroups_limit_are_refused() {
        confined("huge", &[("hugetlb.2MB.max", "4M")], || {
            let (runtime, placement) = (Runtime::new().unwrap(), on(Numa::Node(1)).pages(Pages::Huge2MiB));
            let _allowed = runtime.buffer::<u8>(4 * MIB as usize, &placement).unwrap();
            let refused = runtime.buffer::<u8>(2 * MIB as usize, &placement);
            assert!(matches!(refused, Err(Error::OutOfMemory { free: 0, .. })), "{refused:?}");
        });
    }

    /// Node 0 stands in for a GPU's memory, since it is where node 1 overflows first.
    #[test]
    #[ignore = "needs the NUMA guest"]
    fn a_full_node_never_overflows_into_a_gpus_memory() {
        let shell = |script| assert!(Command::new("sh").args(["-c", script]).status().unwrap().success());
        shell(
            "mount -t tmpfs none /proc/driver && cd /proc/driver && mkdir -p nvidia/gpus/0000:00:02.0 &&
             echo 'Node: 0' >nvidia/gpus/0000:00:02.0/numa_status",
        );
        let runtime = Runtime::new().unwrap();
        shell("umount /proc/driver");
        assert_eq!(Vec::from_iter(runtime.topology().nodes().iter().map(|node| node.id)), [1, 2]);
        let nodes = mib_by_node(&residence(&runtime, 1100, &on(Numa::Node(1))));
        assert!(matches!(nodes[..], [(1, 700..), (2, _)]), "{nodes:?}");
    }

    #[test]
    #[ignore = "needs the NUMA guest"]
    fn a_join_that_its_cgroup_cannot_hold_is_refused_before_it_starts() {
        confined("memory", &[("memory.max", "150M")], || {
            let (runtime, keys) = (Runtime::new().unwrap(), Relation::from(vec![1u64; 10 << 20]));
            let refused =
                Join::new(&keys, &keys).algorithm(JoinAlgorithm::Radix).count(&runtime, &Execution::on(Devices::Cpu));
            assert!(matches!(refused, Err(Error::OutOfMemory { needed, .. }) if needed == 160 * MIB), "{refused:?}");
            assert_eq!(runtime.pool(&Placement::pageable()).unwrap().usage().peak, 0);
        });
    }

    #[test]
    #[ignore = "needs the NUMA guest"]
    fn operators_are_right_across_nodes() {
        const ROWS: u32 = 3 << 20;
        let runtime = Runtime::new().unwrap();
        let on_host =
            Relation::from(Chunk::new(Vec::from_iter(0..ROWS), [Column::new(Vec::from_iter(0..ROWS))]).unwrap());
        let spread = on_host.copy_to(&runtime, &on(Numa::Shares(vec![(0, 1), (1, 1), (2, 1)]))).unwrap();
        for algorithm in [JoinAlgorithm::Radix, JoinAlgorithm::Hash, JoinAlgorithm::SortMerge] {
            let sum = Join::new(&spread, &spread)
                .algorithm(algorithm)
                .sum(Side::Right, 0, &runtime, &Execution::default())
                .unwrap();
            assert_eq!(
                (sum.value.rows, sum.value.sum),
                (ROWS.into(), Some(i128::from(ROWS) * i128::from(ROWS - 1) / 2))
            );
            let workers = Vec::from_iter(sum.report.rows_by_processor().into_keys());
            assert_eq!(workers, [Processor::Cpu { node: 0 }, Processor::Cpu { node: 1 }]);
        }

        let partitioned = Partition::new(&spread, 4).run(&runtime, &Execution::default()).unwrap().value;
        let mut rows_by_location = BTreeMap::new();
        for chunk in partitioned.relation().chunks() {
            *rows_by_location.entry(chunk.keys().residence().bytes.into_keys().next()).or_insert(0) += chunk.len();
        }
        assert_eq!(Vec::from_iter(rows_by_location.into_values()), [1 << 20; 3], "results land beside their input");
    }

    #[test]
    #[ignore = "needs the NUMA guest"]
    fn a_query_is_right_across_nodes() -> Result<(), Error> {
        use crosslane_operators::query::{Aggregate, Column, JoinKind, On, Query, Storage, Table, column};
        const ROWS: i64 = 1 << 21;
        let (runtime, spread) = (Runtime::new()?, Storage::new(on(Numa::Shares(vec![(0, 1), (1, 1), (2, 1)]))));
        let facts = Table::new([("key", Column::new((0..ROWS).map(|row| row % 4096 * 1_000_003)))])?;
        let ids = (0..2048i64).map(|id| id * 1_000_003);
        let kinds = Table::new([("id", Column::new(ids)), ("kind", Column::new((0..2048i64).map(|id| id % 4)))])?;
        let outcome = Query::scan(&facts.store(&runtime, &spread)?)
            .join(Query::scan(&kinds), JoinKind::Inner, On::keys([(column("key"), column("id"))]))?
            .group([("kind", column("kind"))], [("rows", Aggregate::count_rows())])?
            .run(&runtime, &Execution::default())?;
        assert_eq!(outcome.value.to_vec("rows")?, [Some(ROWS / 8); 4]);
        let workers = Vec::from_iter(outcome.report.rows_by_processor().into_keys());
        assert_eq!(workers, [Processor::Cpu { node: 0 }, Processor::Cpu { node: 1 }]);
        Ok(())
    }
}
