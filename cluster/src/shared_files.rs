//! Files that every machine opens by the same path.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex};

use crosslane_sql::distributed::FileTable;
use crosslane_sql::files::{File, Format};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use serde::{Deserialize, Serialize};

/// What one machine tells another of a file or a folder.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SharedFile {
    path: String,
    /// Tasks name pieces by their numbers, so rows would be lost or repeated if the machines saw different ones.
    fingerprint: u64,
}

/// The files that this machine has opened lately, so that each task need not read their footers.
#[derive(Debug, Default)]
pub(crate) struct OpenFiles(Mutex<HashMap<String, Arc<File>>>);

pub(crate) fn file_of(table: &Arc<dyn TableProvider>) -> Result<Option<Arc<File>>> {
    table.downcast_ref().map(FileTable::file).transpose()
}

impl SharedFile {
    /// A CSV file has no pieces that a machine could find without reading all of it.
    pub(crate) fn check(file: &File) -> Result<()> {
        let path = &file.listing().path;
        if !path.is_dir() && matches!(Format::of(path), Ok(Format::Text { .. })) {
            let remedy = "convert it with `crosslane sql --output FILE.parquet`";
            return plan_err!("{} is a CSV file, and a cluster reads only Parquet and Arrow; {remedy}", path.display());
        }
        Ok(())
    }

    pub(crate) fn of(file: &File) -> Result<Self> {
        match std::path::absolute(&file.listing().path)?.into_os_string().into_string() {
            Ok(path) => Ok(Self { path, fingerprint: fingerprint(file) }),
            Err(path) => plan_err!("the path {} is not UTF-8", path.display()),
        }
    }
}

impl OpenFiles {
    pub(crate) fn open(&self, SharedFile { path, fingerprint: expected }: &SharedFile) -> Result<Arc<File>> {
        const MOST_OPEN: usize = 64;
        let on_this_machine = |cause| exec_datafusion_err!("on {}: {cause}", gethostname::gethostname().display());
        let mut open = self.0.lock().expect("no holder panics");
        let file = match open.remove(path) {
            Some(known) => known.reopened().map_err(on_this_machine)?.map_or(known, Arc::new),
            None => {
                File::open("".as_ref(), path, &Default::default(), &Default::default()).map_err(on_this_machine)?.into()
            }
        };
        if fingerprint(&file) != *expected {
            return exec_err!("{path} differs from one machine to another, or has changed since the query began");
        }
        if open.len() == MOST_OPEN {
            open.clear();
        }
        open.insert(path.clone(), file.clone());
        Ok(file)
    }
}

/// Copies of a file have the same one, whatever their dates.
fn fingerprint(file: &File) -> u64 {
    let (mut hasher, listing) = (twox_hash::XxHash3_64::new(), file.listing());
    listing.parts.iter().for_each(|part| part.strip_prefix(&listing.path).ok().hash(&mut hasher));
    file.columns().iter().for_each(|column| (column.field.name(), column.field.data_type()).hash(&mut hasher));
    file.pieces().hash(&mut hasher);
    hasher.finish()
}
