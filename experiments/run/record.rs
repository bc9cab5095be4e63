//! One line of `results.jsonl`.

use serde::Serialize;

use super::child::Reply;
use crate::config::Point;
use crate::failure::{Failure, Result};
use crate::measure::Measurement;

/// The version of the format of a result folder and its lines.
pub(super) const SCHEMA: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Ok,
    Skipped,
    Failed,
}

impl std::fmt::Display for Status {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Record {
    schema: u32,
    pub(super) experiment: String,
    pub(super) parameters: serde_json::Map<String, serde_json::Value>,
    pub(super) status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<String>,
    pub(super) verified: Option<bool>,
    #[serde(flatten)]
    pub(super) measurement: Option<Measurement>,
}

impl Record {
    /// Bad input is no result: it ends the run.
    pub(super) fn new(point: &Point, reply: Reply) -> Result<Self> {
        let (status, reason, verified, measurement) = match reply {
            Ok((measurement, Some(Err(wrong)))) => (Status::Failed, Some(wrong), Some(false), Some(measurement)),
            Ok((measurement, verdict)) => (Status::Ok, None, verdict.map(|_| true), Some(measurement)),
            Err(Failure::Skipped(reason)) => (Status::Skipped, Some(reason), None, None),
            Err(Failure::Failed(reason)) => (Status::Failed, Some(reason), None, None),
            Err(Failure::BadInput(message)) => {
                return Err(Failure::BadInput(format!("experiment `{}`: {message}", point.experiment)));
            }
        };
        let Point { experiment, parameters, .. } = point.clone();
        Ok(Self { schema: SCHEMA, experiment, parameters, status, reason, verified, measurement })
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a record has only text keys")
    }
}
