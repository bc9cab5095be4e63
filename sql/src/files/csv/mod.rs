//! CSV and TSV files, as people really save them.
//!
//! A file is read twice: once to settle each column's type from all of its cells, and once to convert them.

mod dialect;
mod footer;
mod header;
mod rows;
mod spelling;
mod survey;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use arrow_array::builder::{ArrayBuilder, StringBuilder};
use arrow_array::new_null_array;
use arrow_schema::{DataType, Field};
use crosslane_runtime::memory::Memory;
use crosslane_runtime::{Error, Runtime};
use rayon::prelude::*;

pub use self::dialect::{Declared, Dialect};
use self::footer::without_footer;
use self::header::Header;
use self::rows::Body;
use self::survey::{Reading, Survey};
use super::{Batch, Cause, Column, Misnamed, Part, Reader, Refusal, Selection};
use crate::names::Names;
use crate::types;

struct Csv {
    path: PathBuf,
    header: Header,
    dialect: Dialect,
    rows: u64,
    readings: Vec<Reading>,
}

pub(super) fn open(path: &Path, dialect: Dialect, selection: &Selection) -> Result<Part, Cause> {
    let (needed, free) = (path.metadata()?.len(), Runtime::new()?.free_host_memory());
    if needed > free {
        return Err(Refusal::Runtime(Error::out_of_memory(Memory::Pageable, needed, free)).into());
    }
    let bytes = std::fs::read(path)?;
    let text = decode(&bytes)?;
    let header = Header::find(&text, &dialect, selection)?;
    let names = || header.names.iter().map(String::as_str);
    let selected = selection.among(names()).map_err(|misnamed| {
        let hint = "if that is not its header, set `delimiter`, `skip_rows` or `header`";
        Refusal::Misnamed(Misnamed { cause: format!("{} ({hint})", misnamed.cause), ..misnamed })
    })?;

    let (index, mut declared) = (Names::from_iter(names()), vec![None; header.names.len()]);
    for (name, kind) in &dialect.types {
        declared[index.find(name).map_err(|error| format!("in `types`, {error}"))?] = Some(kind.clone());
    }
    let body = Body::new(without_footer(&text, &header, &dialect)?, &header, &dialect);
    let surveys = || Vec::from_iter(selected.iter().map(|&position| Survey::new(&dialect, declared[position].clone())));
    let blocks = body.each_block(
        || (0, surveys()),
        |(rows, surveys), row| {
            *rows += 1;
            surveys.iter_mut().zip(&selected).for_each(|(survey, &position)| survey.add(row.cell(position)));
            Ok(())
        },
        Ok,
    )?;
    let (rows, surveys) = blocks.into_iter().fold((0, surveys()), |(rows, earlier), (more, later)| {
        (rows + more, earlier.into_iter().zip(later).map(|(earlier, later)| earlier.merge(later)).collect())
    });

    let mut columns = Vec::from_iter(names().map(|name| Column::from(Field::new(name, DataType::Utf8, true))));
    let mut readings = Vec::from_iter(names().map(|_| Reading::TEXT));
    // The key comes last, since its stricter reading holds for a column that is a value too.
    for (index, (survey, &position)) in surveys.iter().zip(&selected).enumerate().rev() {
        let settled = survey.settle(&body, index < selection.key.len(), &mut columns[position]);
        readings[position] = settled.map_err(|doubt| format!("in the column `{}`, {doubt}", header.names[position]))?;
        columns[position].field.set_data_type(readings[position].data_type.clone());
    }
    let reader = Csv { path: path.to_owned(), header, dialect, rows, readings };
    Ok(Part { path: path.to_owned(), columns, reader: Box::new(reader) })
}

impl Reader for Csv {
    fn pieces(&self) -> Vec<u64> {
        vec![self.rows]
    }

    fn read(&self, _: usize, columns: &[usize]) -> Result<Vec<Batch>, Cause> {
        let (bytes, Self { header, dialect, readings, .. }) = (std::fs::read(&self.path)?, self);
        Body::new(without_footer(&decode(&bytes)?, header, dialect)?, header, dialect).each_block(
            || Vec::from_iter(columns.iter().map(|_| StringBuilder::with_capacity(0, 0))),
            |builders, row| {
                for (builder, &column) in builders.iter_mut().zip(columns) {
                    builder.append_option(readings[column].plain(row.cell(column), dialect)?);
                }
                Ok(())
            },
            |builders| {
                let finish = |(mut builder, &column): (StringBuilder, &usize)| match &readings[column].data_type {
                    DataType::Null => Ok(new_null_array(&DataType::Null, builder.len())),
                    data_type => types::cast(&builder.finish(), data_type),
                };
                Ok(builders.into_par_iter().zip(columns).map(finish).collect::<Result<_, _>>()?)
            },
        )
    }
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Cause> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (text, _, true) => {
            let line = rows::line_of(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
            Err(format!("line {line} is not UTF-8; save the file in that encoding").into())
        }
    }
}
