//! Says how far a sweep has come: by a bar on a terminal, and else by a line for each point.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use crate::results::Record;
use crate::text::{printable, printable_lines, say};

pub(super) struct Progress {
    bar: Option<ProgressBar>,
    done: usize,
    total: usize,
    /// Of the points that this run has done.
    times: Vec<Duration>,
    point_began: Instant,
}

impl Progress {
    pub(super) fn new(done: usize, total: usize) -> Self {
        let style =
            ProgressStyle::with_template("{bar:24} {pos}/{len} {prefix} {wide_msg}").expect("the template is valid");
        let bar = std::io::stderr()
            .is_terminal()
            .then(|| ProgressBar::new(total as u64).with_finish(ProgressFinish::AndClear));
        let bar = bar.map(|bar| bar.with_style(style).with_position(done as u64)).filter(|bar| !bar.is_hidden());
        Self { bar, done, total, times: Vec::new(), point_began: Instant::now() }
    }

    pub(super) fn begin(&mut self, label: &str) {
        self.point_began = Instant::now();
        match &self.bar {
            Some(bar) => bar.set_message(label.to_owned()),
            None => say(format_args!("[{}/{}] {label}", self.done + 1, self.total)),
        }
    }

    /// Takes the points to come to be like those so far.
    pub(super) fn tick(&self) {
        let Some(bar) = &self.bar else { return };
        bar.set_prefix(match self.times.iter().sum::<Duration>().checked_div(self.times.len() as u32) {
            Some(mean) => {
                let left = mean * (self.total - self.done - 1) as u32 + mean.saturating_sub(self.point_began.elapsed());
                format!("about {} left", HumanDuration(left))
            }
            None => format!("{} so far", HumanDuration(self.point_began.elapsed())),
        });
    }

    /// `print` can write while the bar is out of the way.
    pub(super) fn end<R>(&mut self, record: &Record, print: impl FnOnce() -> R) -> R {
        self.done += 1;
        self.times.push(self.point_began.elapsed());
        let named = if self.bar.is_some() { format!("{}: ", record.label()) } else { String::new() };
        let report = || {
            let warnings = record.measurement.iter().flat_map(|measured| &measured.warnings);
            warnings.for_each(|warning| say(format_args!("{named}warning: {}", printable(warning))));
            record
                .reason
                .iter()
                .for_each(|reason| say(format_args!("{named}{}: {}", record.status, printable_lines(reason))));
            print()
        };
        let Some(bar) = &self.bar else { return report() };
        bar.inc(1);
        bar.suspend(report)
    }
}
