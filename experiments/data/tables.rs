//! The tables that a query can name, and those of their columns that are loaded.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::Schema;
use crosslane_operators::query::{self, Storage, Table, Type};
use crosslane_runtime::memory::{Memory, Placement};
use crosslane_runtime::{Error, Runtime};
use crosslane_sql::files::Selection;
use crosslane_sql::{Data, Session};

use super::generate::Defaults;
use super::origin::{self, Origin};
use super::{Footprint, Listing, tpch};
use crate::config::{Common, Keys, PLACEMENT_KEYS, PlacementKeys};
use crate::failure::Result;

/// A table that is described and checked, but not yet loaded.
#[derive(Clone)]
pub(crate) struct NamedTable {
    pub(crate) name: String,
    origin: Origin,
    placement: PlacementKeys,
    chunks: usize,
    /// Only a file can be read by each run instead.
    is_loaded: bool,
    is_encoded: bool,
    description: String,
}

/// What queries have needed of one table so far.
pub(crate) struct Store {
    pub(crate) table: NamedTable,
    runtime: Runtime,
    /// Whether the rows are also kept as they were read, for DataFusion.
    keeps_batches: bool,
    loaded: Mutex<Loaded>,
    /// It is there only while they are being noted.
    scans: Mutex<Option<Vec<Scan>>>,
    loading_time: Mutex<Duration>,
}

/// Some columns, with their rows.
type Scan = (Vec<usize>, Data);

#[derive(Default)]
struct Loaded {
    /// By the columns that they have.
    batches: HashMap<Vec<usize>, Vec<RecordBatch>>,
    /// Each as a table of its own, so that all queries share it.
    columns: HashMap<usize, Table>,
    /// It has no columns, and serves to count rows.
    bare: Option<Table>,
}

impl NamedTable {
    /// One of an experiment's `tables`. Unless `load` says otherwise, a file is loaded if it has a placement or if
    /// `loads_files`.
    pub(crate) fn parse(name: &str, seed: u64, experiment: &Keys, common: &Common, loads_files: bool) -> Result<Self> {
        let keys = &experiment.require_table("tables")?.require_table(name)?;
        let origin =
            Origin::parse(
                keys,
                common,
                Defaults { seed, domain: None, write_rate: None },
                || Ok(Selection::default()),
            )?;
        let placed = PLACEMENT_KEYS.iter().find(|key| keys.is_own(key));
        let is_loaded =
            origin.listing().is_none() || experiment.get("load")?.unwrap_or(loads_files || placed.is_some());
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
            description: format!("{} {seed}", keys.node.to_json()),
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

    fn schema(&self) -> Schema {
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

    fn read(&self, columns: &[usize], runtime: &Runtime) -> Result<Vec<RecordBatch>, Error> {
        self.check_readable(columns)?;
        let (needed, free) = (self.estimated_bytes(columns).saturating_mul(2), runtime.free_host_memory());
        if needed > free {
            return Err(Error::out_of_memory(Memory::Pageable, needed, free));
        }
        if let Origin::File(file) = &self.origin {
            return file.batches(columns);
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
    fn narrowed(&self, columns: &[usize], runtime: &Runtime) -> Option<Result<Table, Error>> {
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
    fn is_loaded_early(&self, field: &arrow_schema::Field) -> bool {
        matches!(self.origin, Origin::Tpch { .. }) && self.is_encoded && !field.name().ends_with("comment")
    }

    fn projected(&self, columns: &[usize]) -> Schema {
        self.schema().project(columns).expect("the columns are its own")
    }
}

impl Store {
    pub(crate) fn new(table: &NamedTable, runtime: &Runtime, keeps_batches: bool) -> Arc<Self> {
        let (loaded, scans, loading_time) = Default::default();
        Arc::new(Self { table: table.clone(), runtime: runtime.clone(), keeps_batches, loaded, scans, loading_time })
    }

    /// Adds it to a session. DataFusion's own operators get the rows as they were read.
    pub(crate) fn register(self: &Arc<Self>, session: &Session, wants_batches: bool) -> Result<()> {
        let (store, NamedTable { name, origin, is_loaded, .. }) = (self.clone(), &self.table);
        Ok(match origin {
            Origin::File(file) if !is_loaded => session.register_file(name, file.clone()),
            _ => session.register_with(name, &self.table.schema(), move |columns| {
                let data = store.load(columns, wants_batches)?;
                store
                    .scans
                    .lock()
                    .expect("no holder panics")
                    .iter_mut()
                    .for_each(|scans| scans.push((columns.to_vec(), data.clone())));
                Ok(data)
            }),
        }?)
    }

    fn load(&self, columns: &[usize], wants_batches: bool) -> Result<Data, Error> {
        let (loaded, start) = (&mut *self.loaded.lock().expect("no holder panics"), Instant::now());
        let data = match wants_batches {
            true => Data::Batches(self.batches(loaded, columns)?),
            false => Data::Table(self.stored(loaded, columns)?),
        };
        *self.loading_time.lock().expect("no holder panics") += start.elapsed();
        Ok(data)
    }

    fn batches(&self, loaded: &mut Loaded, columns: &[usize]) -> Result<Vec<RecordBatch>, Error> {
        if !loaded.batches.contains_key(columns) {
            loaded.batches.insert(columns.to_vec(), self.table.read(columns, &self.runtime)?);
        }
        Ok(loaded.batches[columns].clone())
    }

    fn stored(&self, loaded: &mut Loaded, columns: &[usize]) -> Result<Table, Error> {
        let mut missing = Vec::from_iter(columns.iter().copied().filter(|column| !loaded.columns.contains_key(column)));
        if !missing.is_empty() && !loaded.columns.is_empty() {
            let (schema, is_new) =
                (self.table.schema(), |at: &usize| !columns.contains(at) && !loaded.columns.contains_key(at));
            missing.extend(
                (0..schema.fields().len()).filter(|&at| self.table.is_loaded_early(schema.field(at))).filter(is_new),
            );
        }
        if !missing.is_empty() || loaded.bare.is_none() {
            let NamedTable { placement, chunks, is_encoded, .. } = &self.table;
            let storage = Storage::new(placement.resolve(&self.runtime)).chunks(*chunks).encode(*is_encoded);
            // A placement that this machine lacks is refused before any time goes into reading.
            self.runtime.buffer::<u8>(0, &placement.resolve(&self.runtime))?;
            let schema = &self.table.projected(&missing);
            let read = match self.keeps_batches && missing == columns {
                true => Table::from_arrow(schema, &self.batches(loaded, columns)?),
                false if let Some(narrowed) = self.table.narrowed(&missing, &self.runtime) => narrowed,
                false => Table::from_arrow(schema, &self.table.read(&missing, &self.runtime)?),
            };
            let table = read?.store(&self.runtime, &storage)?;
            loaded.columns.extend(missing.iter().enumerate().map(|(place, &column)| (column, table.select([place]))));
            loaded.bare = Some(table.select([]));
        }
        match &loaded.bare {
            Some(bare) if columns.is_empty() => Ok(bare.clone()),
            _ => Table::zip(columns.iter().map(|column| loaded.columns[column].clone())),
        }
    }

    /// Starts to note what the queries that are planned read of it.
    pub(crate) fn note_scans(&self) {
        *self.scans.lock().expect("no holder panics") = Some(Vec::new());
    }

    /// Stops that, and gives what was noted.
    pub(crate) fn take_scans(&self) -> Vec<Data> {
        self.scans.lock().expect("no holder panics").take().into_iter().flatten().map(|(_, data)| data).collect()
    }

    /// The same as one table, with each column that any scan has read.
    pub(crate) fn scanned_columns(&self) -> Result<Option<Vec<RecordBatch>>, Error> {
        let scans = self.scans.lock().expect("no holder panics").take().filter(|scans| !scans.is_empty());
        let columns = scans.map(|scans| BTreeSet::from_iter(scans.into_iter().flat_map(|(columns, _)| columns)));
        columns
            .map(|columns| self.batches(&mut self.loaded.lock().expect("no holder panics"), &Vec::from_iter(columns)))
            .transpose()
    }

    /// The time that went into loading since the last call.
    pub(crate) fn take_loading_time(&self) -> Duration {
        std::mem::take(&mut self.loading_time.lock().expect("no holder panics"))
    }
}
