//! `crosslane compare`.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::config::parse_share;
use crate::failure::{Failure, Result};
use crate::measure::{Measurement, Seconds};
use crate::results::{Record, Status, Stored};
use crate::text::{self, print};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The folder of the earlier results
    before: PathBuf,
    /// The folder of the later ones
    after: PathBuf,
    /// A smaller change is noise, however well the samples agree
    #[arg(long, value_name = "SHARE", default_value = "3%", value_parser = parse_share)]
    threshold: f64,
    /// Exit with status 1 if a point is slower, has another result, or fails and did not before
    #[arg(long)]
    fail_on_regression: bool,
    /// Print a line of JSON for each point, in place of the table
    #[arg(long)]
    json: bool,
}

/// One point, in one folder or in both.
struct Pair<'a> {
    records: [Option<&'a Record>; 2],
    threshold: f64,
}

pub(crate) fn compare(options: &Options) -> Result<()> {
    let (before, after) = (Stored::read(&options.before)?, Stored::read(&options.after)?);
    let pairs =
        Vec::from_iter(pair_up([&before, &after]).map(|records| Pair { records, threshold: options.threshold }));
    if !pairs.iter().any(|pair| pair.records.iter().all(Option::is_some)) {
        let [before, after] = [&options.before, &options.after].map(|folder| folder.display());
        return Err(Failure::BadInput(format!("{before} and {after} have no point in common")));
    }
    if options.json {
        pairs.iter().try_for_each(|pair| print(pair.to_json()))?;
    } else {
        let header = ["experiment", "parameters", "before", "after", "time", "noise", "verdict"];
        print(text::table(&header, 2..6, pairs.iter().map(Pair::row)))?;
    }
    match pairs.iter().filter(|pair| pair.is_regression()).count() {
        worse @ 1.. if options.fail_on_regression => {
            Err(Failure::Failed(format!("{worse} of {} points regressed", pairs.len())))
        }
        _ => Ok(()),
    }
}

/// By experiment and by swept keys. What only `--set` gave may well be the difference that is being studied.
fn pair_up(folders: [&Stored; 2]) -> impl Iterator<Item = [Option<&Record>; 2]> {
    let axes: std::collections::HashSet<_> = (folders.iter())
        .flat_map(|folder| {
            let keys =
                folder.records.iter().flat_map(|record| record.parameters.keys().map(|key| (&record.experiment, key)));
            keys.filter(|(_, key)| !folder.was_set(key))
        })
        .collect();
    let identity = |record: &Record| {
        let swept = record.parameters.iter().filter(|(key, _)| axes.contains(&(&record.experiment, key)));
        format!(
            "{:?} {:?}",
            record.experiment,
            BTreeMap::from_iter(swept.map(|(key, value)| (key, text::value(value))))
        )
    };
    let mut places = HashMap::<String, VecDeque<usize>>::new();
    let mut pairs = Vec::from_iter(folders[0].records.iter().map(|record| [Some(record), None]));
    folders[0]
        .records
        .iter()
        .enumerate()
        .for_each(|(index, record)| places.entry(identity(record)).or_default().push_back(index));
    for record in &folders[1].records {
        match places.get_mut(&identity(record)).and_then(VecDeque::pop_front) {
            Some(index) => pairs[index][1] = Some(record),
            None => pairs.push([None, Some(record)]),
        }
    }
    pairs.into_iter()
}

impl Pair<'_> {
    fn measured(&self) -> [Option<&Measurement>; 2] {
        self.records.map(|record| record?.trusted())
    }

    /// The change in time, and the most of it that could be noise, both as shares.
    fn change(&self) -> Option<(f64, f64)> {
        let [before, after] = self.measured().map(|measured| Some(&measured?.seconds));
        let [of_before, of_after] =
            [before?, after?].map(|seconds| Seconds::of(seconds.samples.clone()).noise.unwrap_or(0.0));
        Some((after?.median / before?.median - 1.0, of_before.hypot(of_after).max(self.threshold)))
    }

    fn verdict(&self) -> String {
        match (self.change(), self.records.map(|record| record.map(|record| record.status))) {
            (Some((change, noise)), _) if change > noise => "slower".to_owned(),
            (Some((change, noise)), _) if 1.0 + change < 1.0 / (1.0 + noise) => "faster".to_owned(),
            (Some(_), _) => "within noise".to_owned(),
            (_, [Some(before), Some(after)]) => format!("{before}, then {after}"),
            (_, [before, _]) => format!("only {}", if before.is_some() { "before" } else { "after" }),
        }
    }

    /// A field is an answer unless it is a rate or a time, which differ from run to run.
    fn has_another_result(&self) -> bool {
        let [Some(before), Some(after)] = self.measured() else { return false };
        let mut answers =
            before.result.iter().filter(|(name, _)| !name.ends_with("second") && !name.ends_with("seconds"));
        answers.any(|(name, answer)| after.result.get(name).is_some_and(|other| !is_same_answer(answer, other)))
    }

    fn is_regression(&self) -> bool {
        let statuses = self.records.map(|record| record.map(|record| record.status));
        statuses == [Some(Status::Ok), Some(Status::Failed)]
            || self.has_another_result()
            || self.change().is_some_and(|(change, noise)| change > noise)
    }

    fn named(&self) -> &Record {
        self.records[1].or(self.records[0]).expect("a point is in one folder at least")
    }

    fn row(&self) -> Vec<String> {
        let Record { experiment, parameters, .. } = self.named();
        let times = self
            .measured()
            .map(|measured| measured.map(|measured| text::time(measured.seconds.median)).unwrap_or_default());
        let change = self
            .change()
            .map(|(change, noise)| [format!("{:+.1}%", 100.0 * change), format!("±{}", text::percent(noise))]);
        let note = if self.has_another_result() { ", with another result" } else { "" };
        [
            &[text::printable(experiment), text::pairs(parameters)][..],
            &times,
            &change.unwrap_or_default(),
            &[self.verdict() + note],
        ]
        .concat()
    }

    fn to_json(&self) -> Value {
        let (Record { experiment, parameters, .. }, (change, noise)) = (self.named(), self.change().unzip());
        let [before, after] = self.measured().map(|measured| Some(measured?.seconds.median));
        json!({
            "experiment": experiment, "parameters": parameters, "before": before, "after": after,
            "change": change, "noise": noise, "verdict": self.verdict(), "result_changed": self.has_another_result(),
        })
    }
}

/// The last digits of a sum of floats depend on the order of its terms.
fn is_same_answer(before: &Value, after: &Value) -> bool {
    const ROUNDING: f64 = 1e-9;
    match (before.as_f64(), after.as_f64()) {
        (Some(a), Some(b)) if before.is_f64() => (a - b).abs() <= ROUNDING * a.abs(),
        _ => before == after,
    }
}
