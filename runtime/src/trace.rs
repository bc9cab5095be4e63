//! Shows `tracing` spans in Nsight, as NVTX ranges.
//!
//! The runtime opens a span for each phase (level `INFO`) and each morsel (`DEBUG`).
//!
//! ```
//! use tracing_subscriber::prelude::*;
//!
//! tracing_subscriber::registry().with(crosslane_runtime::trace::Nvtx::new()).init();
//! let _range = tracing::info_span!("load").entered();
//! ```

use std::ffi::{CStr, CString, c_char, c_void};

use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

// NVTX's own entry points, in the library that the `nvtx` crate builds. That crate's wrappers
// cut range ids to 32 bits, and have no call to name a stream.
unsafe extern "C" {
    fn nvtxRangeStartA_impl_init_v3(name: *const c_char) -> u64;
    safe fn nvtxRangeEnd_impl_init_v3(range: u64);
    fn nvtxNameCuStreamA_impl_init_v3(stream: *mut c_void, name: *const c_char);
}

/// A `tracing` layer that holds an NVTX range open from each span's creation to its close.
///
/// A range is named by the span's `name` field, or else by the span's own name. These are
/// start-end ranges and not a stack, so spans may close in any order and on any thread.
#[derive(Clone, Copy, Debug)]
pub struct Nvtx {
    start: fn(&CStr) -> u64,
    end: fn(u64),
}

struct OpenRange(u64);

impl Nvtx {
    /// The layer. With no profiler attached, its ranges go nowhere.
    pub fn new() -> Self {
        Self {
            // SAFETY: the name is a C string, which NVTX copies.
            start: |name| unsafe { nvtxRangeStartA_impl_init_v3(name.as_ptr()) },
            end: |range| nvtxRangeEnd_impl_init_v3(range),
        }
    }
}

impl Default for Nvtx {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Nvtx {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut name = Name(attributes.metadata().name().to_owned());
        attributes.record(&mut name);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(OpenRange((self.start)(&c_string(&name.0))));
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if let Some(OpenRange(range)) = context.span(&id).and_then(|span| span.extensions_mut().remove()) {
            (self.end)(range);
        }
    }
}

struct Name(String);

impl tracing::field::Visit for Name {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        if field.name() == "name" {
            self.0 = format!("{value:?}");
        }
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

pub(crate) fn name_stream(stream: *mut c_void, name: &str) {
    // SAFETY: the name is a C string, which NVTX copies.
    unsafe { nvtxNameCuStreamA_impl_init_v3(stream, c_string(name).as_ptr()) }
}

/// Gives Nsight the name of the calling thread.
pub(crate) fn name_thread() {
    nvtx::name_thread!("{}", std::thread::current().name().unwrap_or("crosslane"));
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use tracing_subscriber::prelude::*;

    use super::*;

    #[test]
    fn ranges_keep_their_names_when_spans_close_out_of_order_and_on_other_threads() {
        static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());
        let recorder = Nvtx {
            start: |name| {
                let mut log = LOG.lock().unwrap();
                log.push(name.to_str().unwrap().to_owned());
                log.len() as u64 - 1
            },
            end: |range| {
                let mut log = LOG.lock().unwrap();
                let entry = format!("end {}", log[range as usize]);
                log.push(entry);
            },
        };
        tracing::subscriber::with_default(tracing_subscriber::registry().with(recorder), || {
            let (a, b) = (tracing::info_span!("a"), tracing::info_span!("phase", name = "b"));
            let c = tracing::info_span!("phase", name = %"c\0d");
            drop(a);
            std::thread::spawn(|| drop(c)).join().unwrap();
            drop(b);
        });
        assert_eq!(*LOG.lock().unwrap(), ["a", "b", "c d", "end a", "end c d", "end b"]);
    }
}
