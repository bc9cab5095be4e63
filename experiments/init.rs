//! `crosslane init`.

use std::path::Path;

use crate::failure::{Failure, Result};
use crate::text::say;
use crate::whole_file::Draft;

pub(crate) const USUAL_NAME: &str = "crosslane.toml";

pub(crate) fn init(path: &Path) -> Result<()> {
    let path = if path.is_dir() { &path.join(USUAL_NAME) } else { path };
    if path.symlink_metadata().is_ok() {
        return Err(Failure::BadInput(format!("{} exists already; name another file", path.display())));
    }
    Draft::holding(path, include_str!("../config/quickstart.toml"))?.publish(false)?;
    say(format_args!(
        "Wrote {0}. Next:\n  crosslane run {0} --out results\n  crosslane report results",
        path.display()
    ));
    Ok(())
}
