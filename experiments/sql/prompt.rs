//! The prompt of `crosslane sql` on a terminal.

use std::path::PathBuf;

use crosslane_sql::Statement;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::failure::{Failure, Result};
use crate::text::{printable_lines, say};

/// Gives `run` the text up to each line that ends a statement, until the input ends. An error ends only its own text.
pub(super) fn repeat(mut run: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let broken = |error| Failure::Failed(format!("cannot use the terminal: {error}"));
    let (mut editor, history, mut text) = (DefaultEditor::new().map_err(broken)?, history_file(), String::new());
    // The prompt works without its history too.
    history.iter().for_each(|path| _ = editor.load_history(path));
    say("End each statement with a semicolon. Ctrl-D leaves.");
    loop {
        match editor.readline(if text.is_empty() { "crosslane> " } else { "       ..> " }) {
            Ok(line) if text.is_empty() && line.trim().is_empty() => continue,
            Ok(line) => text += &(line + "\n"),
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(broken(error)),
        }
        if Statement::is_complete(&text) {
            editor.add_history_entry(text.trim_end()).map_err(broken)?;
            history.iter().for_each(|path| _ = editor.append_history(path));
            if let Err(failure) = run(&std::mem::take(&mut text)) {
                say(format_args!("error: {}", printable_lines(&failure.to_string())));
            }
        }
    }
}

fn history_file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("crosslane");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("sql_history"))
}
