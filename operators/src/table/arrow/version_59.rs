//! The conversions for arrow-rs 59.

#![allow(clippy::duplicate_mod, reason = "each version of arrow-rs has types of its own")]

#[path = "export.rs"]
mod export;
#[path = "import.rs"]
mod import;

use {
    arrow_array_59 as array, arrow_buffer_59 as buffer, arrow_data_59 as data, arrow_schema_59 as schema,
    arrow_select_59 as select,
};
