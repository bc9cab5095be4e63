//! `crosslane check`.

use bytesize::ByteSize;
use serde_json::json;

use crate::failure::Result;
use crate::plan::{Choice, Plan, Step};
use crate::run::Targets;
use crate::text::{self, print, say};
use crate::workloads::Operators;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    choice: Choice,
    /// Print a line of JSON for each point, in place of the table
    #[arg(long)]
    json: bool,
}

pub(crate) fn check(options: &Options, operators: &Operators) -> Result<()> {
    let plan = Plan::new(&options.choice, operators)?;
    Targets::of(&plan)?;
    if options.json {
        return plan.steps.iter().try_for_each(|Step { point, footprint, .. }| {
            let bytes =
                footprint.iter().flatten().next().map(|needed| json!({ "host": needed.host, "gpu": needed.gpu }));
            print(json!({ "experiment": point.experiment, "parameters": point.parameters, "memory_bytes": bytes }))
        });
    }
    let row = |Step { point, footprint, .. }: &Step| {
        let needs = match footprint {
            Ok(Some(needed)) => [needed.host, needed.gpu].map(|bytes| ByteSize(bytes).to_string()),
            Ok(None) => ["known once its input is written".to_owned(), String::new()],
            Err(reason) => [reason.clone(), String::new()],
        };
        [[text::printable(&point.experiment), text::pairs(&point.parameters)], needs].concat()
    };
    print(text::table(&["experiment", "parameters", "host memory", "GPU memory"], 2..4, plan.steps.iter().map(row)))?;
    say(format_args!("{} valid {}", plan.steps.len(), if plan.steps.len() == 1 { "point" } else { "points" }));
    Ok(())
}
