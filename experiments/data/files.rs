//! The keys of a source that is a file.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use arrow_schema::DataType;
use crosslane_sql::files::{Declared, Dialect, File, Format, Refusal, Selection};

use super::selection::misnamed;
use crate::config::{Common, Keys};
use crate::failure::Result;

pub(super) const KEYS: &[&str] = &[
    "file",
    "key",
    "values",
    "delimiter",
    "header",
    "skip_rows",
    "skip_after_header",
    "skip_footer",
    "null",
    "types",
    "quote",
    "decimal",
    "date_format",
];
const DIALECT_KEYS: &[&str] = KEYS.split_at(3).1;

const TYPES: &[(&str, Declared)] = &[
    ("text", Declared::Exactly(DataType::Utf8)),
    ("i32", Declared::Exactly(DataType::Int32)),
    ("u32", Declared::Exactly(DataType::UInt32)),
    ("i64", Declared::Exactly(DataType::Int64)),
    ("u64", Declared::Exactly(DataType::UInt64)),
    ("f32", Declared::Exactly(DataType::Float32)),
    ("f64", Declared::Exactly(DataType::Float64)),
    ("decimal", Declared::Decimal),
    ("date", Declared::Exactly(DataType::Date32)),
    ("timestamp", Declared::Timestamp),
    ("bool", Declared::Exactly(DataType::Boolean)),
    ("string", Declared::Exactly(DataType::Utf8)),
];

/// Every point of a sweep opens its files, and to open text is to read it all. So a sweep remembers them.
pub(super) fn open(keys: &Keys, common: &Common, selection: &Selection) -> Result<Arc<File>> {
    static OPENED: LazyLock<Mutex<HashMap<String, Arc<File>>>> = LazyLock::new(Mutex::default);
    let folder = &common.folder;
    let given = Vec::from_iter(KEYS.iter().map(|key| keys.node.get(key).map(|node| node.to_json())));
    let (identity, opened) =
        (format!("{folder:?} {given:?} {selection:?}"), || OPENED.lock().expect("no holder panics"));
    if let Some(file) = opened().get(&identity).filter(|_| common.is_sweep) {
        return Ok(file.clone());
    }
    let name = keys.require::<String>("file")?;
    let path = folder.join(&name);
    let is_binary = path.is_dir() || matches!(Format::of(&path), Ok(Format::Parquet | Format::Arrow));
    if let Some(key) = DIALECT_KEYS.iter().find(|key| is_binary && keys.is_own(key)) {
        return Err(keys.error(key, "only CSV and TSV files take this"));
    }
    let file = File::open(folder, &name, &dialect(keys)?, selection).map_err(|refusal| match refusal {
        Refusal::Unreadable(cause) => keys.error("file", cause),
        Refusal::Misnamed(wrong) => misnamed(keys, wrong).with_context(format_args!("in {}", path.display())),
        Refusal::Runtime(error) => error.into(),
    })?;
    let file = Arc::new(file);
    Ok(if common.is_sweep { opened().entry(identity).or_insert(file).clone() } else { file })
}

fn dialect(keys: &Keys) -> Result<Dialect> {
    let delimiters = match keys.get::<String>("delimiter")?.as_deref().map(str::as_bytes) {
        None => Dialect::default().delimiters,
        Some(b"\\t" | b"tab") => vec![b'\t'],
        Some(&[only]) if !b"\"\r\n".contains(&only) => vec![only],
        Some(_) => return Err(keys.error("delimiter", "must be one ASCII character, such as \";\" or \"\\t\"")),
    };
    let mut types = Vec::new();
    if let Some(declared) = keys.table("types")? {
        for (name, _) in declared.node.entries() {
            types.extend(declared.choice(name, TYPES)?.map(|kind| (name.clone(), kind)));
        }
    }
    let date_format = keys.get::<String>("date_format")?;
    if date_format.as_deref().is_some_and(|format| chrono::format::StrftimeItems::new(format).parse().is_err()) {
        return Err(keys.error("date_format", "must be a pattern of strftime, such as \"%d/%m/%Y\""));
    }
    Ok(Dialect {
        delimiters,
        has_header: keys.get("header")?.unwrap_or(true),
        skipped_lines: keys.get("skip_rows")?,
        rows_after_header: keys.get("skip_after_header")?,
        footer_lines: keys.get("skip_footer")?,
        has_quotes: keys.get("quote")?.unwrap_or(true),
        nulls: keys.get("null")?.unwrap_or_default(),
        types,
        decimal_mark: keys.choice("decimal", &[(".", '.'), (",", ',')])?,
        date_format,
    })
}
