//! Lets Ctrl-C stop a call. Python's own handler only notes the signal, for when the call has returned.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

use crosslane_runtime::schedule::Cancel;
use libc::{SIG_IGN, SIGINT, c_int};

/// The switch of the main thread's calls. A handler may still be running on another thread when a call ends, so no switch
/// is ever freed. Each serves until it is thrown.
static SWITCH: AtomicPtr<Cancel> = AtomicPtr::new(std::ptr::null_mut());

fn switch() -> Option<&'static Cancel> {
    // SAFETY: the pointer is null, or to a leaked box.
    unsafe { SWITCH.load(SeqCst).as_ref() }
}

extern "C" fn throw_switch(_: c_int) {
    switch().inspect(|switch| switch.cancel());
}

/// Runs some work with a switch that SIGINT throws, and then passes that signal on to the program's own handler.
///
/// As in Python itself, only the main thread is interrupted. The work must not panic.
pub(crate) fn watching<T>(work: impl FnOnce(&Cancel) -> T) -> T {
    // SAFETY: the calls have no preconditions.
    if unsafe { libc::gettid() != libc::getpid() } {
        return work(&Cancel::default());
    }
    let cancel = switch().filter(|switch| !switch.is_cancelled()).unwrap_or_else(|| {
        let unthrown: &Cancel = Box::leak(Box::default());
        SWITCH.store(std::ptr::from_ref(unthrown).cast_mut(), SeqCst);
        unthrown
    });
    // SAFETY: zeros are a valid action, and the handler only reads a pointer and stores a flag.
    let theirs = unsafe {
        let [mut ours, mut theirs]: [libc::sigaction; 2] = std::mem::zeroed();
        (ours.sa_sigaction, ours.sa_flags) = (throw_switch as *const () as libc::sighandler_t, libc::SA_RESTART);
        libc::sigaction(SIGINT, &ours, &mut theirs);
        theirs
    };
    // SAFETY: this is the action that was in place.
    let restore = || unsafe { libc::sigaction(SIGINT, &theirs, std::ptr::null_mut()) };
    if theirs.sa_sigaction == SIG_IGN {
        restore();
        return work(&Cancel::default());
    }
    let outcome = work(cancel);
    restore();
    if cancel.is_cancelled() {
        // SAFETY: the call has no preconditions.
        unsafe { libc::raise(SIGINT) };
    }
    outcome
}
