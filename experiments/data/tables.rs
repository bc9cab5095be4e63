//! The tables that a query can name.

use std::sync::{Arc, Mutex};

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::Schema;
use crosslane_operators::query::{self, Storage, Table, Type};
use crosslane_runtime::memory::{Memory, Placement};
use crosslane_runtime::{Error, Runtime};
use crosslane_sql::files::Selection;
use crosslane_sql::{Data, Rows, Session};

use super::generate::Defaults;
use super::origin::{self, Origin};
use super::{Footprint, Listing, tpch};
use crate::config::{Common, Keys, PLACEMENT_KEYS, PlacementKeys};
use crate::failure::Result;

/// A table that is described and checked, but not yet loaded.
#[derive(Clone)]
pub(crate) struct NamedTable {
    pub(crate) name: String,
    pub(super) origin: Origin,
    placement: PlacementKeys,
    chunks: usize,
    /// Only a file, or rows that a program gave, can be read by each run instead.
    pub(crate) is_loaded: bool,
    is_encoded: bool,
    description: String,
}

impl NamedTable {
    /// One of an experiment's `tables`. Unless `load` says otherwise, a file is loaded if it has a placement or if
    /// `loads_files`.
    pub(crate) fn parse(name: &str, seed: u64, experiment: &Keys, common: &Common, loads_files: bool) -> Result<Self> {
        let keys = &experiment.require_table("tables")?.require_table(name)?;
        let defaults = Defaults { seed, domain: None, write_rate: None };
        let origin = Origin::parse(keys, common, defaults, || Ok(Selection::default()))?;
        let description = format!("{} {seed}", keys.node.to_json());
        Ok(Self { description, ..Self::new(name, origin, experiment, common, loads_files)? })
    }

    /// The same for one whose rows a program gives, and whose keys therefore only place them.
    pub(crate) fn given(name: &str, rows: &Rows, experiment: &Keys, common: &Common) -> Result<Self> {
        experiment
            .require_table("tables")?
            .require_table(name)?
            .allow(&[PLACEMENT_KEYS, &["chunks"]], &origin::KEYS)?;
        Self::new(name, Origin::Given(rows.clone()), experiment, common, false)
    }

    fn new(name: &str, origin: Origin, experiment: &Keys, common: &Common, loads_files: bool) -> Result<Self> {
        let keys = &experiment.require_table("tables")?.require_table(name)?;
        let placed = PLACEMENT_KEYS.iter().find(|key| keys.is_own(key));
        let is_generated = matches!(origin, Origin::Generated(_) | Origin::Tpch { .. });
        let is_loaded = is_generated || experiment.get("load")?.unwrap_or(loads_files || placed.is_some());
        if let Some(key) = placed.filter(|_| !is_loaded) {
            return Err(keys.error(key, "a file that each run reads anew has no placement; set `load = true`"));
        }
        Ok(Self {
            name: name.to_owned(),
            is_encoded: experiment.get("encode")?.unwrap_or(!matches!(origin, Origin::Generated(_))),
            origin,
            placement: PlacementKeys::parse(keys, common)?,
            chunks: origin::parse_chunks(keys)?,
            is_loaded,
            description: String::new(),
        })
    }

    /// The eight tables of TPC-H.
    pub(crate) fn tpch(scale: f64, placement: &PlacementKeys, experiment: &Keys) -> Result<Vec<Self>> {
        let is_encoded = experiment.get("encode")?.unwrap_or(true);
        let named = |&(name, table): &(&str, tpch::Table)| Self {
            name: name.to_owned(),
            origin: Origin::Tpch { table, scale },
            placement: placement.clone(),
            chunks: 1,
            is_loaded: true,
            is_encoded,
            description: format!("TPC-H {scale}"),
        };
        Ok(tpch::TABLES.iter().map(named).collect())
    }

    /// Equal for two that load the same data to the same place.
    pub(crate) fn identity(&self) -> String {
        format!("{:?}", (&self.name, &self.description, &self.placement, self.is_loaded, self.is_encoded))
    }

    pub(crate) fn listing(&self) -> Option<&Arc<Listing>> {
        self.origin.listing()
    }

    /// A placement that this machine lacks is refused here, before any time goes into reading.
    pub(crate) fn storage(&self, runtime: &Runtime) -> Result<Storage, Error> {
        let placement = self.placement.resolve(runtime);
        runtime.buffer::<u8>(0, &placement)?;
        Ok(Storage::new(placement).chunks(self.chunks).encode(self.is_encoded))
    }

    pub(super) fn schema(&self) -> Schema {
        match &self.origin {
            Origin::File(file) => file.schema(),
            other => Schema::new(Vec::from_iter(other.columns().into_iter().map(|column| column.field))),
        }
    }

    /// Of these columns in Arrow's arrays.
    fn estimated_bytes(&self, columns: &[usize]) -> u64 {
        let all = self.origin.columns();
        self.origin
            .estimated_rows()
            .saturating_mul(columns.iter().map(|&column| origin::estimated_bytes(&all[column]) as u64).sum())
    }

    /// Adds it to a session without any rows, and adds what a query would load of it to a footprint.
    pub(crate) fn register_empty(&self, session: &Session, footprint: &Arc<Mutex<Footprint>>) -> Result<()> {
        let (table, footprint) = (self.clone(), footprint.clone());
        let estimate = move |columns: &[usize]| {
            table.check_readable(columns)?;
            let (mut footprint, bytes) = (footprint.lock().expect("no holder panics"), table.estimated_bytes(columns));
            *footprint = footprint.and(bytes, Memory::Pageable).and(bytes, table.placement.memory());
            Ok(Data::Table(Table::from_arrow(&table.projected(columns), &[])?))
        };
        Ok(session.register_with(&self.name, &self.schema(), estimate)?)
    }

    fn check_readable(&self, columns: &[usize]) -> Result<(), Error> {
        let all = self.origin.columns();
        columns.iter().find_map(|&column| all[column].refusal.clone()).map(Error::Invalid).map_or(Ok(()), Err)
    }

    pub(super) fn read(&self, columns: &[usize], runtime: &Runtime) -> Result<Vec<RecordBatch>, Error> {
        self.check_readable(columns)?;
        let (needed, free) = (self.estimated_bytes(columns).saturating_mul(2), runtime.free_host_memory());
        if needed > free {
            return Err(Error::out_of_memory(Memory::Pageable, needed, free));
        }
        match &self.origin {
            Origin::File(file) => return file.batches(columns),
            Origin::Given(rows) => return rows.select(columns)?.plain_batches(),
            Origin::Generated(_) | Origin::Tpch { .. } => {}
        }
        // Counting rows takes a column to count them in.
        let (schema, batches) =
            (Arc::new(self.projected(columns)), self.origin.read(if columns.is_empty() { &[0] } else { columns })?);
        let named = |batch: super::Batch| {
            let options = RecordBatchOptions::new().with_row_count(Some(batch[0].len()));
            RecordBatch::try_new_with_options(schema.clone(), batch[..columns.len()].to_vec(), &options)
                .expect("a generator keeps to its schema")
        };
        Ok(batches.into_iter().map(named).collect())
    }

    /// Generated TPC-H columns whose numbers are narrowed batch by batch. At large scales, the host could not hold them
    /// in Arrow's types.
    pub(super) fn narrowed(&self, columns: &[usize], runtime: &Runtime) -> Option<Result<Table, Error>> {
        let (Origin::Tpch { table, scale }, true) = (&self.origin, self.is_encoded && !columns.is_empty()) else {
            return None;
        };
        let (needed, free) = (self.estimated_bytes(columns) / 3, runtime.free_host_memory());
        if needed > free {
            return Some(Err(Error::out_of_memory(Memory::Pageable, needed, free)));
        }
        let schema = Arc::new(self.projected(columns));
        let narrow = |arrays| {
            let batch = RecordBatch::try_new(schema.clone(), arrays).expect("a generator keeps to its schema");
            let plain = Table::from_arrow(&*schema, &[batch])?;
            // Text gets its dictionary later, from all batches.
            let column = |(at, field): (usize, &query::Field)| {
                let storage = Storage::new(Placement::pageable()).encode(*field.data_type() != Type::Text);
                plain.select([at]).store(runtime, &storage)
            };
            Table::zip(plain.fields().iter().enumerate().map(column).collect::<Result<Vec<_>, _>>()?)
        };
        Some(
            table
                .batches(*scale, columns, narrow)
                .and_then(|parts| Table::concatenate(parts.into_iter().collect::<Result<Vec<_>, _>>()?)),
        )
    }

    /// The columns to load along with those that a second query lacks. Generating rows takes as long for any columns,
    /// but comments take much room.
    pub(super) fn is_loaded_early(&self, field: &arrow_schema::Field) -> bool {
        matches!(self.origin, Origin::Tpch { .. }) && self.is_encoded && !field.name().ends_with("comment")
    }

    pub(super) fn projected(&self, columns: &[usize]) -> Schema {
        self.schema().project(columns).expect("the columns are its own")
    }
}
