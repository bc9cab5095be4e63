//! The conversions for arrow-rs 60.

#[path = "export.rs"]
mod export;
#[path = "import.rs"]
mod import;

use {
    arrow_array as array, arrow_buffer as buffer, arrow_data as data, arrow_schema as schema, arrow_select as select,
};
