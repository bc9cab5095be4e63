//! The columns of a table that queries have needed so far.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use crosslane_operators::query::Table;
use crosslane_runtime::{Error, Runtime};
use crosslane_sql::{Data, Session};

use super::NamedTable;
use super::origin::Origin;
use crate::failure::Result;

pub(crate) struct Store {
    pub(crate) table: NamedTable,
    runtime: Runtime,
    /// Whether the rows are also kept as they were read, for DataFusion.
    keeps_batches: bool,
    loaded: Mutex<Loaded>,
}

#[derive(Default)]
struct Loaded {
    /// By the columns that they have.
    batches: HashMap<Vec<usize>, Vec<RecordBatch>>,
    /// Each as a table of its own, so that all queries share it.
    columns: HashMap<usize, Table>,
    /// It has no columns, and serves to count rows.
    bare: Option<Table>,
}

/// The time that has gone into loading some tables. Clones are the same clock.
#[derive(Clone, Default)]
pub(crate) struct LoadingClock(Arc<Mutex<LoadingTime>>);

#[derive(Clone, Copy, Default)]
pub(crate) struct LoadingTime {
    pub(crate) all: Duration,
    /// The part of it in which rows that had been read were encoded and placed.
    pub(crate) encoding: Duration,
}

impl LoadingClock {
    /// Gives the time since the last call.
    pub(crate) fn take(&self) -> LoadingTime {
        std::mem::take(&mut self.0.lock().expect("no holder panics"))
    }

    fn time<T>(&self, part: impl Fn(&mut LoadingTime) -> &mut Duration, work: impl FnOnce() -> T) -> T {
        let (start, outcome) = (Instant::now(), work());
        *part(&mut self.0.lock().expect("no holder panics")) += start.elapsed();
        outcome
    }
}

impl Store {
    pub(crate) fn new(table: &NamedTable, runtime: &Runtime, keeps_batches: bool) -> Arc<Self> {
        Arc::new(Self { table: table.clone(), runtime: runtime.clone(), keeps_batches, loaded: Mutex::default() })
    }

    /// Adds it to a session. DataFusion's own operators get the rows as they were read.
    pub(crate) fn register(
        self: &Arc<Self>,
        session: &Session,
        wants_batches: bool,
        clock: &LoadingClock,
    ) -> Result<()> {
        let (store, clock, NamedTable { name, origin, is_loaded, .. }) = (self.clone(), clock.clone(), &self.table);
        let load = move |columns: &[usize]| {
            let loaded = &mut *store.loaded.lock().expect("no holder panics");
            let data = || match wants_batches {
                true => store.batches(loaded, columns).map(Data::Batches),
                false => store.stored(loaded, columns, &clock).map(Data::Table),
            };
            clock.time(|time| &mut time.all, data)
        };
        Ok(match origin {
            Origin::File(file) if !is_loaded => session.register_file(name, file.clone()),
            Origin::Given(rows) if !is_loaded => session.register_rows(name, rows),
            _ => session.register_with(name, &self.table.schema(), load),
        }?)
    }

    /// Some columns, as they are read.
    pub(crate) fn read(&self, columns: &[usize]) -> Result<Vec<RecordBatch>, Error> {
        self.batches(&mut self.loaded.lock().expect("no holder panics"), columns)
    }

    fn batches(&self, loaded: &mut Loaded, columns: &[usize]) -> Result<Vec<RecordBatch>, Error> {
        if !loaded.batches.contains_key(columns) {
            loaded.batches.insert(columns.to_vec(), self.table.read(columns, &self.runtime)?);
        }
        Ok(loaded.batches[columns].clone())
    }

    fn stored(&self, loaded: &mut Loaded, columns: &[usize], clock: &LoadingClock) -> Result<Table, Error> {
        let mut missing = Vec::from_iter(columns.iter().copied().filter(|column| !loaded.columns.contains_key(column)));
        if !missing.is_empty() && !loaded.columns.is_empty() {
            let (schema, is_new) =
                (self.table.schema(), |at: &usize| !columns.contains(at) && !loaded.columns.contains_key(at));
            missing.extend(
                (0..schema.fields().len()).filter(|&at| self.table.is_loaded_early(schema.field(at))).filter(is_new),
            );
        }
        if !missing.is_empty() || loaded.bare.is_none() {
            let (storage, schema) = (self.table.storage(&self.runtime)?, &self.table.projected(&missing));
            let read = match self.keeps_batches && missing == columns {
                true => Table::from_arrow(schema, &self.batches(loaded, columns)?),
                false if let Some(narrowed) = self.table.narrowed(&missing, &self.runtime) => narrowed,
                false => Table::from_arrow(schema, &self.table.read(&missing, &self.runtime)?),
            };
            let table = clock.time(|time| &mut time.encoding, || read?.store(&self.runtime, &storage))?;
            loaded.columns.extend(missing.iter().enumerate().map(|(place, &column)| (column, table.select([place]))));
            loaded.bare = Some(table.select([]));
        }
        match &loaded.bare {
            Some(bare) if columns.is_empty() => Ok(bare.clone()),
            _ => Table::zip(columns.iter().map(|column| loaded.columns[column].clone())),
        }
    }
}
