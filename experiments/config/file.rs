//! A file's experiments, and their points.

use std::path::{Path, PathBuf};

use crosslane_sql::Statement;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::Keys;
use super::node::{Layer, Node, Value};
use super::plot::Plot;
use super::sweep::{MOST_POINTS, Settings, Sweep};
use crate::failure::{Failure, Result, suggestion};

/// One experiment, with one value from each axis of its sweep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) experiment: String,
    /// What the sweep and the command line set.
    pub(crate) parameters: Map<String, Json>,
    /// What paths are relative to.
    pub(crate) folder: PathBuf,
    keys: Node,
}

impl Point {
    pub(crate) fn keys(&self) -> Keys<'_> {
        Keys::root(&self.keys)
    }

    /// The same with a program's keys in place of any of their names. Messages say that they were given at this `place`.
    pub(crate) fn with_keys(&self, keys: &Json, place: &str) -> Result<Self> {
        let (mut point, given) = (self.clone(), Node::from_json(keys, place)?);
        given.entries().iter().for_each(|(key, _)| _ = point.keys.remove(key));
        point.keys.merge(given);
        Ok(point)
    }

    /// The files that its sources and its query name, found without checking any key.
    pub(crate) fn file_names(&self) -> impl Iterator<Item = String> {
        let (keys, tables) = (self.keys(), self.keys.get("tables").map(Node::entries).unwrap_or_default());
        let text = |key| keys.get::<String>(key).ok().flatten();
        let stored = text("query_file").and_then(|name| std::fs::read_to_string(self.folder.join(name)).ok());
        let statements =
            text("query").into_iter().chain(stored).flat_map(|query| Statement::split(&query).unwrap_or_default());
        let sources =
            self.keys.entries().iter().chain(tables).filter_map(|(_, source)| Keys::root(source).get("file").ok()?);
        sources.chain(text("query_file")).chain(statements.flat_map(|statement| statement.paths()))
    }

    /// Such as `skew devices=gpu`.
    pub(crate) fn label(&self) -> String {
        crate::results::label(&self.experiment, &self.parameters)
    }
}

pub(crate) struct ExperimentFile {
    pub(crate) text: String,
    pub(crate) plots: Vec<Plot>,
    folder: PathBuf,
    defaults: Node,
    experiments: Vec<Experiment>,
    settings: Settings,
}

struct Experiment {
    name: String,
    /// Without the defaults, the sweep and the plots.
    keys: Node,
    sweep: Sweep,
}

impl ExperimentFile {
    pub(crate) fn read(path: &Path, settings: &[String]) -> Result<Self> {
        Self::parse(path, read_text(path)?, settings)
    }

    /// Those of an experiment file, or of a file that has nothing else.
    pub(crate) fn read_plots(path: &Path) -> Result<Vec<Plot>> {
        let text = read_text(path)?;
        let file = Node::parse_file(&path.display().to_string(), &text)?;
        let plots = match file.get("experiment") {
            Some(_) => Self::parse(path, text, &[])?.plots,
            None => Keys::root(&file).allow(&[&["plot"]], &[]).and_then(|()| Plot::all_in(&file))?,
        };
        if plots.is_empty() { Err(file.error("expected at least one [[plot]] table")) } else { Ok(plots) }
    }

    pub(crate) fn parse(path: &Path, text: String, settings: &[String]) -> Result<Self> {
        let file = Node::parse_file(&path.display().to_string(), &text)?;
        let root = Keys::root(&file);
        root.allow(&[&["defaults", "experiment", "folder", "plot"]], &[])?;
        let defaults =
            root.table("defaults")?.map_or_else(|| file.with(Value::Table(Vec::new())), |keys| keys.node.clone());
        let mut parsed = Self {
            text,
            plots: Vec::new(),
            folder: path.parent().unwrap_or(path).join(root.get::<String>("folder")?.unwrap_or_default()),
            defaults: defaults.in_layer(Layer::Defaults),
            experiments: Vec::new(),
            settings: settings.iter().map(|setting| Node::parse_setting(setting)).collect::<Result<_>>()?,
        };
        let is_table = |node: &Node| matches!(node.value, Value::Table(_));
        match file.get("experiment").map(|node| &node.value) {
            Some(Value::List(tables)) if !tables.is_empty() && tables.iter().all(is_table) => parsed.add(tables)?,
            _ => {
                return Err(file
                    .get("experiment")
                    .unwrap_or(&file)
                    .error("expected at least one [[experiment]] table"));
            }
        }
        parsed.defaults.remove("sweep");
        parsed.defaults.remove("plot");
        parsed.plots.extend(Plot::all_in(&file)?);
        let names = Vec::from_iter(parsed.experiments.iter().map(|experiment| experiment.name.as_str()));
        parsed.plots.iter().try_for_each(|plot| plot.check(&names, |name| parsed.keys_set_in(name)))?;
        Ok(parsed)
    }

    fn add(&mut self, tables: &[Node]) -> Result<()> {
        let (mut names, mut room) = (std::collections::HashSet::new(), MOST_POINTS);
        for (table, number) in tables.iter().zip(1..) {
            let merged = self.with_defaults(table);
            let keys = Keys::root(&merged);
            let name = keys.get("name")?.unwrap_or_else(|| format!("experiment-{number}"));
            if !names.insert(name.clone()) {
                return Err(keys.error("name", format!("there is already an experiment `{name}`")));
            }
            let no_axes = table.with(Value::Table(Vec::new()));
            let sweep = Sweep::parse(keys.table("sweep")?.map_or(&no_axes, |sweep| sweep.node), &self.settings, room)?;
            room -= sweep.len();
            let mut keys = table.clone();
            keys.remove("sweep");
            keys.remove("plot");
            for mut plot in Plot::all_in(&merged)? {
                plot.experiments.insert(0, name.clone());
                self.plots.push(plot);
            }
            keys.merge(no_axes.holding("name", table.with(Value::Text(name.clone()))));
            self.experiments.push(Experiment { name, keys, sweep });
        }
        Ok(())
    }

    fn with_defaults(&self, keys: &Node) -> Node {
        let mut merged = self.defaults.clone();
        merged.merge(keys.clone());
        merged
    }

    /// Each experiment's name, with the keys that its points have where the sweep sets no other.
    pub(crate) fn unswept_keys(&self) -> impl Iterator<Item = (String, Json)> {
        self.experiments
            .iter()
            .map(|experiment| (experiment.name.clone(), self.with_defaults(&experiment.keys).to_json()))
    }

    /// The dotted keys that any point of an experiment has.
    pub(crate) fn keys_set_in(&self, name: &str) -> Vec<String> {
        let own = self.experiments.iter().filter(|experiment| experiment.name == name);
        let keys = own.flat_map(|Experiment { keys, sweep, .. }| {
            let swept = sweep.keys().chain(&self.settings).map(|(key, node)| node.clone().holding(key, node.clone()));
            swept.chain([self.with_defaults(keys)])
        });
        keys.flat_map(|table| Vec::from_iter(table.leaves().into_iter().map(|leaf| leaf.0))).collect()
    }

    /// In order. Their keys are merged, but not yet checked.
    pub(crate) fn points(&self, only: Option<&str>) -> Result<Vec<Point>> {
        let mut points = Vec::new();
        for Experiment { name, keys, sweep } in
            self.experiments.iter().filter(|one| only.is_none_or(|only| one.name == only))
        {
            let (experiment, folder) = (name.clone(), self.folder.clone());
            let unswept = Point { experiment, parameters: Map::new(), folder, keys: self.with_defaults(keys) };
            for swept in sweep.points() {
                let (mut point, mut given) = (unswept.clone(), keys.with(Value::Table(Vec::new())));
                for (key, node) in swept.into_iter().chain(self.settings.iter().cloned()) {
                    given.merge(node.clone().holding(&key, node.clone()));
                    point.keys.set(&key, node);
                }
                point.parameters = given.entries().iter().map(|(key, node)| (key.clone(), node.to_json())).collect();
                points.push(point);
            }
        }
        if let Some(only) = only.filter(|_| points.is_empty()) {
            let hint = suggestion(only, self.experiments.iter().map(|experiment| experiment.name.as_str()));
            return Err(Failure::BadInput(format!("--only: there is no experiment `{only}`; {hint}")));
        }
        Ok(points)
    }

    /// A file that gives just these points, wherever it is. It lists each as a case.
    pub(crate) fn resolved(&self, points: &[&Point]) -> String {
        let mut chosen = points.chunk_by(|a, b| a.experiment == b.experiment).peekable();
        let experiments = self.experiments.iter().filter_map(|Experiment { name, keys, .. }| {
            let (points, mut table) = (chosen.next_if(|points| points[0].experiment == *name)?, keys.to_json());
            table["sweep"] = json!({ "cases": Json::from_iter(points.iter().map(|point| point.parameters.clone())) });
            Some(table)
        });
        let folder = Path::new(".").join(&self.folder);
        let folder = folder.canonicalize().unwrap_or(folder);
        let (defaults, experiments) = (self.defaults.to_json(), Json::from_iter(experiments));
        let file = json!({ "folder": folder.to_string_lossy(), "defaults": defaults, "experiment": experiments });
        toml::to_string(&file).expect("it came from TOML")
    }
}

fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| Failure::BadInput(format!("{}: {error}", path.display())))
}
