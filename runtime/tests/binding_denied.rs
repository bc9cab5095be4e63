//! `mbind` denied, as in a default container. The warning comes once in a process, so this test has
//! one of its own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crosslane_runtime::memory::{Numa, Placement};
use crosslane_runtime::{Error, Runtime};
use tracing_subscriber::prelude::*;

static WARNINGS: AtomicUsize = AtomicUsize::new(0);

struct CountWarnings;

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for CountWarnings {
    fn on_event(&self, event: &tracing::Event<'_>, _: tracing_subscriber::layer::Context<'_, S>) {
        WARNINGS.fetch_add(usize::from(*event.metadata().level() == tracing::Level::WARN), Relaxed);
    }
}

/// Gives the calling thread a seccomp filter that fails this one call.
fn deny_mbind() {
    let step = |code: u32, jump_if_false, k| libc::sock_filter { code: code as u16, jt: 0, jf: jump_if_false, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_mbind as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program outlives the call, which copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

#[test]
fn a_preference_warns_once_and_a_requirement_is_an_error() {
    tracing_subscriber::registry().with(CountWarnings).init();
    deny_mbind();
    let runtime = Runtime::new().unwrap();
    let on_node = Placement::pageable().numa(Numa::Node(runtime.topology().nodes()[0].id));
    for placement in [on_node.clone(), Placement::pageable().numa(Numa::Interleave)] {
        let buffer = runtime.buffer_from(&[1u32, 2], &placement).unwrap();
        assert!(buffer.as_slice().unwrap() == [1, 2] && !buffer.residence().bound);
    }
    assert_eq!(WARNINGS.load(Relaxed), 1);
    let refused = runtime.buffer::<u32>(1, &on_node.required()).unwrap_err();
    assert!(matches!(refused, Error::Unavailable { .. }) && refused.to_string().contains("mbind"));
}
