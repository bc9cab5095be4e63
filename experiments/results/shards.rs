//! A folder that holds the result folders of one sweep's shards.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{RESULTS, stored};
use crate::failure::{Failure, Result};
use crate::plan::parse_shard;
use crate::text::say;

pub(super) struct Shard {
    pub(super) folder: PathBuf,
    pub(super) provenance: Value,
}

/// In the order of their numbers. A folder that has results itself is its own one shard.
pub(super) fn within(folder: &Path) -> Result<Vec<Shard>> {
    let open = |folder: PathBuf| Ok(Shard { provenance: stored::provenance(&folder)?, folder });
    // A shard that had no point to run, or has yet to finish its first, has only an empty file.
    let has_results = |folder: &PathBuf| folder.join(RESULTS).metadata().is_ok_and(|file| file.len() > 0);
    let inner =
        Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).filter(has_results));
    if inner.is_empty() || folder.join(RESULTS).exists() {
        return Ok(vec![open(folder.to_owned())?]);
    }
    let mut shards = inner.into_iter().map(open).collect::<Result<Vec<_>>>()?;
    shards.sort_by_key(|shard| (shard.number(), shard.folder.clone()));
    let refuse = |cause: String| {
        Failure::BadInput(format!("{} does not hold the shards of one sweep: {cause}", folder.display()))
    };
    let Some((_, count)) = shards[0].number() else {
        return Err(refuse(format!("{} was not run with --shard", shards[0].folder.display())));
    };
    for [one, other] in shards.array_windows() {
        let names = format!("{} and {}", one.folder.display(), other.folder.display());
        if one.sweep() != other.sweep() {
            return Err(refuse(format!("{names} differ in their configs, settings or numbers of shards")));
        } else if one.number() == other.number() {
            return Err(refuse(format!("{names} are the same shard")));
        }
    }
    if shards.len() < count {
        say(format_args!("warning: only {} of the {count} shards in {} have results", shards.len(), folder.display()));
    }
    Ok(shards)
}

impl Shard {
    /// What followed an option of its command line.
    fn argument(&self, option: &str) -> Option<&str> {
        let arguments = self.provenance["arguments"].as_array()?.iter().filter_map(Value::as_str);
        arguments.flat_map(|argument| argument.splitn(2, '=')).skip_while(|&word| word != option).nth(1)
    }

    fn number(&self) -> Option<(usize, usize)> {
        parse_shard(self.argument("--shard")?).ok()
    }

    fn sweep(&self) -> impl PartialEq {
        (
            &self.provenance["config"],
            &self.provenance["set"],
            self.argument("--only"),
            self.number().map(|number| number.1),
        )
    }
}

/// That of the first, but with the hosts, CPUs, GPUs and revisions of all.
pub(super) fn provenance(shards: &[Shard]) -> Value {
    let mut all = shards[0].provenance.clone();
    for field in ["host", "cpu", "revision"].into_iter().filter(|_| shards.len() > 1) {
        let distinct =
            std::collections::BTreeSet::from_iter(shards.iter().filter_map(|it| it.provenance[field].as_str()));
        all[field] = Vec::from_iter(distinct).join(", ").into();
    }
    for gpu in shards[1..].iter().filter_map(|shard| shard.provenance["gpus"].as_array()).flatten() {
        if let Some(known) = all["gpus"].as_array_mut().filter(|known| known.iter().all(|it| it["name"] != gpu["name"]))
        {
            known.push(gpu.clone());
        }
    }
    all
}
