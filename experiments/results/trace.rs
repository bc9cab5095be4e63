//! Timelines in the Trace Event Format, which Perfetto opens. A point is a process, and a worker a thread.

use std::path::Path;

use serde_json::json;

use super::{Record, Timelines};
use crate::failure::Result;
use crate::whole_file;

pub(crate) fn write_trace(path: &Path, records: &[Record], timelines: &Timelines) -> Result<()> {
    let (mut events, mut threads) = (Vec::new(), records.len() + 1..);
    for (&index, spans) in timelines.range(..records.len()) {
        let process = index + 1;
        events.push(
            json!({ "ph": "M", "name": "process_name", "pid": process, "args": { "name": records[index].label() } })
                .to_string(),
        );
        for (spans, thread) in spans.chunk_by(|a, b| a.worker == b.worker).zip(&mut threads) {
            let name = json!({ "ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": { "name": spans[0].worker } });
            let slices = spans.iter().map(|span| {
                let [start, duration] = [span.start, span.end.saturating_sub(span.start)].map(|nanoseconds| nanoseconds as f64 / 1e3);
                json!({ "ph": "X", "name": span.phase, "pid": process, "tid": thread, "ts": start, "dur": duration, "args": { "rows": span.rows } })
            });
            events.extend([name].into_iter().chain(slices).map(|event| event.to_string()));
        }
    }
    whole_file::write(path, format!("{{\"traceEvents\":[\n{}\n]}}\n", events.join(",\n")))
}
