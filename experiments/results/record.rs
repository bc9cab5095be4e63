//! One line of `results.jsonl`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::SCHEMA;
use crate::config::Point;
use crate::failure::{Failure, Result};
use crate::measure::{Measurement, Verdict};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Ok,
    Skipped,
    Failed,
}

impl std::fmt::Display for Status {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(super) schema: u32,
    pub(crate) experiment: String,
    pub(crate) parameters: Map<String, Value>,
    pub(crate) status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
    pub(crate) verified: Option<bool>,
    #[serde(flatten)]
    pub(crate) measurement: Option<Measurement>,
}

/// Such as `skew devices=gpu`.
pub(crate) fn label(experiment: &str, parameters: &Map<String, Value>) -> String {
    format!("{} {}", text::printable(experiment), text::pairs(parameters)).trim_end().to_owned()
}

impl Record {
    /// A failure that ends the run is no result.
    pub(crate) fn new(point: &Point, outcome: Result<(Measurement, Option<Verdict>)>) -> Result<Self> {
        let (status, reason, verified, measurement) = match outcome {
            Ok((measurement, Some(Err(wrong)))) => {
                (Status::Failed, Some(wrong), Some(false), Some(Measurement { output: None, ..measurement }))
            }
            Ok((measurement, verdict)) => (Status::Ok, None, verdict.map(|_| true), Some(measurement)),
            Err(Failure::Skipped(reason) | Failure::OutOfMemory(reason)) => (Status::Skipped, Some(reason), None, None),
            Err(Failure::Failed(reason)) => (Status::Failed, Some(reason), None, None),
            Err(Failure::BadInput(message)) => {
                return Err(Failure::BadInput(format!("experiment `{}`: {message}", point.experiment)));
            }
            Err(unwritable) => return Err(unwritable),
        };
        let (experiment, parameters) = (point.experiment.clone(), point.parameters.clone());
        Ok(Self { schema: SCHEMA, experiment, parameters, status, reason, verified, measurement })
    }

    /// As it was read from a line, which gives a measurement even where there was none.
    pub(super) fn tidied(self) -> Self {
        Self { measurement: self.measurement.filter(|measured| measured.seconds.median > 0.0), ..self }
    }

    /// Unless the answer was wrong, so that its time says nothing.
    pub(crate) fn trusted(&self) -> Option<&Measurement> {
        self.measurement.as_ref().filter(|_| self.status == Status::Ok)
    }

    /// Its status in a word that also says whether it was verified.
    pub(crate) fn outcome(&self) -> &'static str {
        match (self.status, self.verified) {
            (Status::Ok, Some(true)) => "verified",
            (Status::Ok, _) => "ok",
            (Status::Skipped, _) => "skipped",
            (Status::Failed, _) => "failed",
        }
    }

    pub(crate) fn label(&self) -> String {
        label(&self.experiment, &self.parameters)
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a record has only text keys")
    }
}
