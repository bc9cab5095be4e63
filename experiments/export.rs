//! Writes an experiment's inputs to files, so that the peers are timed on the very same data.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use crosslane_runtime::Runtime;
use crosslane_runtime::memory::Placement;

use crate::data::with_number;
use crate::failure::{Failure, Result};
use crate::{config, workloads};

/// Each column of one point goes to a new file such as `left.0`, as bare values.
/// Column 0 is the key.
pub(crate) fn export(file: &Path, experiment: &str, point: usize, settings: &[String], folder: &Path) -> Result<()> {
    let points = config::points(file, &config::read(file)?, settings, Some(experiment))?;
    let missing = || Failure::BadInput(format!("`{experiment}` has only {} points", points.len()));
    let (runtime, (_, workload)) = (Runtime::new()?, workloads::parse(points.get(point).ok_or_else(missing)?)?);
    for (name, source) in workload.sources() {
        with_number!(K = &source.key_type, {
            let relation = source.load::<K>(&runtime, &source.key_type)?.0.copy_to(&runtime, &Placement::pageable())?;
            for column in 0..source.fields.len() {
                let path = folder.join(format!("{name}.{column}"));
                let unwritable = |error| Failure::Failed(format!("{}: {error}", path.display()));
                let mut file = File::create_new(&path).map_err(unwritable)?;
                for view in relation.views().skip(column).step_by(source.fields.len()) {
                    file.write_all(view.as_slice()?).map_err(unwritable)?;
                }
            }
        });
    }
    Ok(())
}
