//! Writes an experiment's inputs to files, so that the peers are timed on the very same data.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use crosslane_runtime::Runtime;

use crate::config::ExperimentFile;
use crate::data::{Loaded, Output, Table, with_number};
use crate::failure::{Failure, Result};
use crate::whole_file::Draft;
use crate::workloads::Operators;

#[derive(clap::Args)]
pub(crate) struct Options {
    file: PathBuf,
    experiment: String,
    /// Counted from 0
    point: usize,
    folder: PathBuf,
    /// Writes a query's text, and none of its tables
    #[arg(long)]
    only_query: bool,
    #[arg(long = "set")]
    settings: Vec<String>,
}

/// Each column of one point goes to a new file such as `left.0`, as bare values. Column 0 is the key. A query goes to
/// `query.sql`.
pub(crate) fn export(
    Options { file, experiment, point, folder, only_query, settings }: &Options,
    operators: &Operators,
) -> Result<()> {
    let points = ExperimentFile::read(file, settings)?.points(Some(experiment))?;
    let missing = || Failure::BadInput(format!("`{experiment}` has only {} points", points.len()));
    let (runtime, (common, workload)) = (Runtime::new()?, operators.parse(points.get(*point).ok_or_else(missing)?)?);
    workload.query().iter().try_for_each(|text| Draft::holding(&folder.join("query.sql"), text)?.publish(false))?;
    if *only_query {
        return Ok(());
    }
    let Some(inputs) = workload.inputs() else { return workload.export(&runtime, &common, folder) };
    with_number!(K = inputs.number_type(), {
        for (name, relation) in inputs.names().zip(Loaded::<K>::new(inputs, &runtime)?.0.relations()) {
            let columns = 1 + relation.value_types().len();
            for column in 0..columns {
                let path = folder.join(format!("{name}.{column}"));
                let mut file = File::create_new(&path).map_err(|error| Failure::unwritable(&path, error))?;
                for view in relation.views().skip(column).step_by(columns) {
                    file.write_all(&view.to_vec()?).map_err(|error| Failure::unwritable(&path, error))?;
                }
            }
        }
    });
    Ok(())
}

pub(crate) fn write_table(folder: &Path, name: &str, batches: &[RecordBatch]) -> Result<()> {
    let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(()) };
    let output = Output::new(folder.join(format!("{name}.parquet")), true).map_err(Failure::BadInput)?;
    let draft = Draft::claim(&output.path)?;
    output.write(Table::of_batches(&schema, batches))?;
    draft.publish(false)?;
    for (column, field) in schema.fields().iter().enumerate().filter(|(_, field)| field.data_type().is_integer()) {
        let (path, width) = (folder.join(format!("{name}.{column}")), field.data_type().primitive_width().unwrap_or(0));
        let mut file = File::create_new(&path).map_err(|error| Failure::unwritable(&path, error))?;
        for values in batches.iter().map(|batch| batch.column(column).to_data()) {
            let bytes = &values.buffers()[0][values.offset() * width..][..values.len() * width];
            file.write_all(bytes).map_err(|error| Failure::unwritable(&path, error))?;
        }
    }
    Ok(())
}
