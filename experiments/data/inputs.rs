//! The sources of one operator, and what it needs of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_schema::DataType;
use crosslane_operators::{Value, ValueType};
use crosslane_runtime::memory::{Memory, Placement};
use crosslane_runtime::schedule::Devices;
use crosslane_runtime::{Error, Runtime};

use super::generate::Defaults;
use super::keys::Encoding;
use super::selection::pair_columns;
use super::source::Source;
use super::{Attribute, Digits, Listing, types, with_number};
use crate::config::{Common, Keys, PlacementKeys};
use crate::failure::Result;

/// What an operator does with its keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// Rows without a key match nothing, and are kept apart.
    Joined,
    /// Every row needs a key.
    Keyed,
    /// The same, and the first value of a generated row says whether it writes.
    Operations,
    /// Null keys equal each other, and follow all others.
    Ordered(Order),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Order {
    pub(crate) is_descending: bool,
    pub(crate) must_be_sorted: bool,
    /// Part of a key's bits could not keep nulls last.
    pub(crate) has_bit_range: bool,
}

impl Role {
    pub(super) fn order(self) -> Option<Order> {
        if let Self::Ordered(order) = self { Some(order) } else { None }
    }
}

/// An estimate of the most memory that a point takes, in bytes.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Footprint {
    /// On the host.
    pub host: u64,
    /// On a GPU.
    pub gpu: u64,
}

impl Footprint {
    /// With so many more bytes in a kind of memory.
    pub fn and(self, bytes: u64, memory: Memory) -> Self {
        match memory {
            Memory::Device => Self { gpu: self.gpu.saturating_add(bytes), ..self },
            _ => Self { host: self.host.saturating_add(bytes), ..self },
        }
    }
}

/// The relations that an operator reads, described and checked. [`Bench::load`](crate::Bench::load) loads them.
///
/// Each may be generated, a TPC-H table or a file. Their keys all become numbers of one type.
#[derive(Clone)]
pub struct Inputs {
    pub(super) sources: Vec<Source>,
    pub(super) encoding: Encoding,
    pub(super) role: Role,
    /// Whether the rows as they were read are needed for an `output`.
    pub(super) keeps_originals: bool,
    /// Whether one column of the result has values of every source.
    pub(super) has_aligned_values: bool,
    result_memory: Option<PlacementKeys>,
}

impl Inputs {
    /// The sources `left` and `right`, as `join` reads them.
    pub fn joined(keys: &Keys, common: &Common) -> Result<Self> {
        Self::parse(&["left", "right"], Role::Joined, keys, common)
    }

    /// The source `input`, as `sort` reads it. Null keys become the greatest.
    pub fn single(keys: &Keys, common: &Common) -> Result<Self> {
        Self::parse(&["input"], Role::Ordered(Order::default()), keys, common)
    }

    pub(crate) fn parse(names: &[&'static str], role: Role, keys: &Keys, common: &Common) -> Result<Self> {
        let mut sources = Vec::<Source>::new();
        for (seed, name) in (1..).zip(names) {
            let domain = sources.first().filter(|_| role == Role::Joined).map(Source::estimated_rows);
            let defaults = Defaults { seed, domain, write_rate: (role == Role::Operations).then_some(0.5) };
            sources.push(Source::parse(name, keys, common, defaults)?);
        }
        if let Some(output) = &common.output {
            let mut columns = sources.iter().flat_map(|source| &source.attributes);
            columns.try_for_each(|column| output.check(&column.column)).map_err(|cause| keys.error("output", cause))?;
        }
        Ok(Self {
            encoding: Encoding::choose(keys, &sources, role)?,
            sources,
            role,
            keeps_originals: common.output.is_some(),
            has_aligned_values: false,
            result_memory: PlacementKeys::parse_table(keys, "result_memory", common)?,
        })
    }

    /// The type that the keys have once they are loaded.
    pub fn key_type(&self) -> ValueType {
        with_number!(K = self.number_type(), <K as Value>::TYPE)
    }

    pub(crate) fn number_type(&self) -> &DataType {
        &self.encoding.moved
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.sources.iter().map(|source| source.name)
    }

    /// Of the first source, each counted once.
    pub(crate) fn key_columns(&self) -> usize {
        BTreeSet::from_iter(self.sources[0].keys().iter().map(|key| key.position)).len()
    }

    pub(crate) fn values(&self, source: usize) -> &[Attribute] {
        self.sources[source].values()
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<Listing>> {
        self.sources.iter().filter_map(Source::listing)
    }

    /// About keys whose inferred type may come as a surprise.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let keys = self.sources.iter().flat_map(|source| source.keys().iter().map(|key| (source.name, key)));
        let surprises = keys.filter(|(_, key)| key.column.note.is_some() && key.data_type() == &DataType::Utf8);
        surprises.map(|(name, key)| format!("in `{name}`, the key {key}"))
    }

    pub(crate) fn result_memory(&self, runtime: &Runtime) -> Option<Placement> {
        self.result_memory.as_ref().map(|keys| keys.resolve(runtime))
    }

    /// Says that the operator computes with a value column, which must therefore move as numbers.
    pub(crate) fn aggregate(&mut self, source: usize, column: usize, digits: Digits) {
        self.sources[source].values_mut()[column].aggregated = Some(digits);
    }

    /// Gives the values of two sources the same order and types, for a result that has rows of both.
    pub(crate) fn align_values(&mut self) -> Result<(), String> {
        let [left, right] = &mut self.sources[..] else { unreachable!("there are two sources") };
        if left.values().len() != right.values().len() {
            return Err(format!("it has {} of them, and the left {}", right.values().len(), left.values().len()));
        }
        right.reorder_values(&pair_columns(left.values(), right.values()));
        for (left, right) in left.values_mut().iter_mut().zip(right.values_mut()) {
            let common = types::common(left.data_type(), right.data_type());
            let common = common.ok_or_else(|| format!("here {right}, and there {left}"))?;
            [left, right].into_iter().for_each(|attribute| attribute.column.field.set_data_type(common.clone()));
        }
        self.has_aligned_values = true;
        Ok(())
    }

    /// Equal for two that load the same data to the same places.
    pub(crate) fn identity(&self) -> String {
        let sources = Vec::from_iter(self.sources.iter().map(Source::identity));
        format!("{sources:?} {:?} {:?}", self.role, self.keeps_originals.then_some(self.has_aligned_values))
    }

    fn estimated_rows(&self) -> u64 {
        self.sources.iter().map(Source::estimated_rows).fold(0, u64::saturating_add)
    }

    /// The relations themselves.
    fn placed(&self) -> Footprint {
        self.sources.iter().fold(Footprint::default(), |placed, source| {
            let values = source.values().iter().map(Attribute::moved_type);
            let row_bytes: usize = values.filter_map(|moved| moved.primitive_width()).sum();
            let bytes = source.estimated_rows().saturating_mul((self.key_type().width() + row_bytes) as u64);
            placed.and(bytes, source.placement.memory())
        })
    }

    /// The bytes that stay once it is loaded, if they are all plain host memory.
    pub(crate) fn held_between_points(&self) -> Option<u64> {
        let is_plain = |source: &Source| matches!(source.placement.memory(), Memory::Pageable | Memory::Pinned);
        let originals = if self.keeps_originals { self.loading_bytes() } else { 0 };
        self.sources.iter().all(is_plain).then(|| self.placed().host.saturating_add(originals))
    }

    /// The Arrow arrays that the relations pass through, and the dictionary.
    fn loading_bytes(&self) -> u64 {
        const DICTIONARY_ROW_BYTES: usize = 64;
        let more = if self.encoding.needs_dictionary() { DICTIONARY_ROW_BYTES } else { 0 };
        let bytes =
            |source: &Source| source.estimated_rows().saturating_mul((source.estimated_row_bytes() + more) as u64);
        self.sources.iter().map(bytes).fold(0, u64::saturating_add)
    }

    /// Takes scratch and a result to be as large as the inputs each, and so leaves out a join that multiplies rows.
    pub(crate) fn footprint(&self, common: &Common) -> Footprint {
        const REFERENCE_ROW_BYTES: u64 = 24;
        let placed = self.placed();
        let working = placed.host.saturating_add(placed.gpu).saturating_mul(2);
        let on_gpu = match common.devices {
            Devices::Gpu | Devices::CpuAndGpu => working.saturating_add(placed.host),
            Devices::Auto if placed.gpu > 0 => working,
            _ => 0,
        };
        let reference = self.estimated_rows().saturating_mul(REFERENCE_ROW_BYTES).saturating_add(working);
        let on_host = [(true, self.loading_bytes()), (placed.host > 0, working), (common.verify, reference)];
        let on_host = on_host.into_iter().filter_map(|(applies, bytes)| applies.then_some(bytes)).max();
        let budget = common.gpu_memory.unwrap_or(u64::MAX);
        placed.and(on_host.unwrap_or(0), Memory::Pageable).and(on_gpu.min(budget), Memory::Device)
    }

    /// Refuses sources that cannot all be loaded, before any time goes into one of them.
    pub(super) fn check_room(&self, runtime: &Runtime) -> Result<()> {
        for source in &self.sources {
            runtime.buffer::<u8>(0, &source.placement.resolve(runtime))?;
        }
        let (needed, free) = (self.placed().host.saturating_add(self.loading_bytes()), runtime.free_host_memory());
        if needed > free {
            return Err(Error::out_of_memory(Memory::Pageable, needed, free).into());
        }
        let on_gpus = self.sources.iter().filter(|source| source.placement.memory() == Memory::Device);
        let gpus = BTreeSet::from_iter(on_gpus.map(|source| source.placement.resolve(runtime).gpu));
        let free = gpus.into_iter().map(|gpu| runtime.gpu(gpu)?.free_memory()).sum::<Result<u64, _>>()?;
        match self.placed().gpu {
            needed if needed > free => Err(Error::out_of_memory(Memory::Device, needed, free).into()),
            _ => Ok(()),
        }
    }
}
