//! Notices when a quota, heat or a power limit held the processors back.

use std::fs::read_to_string;
use std::path::Path;
use std::time::{Duration, Instant};

use crosslane_runtime::Runtime;
use nvml_wrapper::enum_wrappers::device::PerformancePolicy;

use crate::{machine, text};

const NOTABLE_SHARE: f64 = 0.05;

/// How long each cause has been at work so far, where the machine tells.
pub(super) struct Throttling {
    totals: Vec<(String, Duration)>,
    read_at: Instant,
}

impl Throttling {
    pub(super) fn read(runtime: &Runtime) -> Self {
        let membership = read_to_string("/proc/self/cgroup").unwrap_or_default();
        let quota = by_quota(Path::new("/sys/fs/cgroup"), &membership);
        let heat = number("/sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_total_time_ms", "");
        let mut totals = vec![
            ("a cgroup's quota throttled the CPUs".to_owned(), quota),
            ("heat throttled the CPUs".to_owned(), heat.map(Duration::from_millis)),
        ];
        for gpu in runtime.open_gpus() {
            let device = machine::nvml().and_then(|nvml| nvml.device_by_pci_bus_id(gpu.properties().pci.as_str()).ok());
            for (cause, policy) in [("its power limit", PerformancePolicy::Power), ("heat", PerformancePolicy::Thermal)]
            {
                let total = device.as_ref().and_then(|device| device.violation_status(policy).ok());
                let total = total.map(|total| Duration::from_nanos(total.violation_time));
                totals.push((format!("{cause} throttled GPU {}", gpu.ordinal()), total));
            }
        }
        let totals = totals.into_iter().filter_map(|(cause, total)| Some((cause, total?))).collect();
        Self { totals, read_at: Instant::now() }
    }

    pub(super) fn warnings_since(&self, earlier: &Self) -> Vec<String> {
        let warning = |(cause, total): &(String, Duration)| {
            let (_, before) = earlier.totals.iter().find(|(same, _)| same == cause)?;
            let share = total.saturating_sub(*before).div_duration_f64(self.read_at - earlier.read_at).min(1.0);
            (share > NOTABLE_SHARE).then(|| format!("{cause} for {} of the sampling", text::percent(share)))
        };
        self.totals.iter().filter_map(warning).collect()
    }
}

/// Over the process's cgroup and its ancestors, in version 1 or 2.
fn by_quota(mount: &Path, membership: &str) -> Option<Duration> {
    let in_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (name, nanoseconds) = if controllers.is_empty() { ("throttled_usec", 1000) } else { ("throttled_time", 1) };
        let total =
            |group: &Path| number(mount.join(controllers).join(group.strip_prefix("/").ok()?).join("cpu.stat"), name);
        Path::new(group).ancestors().filter_map(total).reduce(|a, b| a + b).map(|total| total * nanoseconds)
    };
    membership.lines().find_map(in_hierarchy).map(Duration::from_nanos)
}

fn number(path: impl AsRef<Path>, name: &str) -> Option<u64> {
    read_to_string(path).ok()?.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_that_bites_gives_a_warning() {
        let (mount, start) = (tempfile::tempdir().unwrap(), Instant::now());
        std::fs::create_dir_all(mount.path().join("job/step")).unwrap();
        let at = |second, microseconds: u64| {
            std::fs::write(
                mount.path().join("job/cpu.stat"),
                format!("nr_throttled 3\nthrottled_usec {microseconds}\n"),
            )
            .unwrap();
            let totals = vec![("throttled".to_owned(), by_quota(mount.path(), "0::/job/step\n").unwrap())];
            Throttling { totals, read_at: start + Duration::from_secs(second) }
        };
        assert_eq!(at(2, 900_000).warnings_since(&at(0, 400_000)), ["throttled for 25.0% of the sampling"]);
        assert!(at(2, 410_000).warnings_since(&at(0, 400_000)).is_empty());
    }
}
