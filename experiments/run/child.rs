//! Runs points in a child process. A GPU fault is sticky until its process ends, so this way it
//! fails one point and not the rest.
//!
//! The two exchange lines of JSON over a socket that is the child's standard input. Its standard
//! output stays free for profilers, which print there.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{self, Command};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::worker::{Reply, Request, send};
use crate::failure::{Failure, Result};
use crate::measure::Ran;
use crate::plan::Step;
use crate::signals;

/// How often a wait looks for a signal, and moves the progress bar.
const TICK: Duration = Duration::from_millis(100);

/// How this process was started.
pub(crate) struct Invocation {
    /// The words before the arguments, unless they are just the path of this executable.
    pub(crate) program: Option<Vec<OsString>>,
    pub(crate) arguments: Vec<OsString>,
}

/// The process starts on demand, and again after a fault, a crash or a timeout.
pub(super) struct Child {
    program: Option<Vec<OsString>>,
    profile: bool,
    running: Option<(process::Child, BufReader<UnixStream>)>,
}

impl Child {
    pub(super) fn new(invocation: &Invocation, profile: bool) -> Self {
        Self { program: invocation.program.clone(), profile, running: None }
    }

    pub(super) fn run(&mut self, step: &Step, wants_timeline: bool, tick: &dyn Fn()) -> Result<Ran> {
        step.footprint.clone().map_err(Failure::Skipped)?;
        let start = Instant::now();
        let go_on = || match step.timeout {
            _ if signals::exit_status().is_some() => Err("it was interrupted".to_owned()),
            Some(timeout) if start.elapsed() >= timeout => Err(format!("it passed its timeout of {timeout:?}")),
            timeout => Ok((timeout.map_or(TICK, |timeout| timeout.saturating_sub(start.elapsed())), tick()).0),
        };
        let request = Request::Run { point: step.point.clone(), wants_timeline };
        let Reply { ran, is_healthy } = self.ask(&request, &go_on).map_err(Failure::Failed)?;
        if !is_healthy {
            self.stop();
        }
        ran
    }

    /// The child does it, so that this process never holds a GPU. Null if it cannot.
    pub(super) fn describe(&mut self) -> serde_json::Value {
        self.ask(&Request::Describe, &|| Ok(TICK)).unwrap_or_default()
    }

    /// `go_on` gives the longest time to wait before it is asked again, or why to kill the child.
    fn ask<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        go_on: &dyn Fn() -> Result<Duration, String>,
    ) -> Result<T, String> {
        match self.exchange(request, go_on) {
            Ok(Some(answer)) => Ok(answer),
            Ok(None) => Err(format!(
                "its process ended ({})",
                self.stop().map_or("unknown status".to_owned(), |status| status.to_string())
            )),
            Err(error) => {
                self.running.iter_mut().for_each(|(process, _)| drop(process.kill()));
                self.stop();
                Err(if error.kind() == ErrorKind::Other {
                    error.to_string()
                } else {
                    format!("could not reach the worker process: {error}")
                })
            }
        }
    }

    /// `None` if the child has gone.
    fn exchange<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        go_on: &dyn Fn() -> Result<Duration, String>,
    ) -> std::io::Result<Option<T>> {
        let running = self.running.take().map_or_else(|| self.start(), Ok)?;
        let ((_, channel), mut line) = (self.running.insert(running), Vec::new());
        send(channel.get_ref(), request)?;
        loop {
            let wait = go_on().map_err(std::io::Error::other)?;
            channel.get_ref().set_read_timeout(Some(wait.clamp(Duration::from_micros(1), TICK)))?;
            match channel.read_until(b'\n', &mut line) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
                Ok(_) => return Ok(line.ends_with(b"\n").then(|| serde_json::from_slice(&line)).transpose()?),
            }
        }
    }

    fn start(&self) -> std::io::Result<(process::Child, BufReader<UnixStream>)> {
        let (ours, theirs) = UnixStream::pair()?;
        let program = self.program.clone().map_or_else(|| std::env::current_exe().map(|it| vec![it.into()]), Ok)?;
        let (executable, words) = program.split_first().ok_or(ErrorKind::NotFound)?;
        let mut command = Command::new(executable);
        command
            .args(words)
            .arg("worker")
            .args(self.profile.then_some("--profile"))
            .stdin(OwnedFd::from(theirs))
            .stdout(std::io::stderr());
        Ok((command.spawn()?, BufReader::new(ours)))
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
