//! Tests the policy with simulated workers, on machines that need not exist.

use std::collections::VecDeque;

use super::dispatch::{Affinity, Dispatcher};
use super::replicas::{Reader, host_copies};
use super::{Morsel, RowRange, Size};
use crate::memory::Location;
use crate::topology::Topology;

const CPU_RATE: f64 = 1e8;

struct Simulated {
    affinity: Affinity,
    rate: f64,
    /// When it is ready for its first morsel.
    start: f64,
    /// Each morsel in flight, with when it ends.
    in_flight: VecDeque<(f64, RowRange)>,
    has_stopped: bool,
}

struct Outcome {
    local_share: f64,
    /// The finish, over that of perfect sharing.
    stretch: f64,
    rows_by_worker: Vec<u64>,
}

fn two_sockets() -> Topology {
    Topology::synthetic("package:2 numa:1 core:16 pu:1").unwrap()
}

fn worker(node: usize, gpu: Option<usize>, rate: f64) -> Simulated {
    Simulated { affinity: Affinity { node, gpu }, rate, start: 0.0, in_flight: VecDeque::new(), has_stopped: false }
}

fn cpus(topology: &Topology) -> Vec<Simulated> {
    topology.cpus().iter().map(|cpu| worker(cpu.node, None, CPU_RATE)).collect()
}

/// Runs chunks of these sizes to the end, and checks that each row was taken exactly once.
fn simulate(topology: &Topology, mut workers: Vec<Simulated>, chunks: &[(Location, usize)]) -> Outcome {
    let work = chunks.iter().enumerate().map(|(chunk, &(location, rows))| RowRange { chunk, rows: 0..rows, location });
    let affinities = Vec::from_iter(workers.iter().map(|worker| worker.affinity));
    let mut dispatcher = Dispatcher::new(work.collect(), &affinities, topology);
    let (mut now, mut done, mut local_rows, mut rows_by_worker) = (0.0, Vec::new(), 0, vec![0; workers.len()]);
    loop {
        for (index, worker) in workers.iter_mut().enumerate() {
            let (depth, sizes) =
                if worker.affinity.gpu.is_some() { (3, 1 << 19..=1 << 24) } else { (1, 1 << 15..=1 << 22) };
            while !worker.has_stopped && worker.in_flight.len() < depth {
                let Some(offer) = dispatcher.offer(index, now, |_| sizes.clone()) else {
                    worker.has_stopped = true;
                    break;
                };
                let (morsel, rest) = offer.work.cut(Size { target: offer.rows, limit: u64::MAX });
                dispatcher.accept(index, now, morsel.rows(), offer.queue, rest);
                // Up to 20% either way, fixed by the morsel's position.
                let noise = 0.8 + 0.4 * (morsel.rows.start.wrapping_mul(2_654_435_761) % 1009) as f64 / 1009.0;
                let start = worker.in_flight.back().map_or(worker.start.max(now), |last| last.0);
                worker.in_flight.push_back((start + noise * morsel.rows() as f64 / worker.rate, morsel));
            }
        }
        let ends = workers.iter().enumerate().filter_map(|(index, worker)| Some((worker.in_flight.front()?.0, index)));
        let Some((end, index)) = ends.min_by(|a, b| a.0.total_cmp(&b.0)) else { break };
        let (_, morsel) = workers[index].in_flight.pop_front().unwrap();
        now = end;
        dispatcher.finish(index, now, morsel.rows());
        rows_by_worker[index] += morsel.rows();
        local_rows += if morsel.location == Location::Node(workers[index].affinity.node) { morsel.rows() } else { 0 };
        done.push(morsel);
    }

    done.sort_by_key(Morsel::position);
    let mut ends = vec![0; chunks.len()];
    done.iter()
        .for_each(|morsel| assert_eq!(std::mem::replace(&mut ends[morsel.chunk], morsel.rows.end), morsel.rows.start));
    assert_eq!(ends, Vec::from_iter(chunks.iter().map(|chunk| chunk.1)));
    let rows = ends.iter().sum::<usize>() as f64;
    let ideal = rows / workers.iter().map(|worker| worker.rate).sum::<f64>();
    Outcome { local_share: local_rows as f64 / rows, stretch: now / ideal, rows_by_worker }
}

fn balanced(rows: usize) -> [(Location, usize); 2] {
    [(Location::Node(0), rows / 2), (Location::Node(1), rows / 2)]
}

fn with_eight_gpus(topology: &Topology) -> Vec<Simulated> {
    cpus(topology).into_iter().chain((0..8).map(|gpu| worker(gpu / 4, Some(gpu), 60.0 * CPU_RATE))).collect()
}

#[test]
fn two_sockets_with_eight_gpus_stay_local_and_finish_together() {
    for rows in [1 << 29, 3_000_000_001, 1 << 34] {
        let outcome = simulate(&two_sockets(), with_eight_gpus(&two_sockets()), &balanced(rows));
        assert!(outcome.local_share >= 0.9 && outcome.stretch <= 1.1, "{} {}", outcome.local_share, outcome.stretch);
    }
}

#[test]
fn a_worker_fifty_times_slower_holds_nobody_up() {
    let topology = two_sockets();
    for slow in [0, 31, 32, 39] {
        let mut workers = with_eight_gpus(&topology);
        workers[slow].rate /= 50.0;
        let outcome = simulate(&topology, workers, &balanced(1 << 32));
        assert!(outcome.local_share >= 0.9 && outcome.stretch <= 1.1, "{} {}", outcome.local_share, outcome.stretch);
    }
    let mut workers = cpus(&topology);
    workers[5].rate /= 50.0;
    let outcome = simulate(&topology, workers, &balanced(1 << 28));
    assert!(outcome.local_share >= 0.9 && outcome.stretch <= 1.1, "{} {}", outcome.local_share, outcome.stretch);
}

#[test]
fn cpus_that_begin_before_a_far_faster_gpu_do_not_keep_it_waiting() {
    let topology = Topology::synthetic("numa:1 core:16 pu:1").unwrap();
    for speed in [20.0, 100.0, 300.0] {
        let gpu = Simulated { start: 4e-4, ..worker(0, Some(0), speed * CPU_RATE) };
        let workers = cpus(&topology).into_iter().chain([gpu]).collect();
        let outcome = simulate(&topology, workers, &[(Location::Node(0), 1 << 28)]);
        assert!(outcome.stretch <= 1.1, "{speed}: {}", outcome.stretch);
    }
}

#[test]
fn data_on_one_node_is_shared_by_all() {
    let outcome = simulate(&two_sockets(), with_eight_gpus(&two_sockets()), &[(Location::Node(1), 1 << 32)]);
    assert!(outcome.stretch <= 1.1 && outcome.rows_by_worker.iter().all(|&rows| rows > 0), "{}", outcome.stretch);
}

#[test]
fn a_gpus_own_memory_is_left_to_it() {
    let chunks = [(Location::Gpu(0), 1 << 26), (Location::Gpu(7), 1000)];
    let workers = vec![worker(0, None, CPU_RATE), worker(0, Some(0), CPU_RATE / 50.0)];
    assert_eq!(simulate(&two_sockets(), workers, &chunks).rows_by_worker, [1000, 1 << 26]);
}

#[test]
fn an_idle_worker_steals_from_the_nearest_node_first() {
    let topology =
        Topology::synthetic("numa:4 pu:1").unwrap().with_distances([((0, 1), 30), ((0, 2), 40), ((0, 3), 12)]);
    let work = (0..4).map(|node| RowRange { chunk: node, rows: 0..1, location: Location::Node(node) });
    let mut dispatcher = Dispatcher::new(work.collect(), &[Affinity { node: 0, gpu: None }], &topology);
    let order = std::iter::from_fn(|| Some(dispatcher.offer(0, 0.0, |_| 1..=1)?.work.chunk));
    assert_eq!(Vec::from_iter(order), [0, 3, 1, 2]);
}

#[test]
fn workers_on_two_sockets_read_the_replica_on_their_own() {
    let workers = with_eight_gpus(&two_sockets());
    for original in [None, Some(Location::Host), Some(Location::Node(0)), Some(Location::Node(1))] {
        // No GPU has room for a copy.
        let reader = |&Simulated { affinity: Affinity { node, gpu }, .. }: &Simulated| Reader {
            location: gpu.map_or(Location::Node(node), Location::Gpu),
            node,
            reaches: original,
        };
        let readers = Vec::from_iter(workers.iter().map(reader));
        let copies = host_copies(&readers, true);
        for Reader { location, node, .. } in &readers {
            let copy = copies.iter().find(|(_, readers)| readers.contains(location));
            assert_eq!(copy.map(|(&node, _)| Location::Node(node)).or(original), Some(Location::Node(*node)));
        }
        assert_eq!(host_copies(&readers, false).len(), usize::from(original.is_none()), "a large table is shared");
    }
}
