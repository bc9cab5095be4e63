//! Runs points in a child process. A GPU fault is sticky until its process ends, so this way it
//! fails one point and not the rest.
//!
//! The two exchange lines of JSON over a socket that is the child's standard input. Its standard
//! output stays free for profilers, which print there.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command};
use std::time::Duration;

use crosslane_runtime::Runtime;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::Point;
use crate::failure::{Failure, Result};
use crate::measure::{Bench, Kept, Measurement, Verdict};
use crate::workloads;

pub(super) type Reply = Result<(Measurement, Option<Verdict>)>;

struct Channel(BufReader<UnixStream>);

impl Channel {
    fn send(&mut self, message: &impl Serialize) -> std::io::Result<()> {
        self.0.get_mut().write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes())
    }

    /// `None` once the other end has gone.
    fn receive<T: DeserializeOwned>(&mut self) -> std::io::Result<Option<T>> {
        (&mut self.0).lines().next().map(|line| Ok(serde_json::from_str(&line?)?)).transpose()
    }
}

/// The parent's end. The process starts on demand, and again after a fault, a crash or a timeout.
pub(super) struct Child {
    profile: bool,
    running: Option<(process::Child, Channel)>,
}

impl Child {
    pub(super) fn new(profile: bool) -> Self {
        Self { profile, running: None }
    }

    pub(super) fn run(&mut self, point: &Point, timeout: Option<Duration>) -> Reply {
        let failed = |cause: String| (Err(Failure::Failed(cause)), false);
        let (reply, is_healthy) = match self.exchange(point, timeout) {
            Ok(Some(answer)) => answer,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.running.iter_mut().for_each(|(process, _)| drop(process.kill()));
                failed(format!("it passed its timeout of {:?}", timeout.unwrap_or_default()))
            }
            Ok(None) => failed(format!(
                "its process ended ({})",
                self.stop().map_or("unknown status".to_owned(), |status| status.to_string())
            )),
            Err(error) => failed(format!("could not reach the worker process: {error}")),
        };
        if !is_healthy {
            self.stop();
        }
        reply
    }

    fn exchange(&mut self, point: &Point, timeout: Option<Duration>) -> std::io::Result<Option<(Reply, bool)>> {
        let running = self.running.take().map_or_else(|| self.start(), Ok)?;
        let (_, channel) = self.running.insert(running);
        channel.0.get_ref().set_read_timeout(timeout.map(|timeout| timeout.max(Duration::from_micros(1))))?;
        channel.send(point)?;
        channel.receive()
    }

    fn start(&self) -> std::io::Result<(process::Child, Channel)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("worker")
            .args(self.profile.then_some("--profile"))
            .stdin(OwnedFd::from(theirs))
            .stdout(std::io::stderr());
        Ok((command.spawn()?, Channel(BufReader::new(ours))))
    }

    /// Closing the channel lets the child end by itself, which a profiler needs to write its report.
    fn stop(&mut self) -> Option<process::ExitStatus> {
        let (mut process, channel) = self.running.take()?;
        drop(channel);
        process.wait().ok()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The child's end.
pub(crate) fn serve(profile: bool) -> Result<()> {
    // SAFETY: the call only sets the signal that this process gets when its parent dies.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    let broken = |error| Failure::Failed(format!("could not reach the parent process: {error}"));
    let mut channel = Channel(BufReader::new(std::io::stdin().as_fd().try_clone_to_owned().map_err(broken)?.into()));
    let (runtime, mut kept) = (Runtime::new()?, Kept::default());
    while let Some(point) = channel.receive::<Point>().map_err(broken)? {
        let _span = tracing::info_span!("experiment", name = point.experiment).entered();
        let measured = workloads::parse(&point)
            .and_then(|(common, workload)| workload.run(&mut Bench::new(&runtime, &common, &mut kept, profile)?));
        let reply: Reply = measured.map(|mut measurement| {
            let verdict = measurement.verdict.take();
            (measurement, verdict)
        });
        runtime.trim();
        // Under `auto` a point can succeed on the CPUs, and still leave a GPU faulted.
        let is_healthy = runtime.open_gpus().all(|gpu| gpu.stream("health").and_then(|stream| stream.wait()).is_ok());
        channel.send(&(reply, is_healthy)).map_err(broken)?;
    }
    Ok(())
}
