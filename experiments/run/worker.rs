//! The child process's end: it runs the points that its parent sends.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use crosslane_runtime::Runtime;
use serde::{Deserialize, Serialize};

use crate::config::Point;
use crate::failure::{Failure, Result};
use crate::machine;
use crate::measure::{Bench, Kept, Purpose, Ran};
use crate::workloads::Operators;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Run { point: Point, wants_timeline: bool },
    Describe,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reply {
    pub(super) ran: Result<Ran>,
    pub(super) is_healthy: bool,
}

pub(super) fn send(mut socket: &UnixStream, message: &impl Serialize) -> std::io::Result<()> {
    socket.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes())
}

pub(crate) fn serve(is_profile: bool, operators: &Operators) -> Result<()> {
    // SAFETY: the call only sets the signal that this process gets when its parent dies.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    // A parent that died before that call sends no signal, and may have left a request behind.
    let mut socket = libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLRDHUP, revents: 0 };
    // SAFETY: the call writes only to that one struct.
    if unsafe { libc::poll(&mut socket, 1, 0) } > 0 {
        return Ok(());
    }
    let (runtime, mut kept) = (Runtime::new()?, Kept::default());
    let mut answer_all = || {
        let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        BufReader::new(&socket).lines().try_for_each(|line| match serde_json::from_str(&line?)? {
            Request::Describe => send(&socket, &machine::describe(&runtime)),
            Request::Run { point, wants_timeline } => {
                let _span = tracing::info_span!("experiment", name = point.experiment).entered();
                let purpose = if is_profile { Purpose::Profile } else { Purpose::Samples { wants_timeline } };
                let had_data = kept.host_bytes() > 0;
                let mut ran = run(&point, operators, &runtime, &mut kept, purpose);
                if had_data && matches!(ran, Err(Failure::OutOfMemory(_))) {
                    // Earlier points' data may have been what was in the way.
                    kept.forget_data();
                    runtime.trim();
                    ran = run(&point, operators, &runtime, &mut kept, purpose);
                }
                runtime.trim();
                // Under `auto` a point can succeed on the CPUs, and still leave a GPU faulted.
                let is_healthy =
                    runtime.open_gpus().all(|gpu| gpu.stream("health").and_then(|stream| stream.wait()).is_ok());
                send(&socket, &Reply { ran, is_healthy })
            }
        })
    };
    answer_all().map_err(|error| Failure::Failed(format!("could not reach the parent process: {error}")))
}

fn run(point: &Point, operators: &Operators, runtime: &Runtime, kept: &mut Kept, purpose: Purpose) -> Result<Ran> {
    let (start, (common, workload)) = (Instant::now(), operators.parse(point)?);
    let (opening, mut bench) = (start.elapsed(), Bench::new(runtime, &common, kept, purpose)?);
    workload.run(&mut bench)?;
    if bench.measurement.setup.load > 0.0 {
        bench.measurement.setup.load += opening.as_secs_f64();
    }
    bench.finish()
}
