//! Lets a CPU worker sleep until a version is published.
//!
//! One that merely yielded would give a busy core away for a whole time slice, at each link of a chain of transactions.
//! One that is woken gets its core back at once.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread::Thread;
use std::time::Duration;

#[derive(Default)]
pub(super) struct Sleepers {
    /// A publisher reads only this, for as long as nobody sleeps.
    count: AtomicUsize,
    /// Each with the address of the tag that it waits for.
    threads: Mutex<Vec<(usize, Thread)>>,
}

impl Sleepers {
    /// Returns once the tag has been published, and perhaps before.
    pub(super) fn sleep(&self, tag: &AtomicU64, is_published: impl Fn() -> bool) {
        // A fence in every publication would cost more than the rare wake-up that is missed without one. This bounds the
        // loss, and the time until a failure is seen.
        const LONGEST: Duration = Duration::from_millis(2);
        let own = std::thread::current();
        self.change(|threads| threads.push((tag.as_ptr().addr(), own.clone())));
        if !is_published() {
            std::thread::park_timeout(LONGEST);
        }
        self.change(|threads| threads.retain(|(_, thread)| thread.id() != own.id()));
    }

    #[inline]
    pub(super) fn wake(&self, tag: &AtomicU64) {
        if self.count.load(Relaxed) > 0 {
            let woken = self.change(|threads| Vec::from_iter(threads.extract_if(.., |it| it.0 == tag.as_ptr().addr())));
            woken.iter().for_each(|(_, thread)| thread.unpark());
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Vec<(usize, Thread)>) -> T) -> T {
        let mut threads = self.threads.lock().expect("no holder panics");
        let outcome = change(&mut threads);
        self.count.store(threads.len(), Relaxed);
        outcome
    }
}
