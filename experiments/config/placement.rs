//! The keys that place a source or a result in memory.

use crosslane_runtime::Runtime;
use crosslane_runtime::memory::{Memory, Numa, Pages, Placement};

use super::keys::Parse;
use super::node::Value;
use super::{Bytes, Common, Keys};
use crate::failure::Result;

pub(crate) const KEYS: &[&str] = &["memory", "gpu", "numa", "pages", "required", "gpu_bytes"];

const MEMORIES: &[(&str, Memory)] = &[
    ("pageable", Memory::Pageable),
    ("pinned", Memory::Pinned),
    ("unified", Memory::Unified),
    ("device", Memory::Device),
    ("hybrid", Memory::Hybrid),
];

/// A placement whose default nodes are not yet known, since they depend on the machine.
#[derive(Clone, Debug, Default)]
pub(crate) struct PlacementKeys {
    placement: Placement,
    names_nodes: bool,
}

impl PlacementKeys {
    pub(crate) fn parse(keys: &Keys, common: &Common) -> Result<Self> {
        let mut placement = Placement::new(keys.choice("memory", MEMORIES)?.unwrap_or_default());
        placement.gpu = keys.get("gpu")?.unwrap_or(common.first_gpu);
        placement.required = keys.get("required")?.unwrap_or(false);
        placement.gpu_bytes = keys.get("gpu_bytes")?.map(|Bytes(bytes)| bytes);
        placement.pages = match keys.node.get("pages").and_then(Bytes::parse) {
            Some(Bytes(0x20_0000)) => Pages::Huge2MiB,
            Some(Bytes(0x4000_0000)) => Pages::Huge1GiB,
            _ => {
                let sizes = [
                    ("small", Pages::Small),
                    ("transparent", Pages::Transparent),
                    ("2 MiB", Pages::Huge2MiB),
                    ("1 GiB", Pages::Huge1GiB),
                ];
                keys.choice("pages", &sizes)?.unwrap_or_default()
            }
        };
        let numa = numa(keys)?;
        Ok(Self { names_nodes: numa.is_some(), placement: placement.numa(numa.unwrap_or_default()) })
    }

    /// A table that holds nothing but a placement.
    pub(crate) fn parse_table(keys: &Keys, key: &str, common: &Common) -> Result<Option<Self>> {
        let parse = |table: Keys| table.allow(&[KEYS], &[]).and_then(|()| Self::parse(&table, common));
        keys.table(key)?.map(parse).transpose()
    }

    pub(crate) fn memory(&self) -> Memory {
        self.placement.memory
    }

    /// Unless the keys name its nodes, pageable memory is split evenly over those with workers.
    pub(crate) fn resolve(&self, runtime: &Runtime) -> Placement {
        let (placement, nodes) = (self.placement.clone(), runtime.topology().worker_nodes());
        if placement.memory != Memory::Pageable || placement.numa != Numa::Local {
            return placement;
        }
        let numa = match nodes[..] {
            [only] if runtime.topology().nodes().len() == 1 => Numa::Node(only),
            _ if self.names_nodes => Numa::Node(runtime.gpu(placement.gpu).map_or(nodes[0], |gpu| gpu.node())),
            _ => Numa::Shares(nodes.into_iter().map(|node| (node, 1)).collect()),
        };
        placement.numa(numa)
    }
}

impl From<Placement> for PlacementKeys {
    fn from(placement: Placement) -> Self {
        Self { placement, names_nodes: false }
    }
}

fn numa(keys: &Keys) -> Result<Option<Numa>> {
    /// Shares may be fractions, and weights are whole.
    const RESOLUTION: f64 = 1e6;
    let Some(node) = keys.node.get("numa") else { return Ok(None) };
    let shares: Option<Vec<(usize, f64)>> = match &node.value {
        _ if usize::parse(node).is_some() => return Ok(usize::parse(node).map(Numa::Node)),
        Value::Text(_) => return keys.choice("numa", &[("local", Numa::Local), ("interleave", Numa::Interleave)]),
        Value::Table(entries) => entries.iter().map(|(id, share)| id.parse().ok().zip(f64::parse(share))).collect(),
        Value::List(items) => items.iter().enumerate().map(|(id, share)| Some((id, f64::parse(share)?))).collect(),
        _ => None,
    };
    let total: f64 = shares.iter().flatten().map(|share| share.1).sum();
    let shares = shares.filter(|shares| total > 0.0 && shares.iter().all(|share| share.1 >= 0.0));
    let shares = shares.ok_or_else(|| {
        keys.error("numa", "expected \"local\", \"interleave\", a node, or shares such as { 0 = 3, 1 = 1 }")
    })?;
    let weights = shares
        .into_iter()
        .filter(|share| share.1 > 0.0)
        .map(|(id, share)| (id, (share / total * RESOLUTION).round() as u32));
    Ok(Some(Numa::Shares(weights.collect())))
}
