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
use std::path::Path;

use arrow_array::builder::{ArrayBuilder, StringBuilder};
use arrow_array::new_null_array;
use arrow_schema::{DataType, Field, Schema};
use crosslane_runtime::memory::Memory;
use crosslane_runtime::{Error, Runtime};
use rayon::prelude::*;

pub(super) use self::dialect::Dialect;
use self::footer::without_footer;
use self::header::Header;
use self::rows::Body;
use self::survey::{Reading, Survey};
use super::{Batch, Cause, Part, Selection};
use crate::data::{columns, find_column};
use crate::failure::Failure;

pub(super) fn open(path: &Path, dialect: Dialect, selection: &Selection) -> Result<Part, Cause> {
    let (needed, free) = (path.metadata()?.len(), Runtime::new()?.free_host_memory());
    if needed > free {
        return Err(Failure::from(Error::out_of_memory(Memory::Pageable, needed, free)).into());
    }
    let bytes = std::fs::read(path)?;
    let text = decode(&bytes)?;
    let header = Header::find(&text, &dialect, selection)?;
    let schema = Schema::new(Vec::from_iter(header.names.iter().map(|name| Field::new(name, DataType::Utf8, true))));
    let hint = "if that is not its header, set `delimiter`, `skip_rows` or `header`";
    let mut attributes = selection.among(&schema).map_err(|failure| failure.with_context(hint))?;

    let names = Vec::from_iter(header.names.iter().map(String::as_str));
    let mut declared = vec![None; names.len()];
    for (name, kind) in &dialect.types {
        declared[find_column(name, &names).map_err(|error| format!("in `types`, {error}"))?] = Some(kind.clone());
    }
    let body = Body::new(without_footer(&text, &header, &dialect)?, &header, &dialect);
    let surveys =
        || Vec::from_iter(attributes.iter().map(|column| Survey::new(&dialect, declared[column.position].clone())));
    let blocks = body.each_block(
        || (0, surveys()),
        |(rows, surveys), row| {
            *rows += 1;
            surveys.iter_mut().zip(&attributes).for_each(|(survey, column)| survey.add(row.cell(column.position)));
            Ok(())
        },
        Ok,
    )?;
    let (rows, surveys) = blocks.into_iter().fold((0, surveys()), |(rows, earlier), (more, later)| {
        (rows + more, earlier.into_iter().zip(later).map(|(earlier, later)| earlier.merge(later)).collect())
    });

    let mut readings = Vec::new();
    for (index, (survey, column)) in surveys.into_iter().zip(&mut attributes).enumerate() {
        let settled = survey.settle(&body, index < selection.key.len());
        let (reading, note) = settled.map_err(|doubt| format!("in the column `{}`, {doubt}", column.name()))?;
        column.field.set_data_type(reading.data_type.clone());
        column.note = note;
        readings.push((column.position, reading));
    }
    let path = path.to_owned();
    Ok(Part { attributes, rows, read: Box::new(move || read(&path, &header, &dialect, &readings)) })
}

fn read(path: &Path, header: &Header, dialect: &Dialect, readings: &[(usize, Reading)]) -> Result<Vec<Batch>, Cause> {
    let bytes = std::fs::read(path)?;
    Body::new(without_footer(&decode(&bytes)?, header, dialect)?, header, dialect).each_block(
        || Vec::from_iter(readings.iter().map(|_| StringBuilder::new())),
        |builders, row| {
            for (builder, (position, reading)) in builders.iter_mut().zip(readings) {
                builder.append_option(reading.plain(row.cell(*position).text, dialect)?);
            }
            Ok(())
        },
        |builders| {
            let finish = |(mut builder, (_, reading)): (StringBuilder, &(_, Reading))| match &reading.data_type {
                DataType::Null => Ok(new_null_array(&DataType::Null, builder.len())),
                data_type => columns::cast(&builder.finish(), data_type),
            };
            Ok(builders.into_par_iter().zip(readings).map(finish).collect::<Result<_, _>>()?)
        },
    )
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
