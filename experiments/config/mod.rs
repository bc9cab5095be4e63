//! Experiment files: from TOML to the list of points to run.

mod execution;
mod keys;
mod node;
mod placement;
mod quantity;
mod sweep;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::execution::{Common, KEYS as COMMON_KEYS};
pub(crate) use self::keys::Keys;
use self::node::{Layer, Node, Value};
pub(crate) use self::placement::{KEYS as PLACEMENT_KEYS, PlacementKeys};
pub(crate) use self::quantity::{Bytes, Count};
use self::sweep::{MOST_POINTS, Settings, Sweep};
use crate::failure::{Failure, Result, suggestion};

/// One experiment, with one value from each axis of its sweep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) experiment: String,
    /// What the sweep and the command line set.
    pub(crate) parameters: serde_json::Map<String, serde_json::Value>,
    /// What paths are relative to.
    pub(crate) folder: PathBuf,
    keys: Node,
}

impl Point {
    pub(crate) fn keys(&self) -> Keys<'_> {
        Keys::root(&self.keys)
    }
}

pub(crate) fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| Failure::BadInput(format!("{}: {error}", path.display())))
}

/// The points of a file, in order. Their keys are merged, but not yet checked.
pub(crate) fn points(path: &Path, text: &str, settings: &[String], only: Option<&str>) -> Result<Vec<Point>> {
    let file = Node::parse_file(&path.display().to_string(), text)?;
    let settings = settings.iter().map(|setting| Node::parse_setting(setting)).collect::<Result<Settings>>()?;
    let mut experiments = experiments(&file, &settings)?;
    if let Some(only) = only {
        let hint = suggestion(only, experiments.iter().map(|experiment| experiment.name.as_str()));
        experiments.retain(|experiment| experiment.name == only);
        if experiments.is_empty() {
            return Err(Failure::BadInput(format!("--only: there is no experiment `{only}`; {hint}")));
        }
    }
    if experiments.iter().fold(0usize, |total, experiment| total.saturating_add(experiment.sweep.len())) > MOST_POINTS {
        return Err(Failure::BadInput(format!("{}: there are more than {MOST_POINTS} points", path.display())));
    }

    let mut points = Vec::new();
    for Experiment { name, keys, sweep } in &experiments {
        for swept in sweep.points() {
            let folder = path.parent().unwrap_or(path).to_owned();
            let mut point =
                Point { experiment: name.clone(), parameters: Default::default(), folder, keys: keys.clone() };
            for (key, node) in swept.into_iter().chain(settings.iter().cloned()) {
                point.parameters.insert(key.clone(), node.to_json());
                point.keys.set(&key, node);
            }
            points.push(point);
        }
    }
    Ok(points)
}

struct Experiment {
    name: String,
    keys: Node,
    sweep: Sweep,
}

fn experiments(file: &Node, settings: &Settings) -> Result<Vec<Experiment>> {
    let root = Keys::root(file);
    root.allow(&[&["defaults", "experiment"]], &[])?;
    let defaults =
        root.table("defaults")?.map_or_else(|| file.with(Value::Table(Vec::new())), |keys| keys.node.clone());
    let tables = match file.get("experiment").map(|node| &node.value) {
        Some(Value::List(tables))
            if !tables.is_empty() && tables.iter().all(|table| matches!(table.value, Value::Table(_))) =>
        {
            tables
        }
        _ => return Err(file.get("experiment").unwrap_or(file).error("expected at least one [[experiment]] table")),
    };
    let mut experiments = Vec::<Experiment>::new();
    for (table, number) in tables.iter().zip(1..) {
        let mut merged = defaults.clone().in_layer(Layer::Defaults);
        merged.merge(table.clone());
        let keys = Keys::root(&merged);
        let name = keys.get("name")?.unwrap_or_else(|| format!("experiment-{number}"));
        if experiments.iter().any(|earlier| earlier.name == name) {
            return Err(keys.error("name", format!("there is already an experiment `{name}`")));
        }
        let sweep =
            keys.table("sweep")?.map(|sweep| Sweep::parse(sweep.node, settings)).transpose()?.unwrap_or_default();
        merged.remove("sweep");
        experiments.push(Experiment { name, keys: merged, sweep });
    }
    Ok(experiments)
}
