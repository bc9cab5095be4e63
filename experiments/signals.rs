//! Ctrl-C and SIGTERM. They end the command at once, except in a sweep, which first closes its files.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};

use libc::{SIG_IGN, SIGALRM, SIGINT, SIGTERM, SIGXFSZ, c_int};

static RECEIVED: AtomicI32 = AtomicI32::new(0);
static IS_DEFERRED: AtomicBool = AtomicBool::new(false);

/// For a sweep that is stuck, as on a full pipe.
const GRACE_SECONDS: u32 = 10;

extern "C" fn handle(signal: c_int) {
    let first = RECEIVED.compare_exchange(0, signal, SeqCst, SeqCst).map_or_else(|earlier| earlier, |_| signal);
    // SAFETY: both may be called in a signal handler.
    unsafe {
        if signal == SIGALRM || !IS_DEFERRED.load(SeqCst) {
            libc::_exit(128 + first);
        }
        libc::alarm(GRACE_SECONDS);
    }
}

/// A terminal signals the worker too, which leaves it to its parent to act.
pub(crate) fn install(is_worker: bool) {
    let handler = if is_worker { SIG_IGN } else { handle as *const () as libc::sighandler_t };
    // With SIGXFSZ ignored, passing a limit on the size of files is an error as a full disk is.
    for (signal, handler) in [(SIGINT, handler), (SIGTERM, handler), (SIGALRM, handler), (SIGXFSZ, SIG_IGN)] {
        // SAFETY: the handler has the right signature, and is safe to run at any moment.
        unsafe { libc::signal(signal, handler) };
    }
}

/// From now on, Ctrl-C and SIGTERM leave the caller ten seconds to end by itself.
pub fn defer() {
    IS_DEFERRED.store(true, SeqCst);
}

/// Once a signal has come.
pub(crate) fn exit_status() -> Option<u8> {
    Some(RECEIVED.load(SeqCst)).filter(|&signal| signal != 0).map(|signal| 128 + signal as u8)
}
