//! Timelines in the Trace Event Format, which Perfetto opens. A point is a process, and a worker a thread.

use serde_json::json;

use super::{Record, Timelines};

pub(crate) fn render_trace(records: &[Record], timelines: &Timelines) -> String {
    let (mut events, mut threads) = (Vec::new(), records.len() + 1..);
    for (&index, spans) in timelines.range(..records.len()) {
        let (process, name) = (index + 1, json!({ "name": records[index].label() }));
        events.push(json!({ "ph": "M", "name": "process_name", "pid": process, "args": name }).to_string());
        for (spans, thread) in spans.chunk_by(|a, b| a.worker == b.worker).zip(&mut threads) {
            let name = json!({ "name": spans[0].worker });
            let name = json!({ "ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": name });
            let slices = spans.iter().map(|span| {
                json!({
                    "ph": "X",
                    "name": span.phase,
                    "pid": process,
                    "tid": thread,
                    "ts": span.start as f64 / 1e3,
                    "dur": span.end.saturating_sub(span.start) as f64 / 1e3,
                    "args": { "rows": span.rows },
                })
            });
            events.extend([name].into_iter().chain(slices).map(|event| event.to_string()));
        }
    }
    format!("{{\"traceEvents\":[\n{}\n]}}\n", events.join(",\n"))
}
