//! The threads on which DataFusion plans and runs statements.

use std::sync::LazyLock;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use crosslane_runtime::schedule::Cancel;
use crosslane_runtime::{Error, Result};

/// Waits for a future on threads whose stacks hold the deepest statement that the limits allow. If the switch is
/// thrown, the future is dropped at its next pause, and nothing waits for that.
pub(crate) fn wait<T: Send + 'static>(
    cancel: &Cancel,
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
    static THREADS: LazyLock<std::io::Result<tokio::runtime::Runtime>> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_name("sql").thread_stack_size(128 << 20).build()
    });
    let threads = THREADS.as_ref().map_err(|error| Error::Evaluation(format!("cannot start threads: {error}")))?;
    let (running, ended) = channel::<()>();
    let task = threads.spawn(async move {
        let _until_the_end = running;
        future.await
    });
    while ended.recv_timeout(BETWEEN_LOOKS) == Err(RecvTimeoutError::Timeout) {
        if cancel.is_cancelled() {
            task.abort();
            return Err(Error::Cancelled);
        }
    }
    futures::executor::block_on(task).map_err(|error| Error::Panicked(error.to_string()))?
}
