//! Whether memory, open files and disk use level off.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::say;
use super::site::{STEADY, Server, Site};

/// The run is cut into so many windows. The first is for warming up.
const WINDOWS: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Measure {
    MemoryKib,
    OpenFiles,
    Threads,
    DiskKib,
}

impl Measure {
    const ALL: [Self; 4] = [Self::MemoryKib, Self::OpenFiles, Self::Threads, Self::DiskKib];

    fn of(self, server: &Server) -> u64 {
        let process = format!("/proc/{}", server.process().id());
        let count = |what| fs::read_dir(format!("{process}/{what}")).unwrap().count() as u64;
        match self {
            // The rest of what is resident is the program's own file.
            Self::MemoryKib => {
                let status = fs::read_to_string(format!("{process}/status")).unwrap();
                let mut words = status.split_whitespace().skip_while(|&word| word != "RssAnon:");
                words.nth(1).unwrap().parse().unwrap()
            }
            Self::OpenFiles => count("fd"),
            Self::Threads => count("task"),
            Self::DiskKib => {
                let files = fs::read_dir(server.disk.data()).unwrap();
                files.filter_map(|file| Some(file.ok()?.metadata().ok()?.blocks() / 2)).sum()
            }
        }
    }

    /// The most that passes for the same level.
    fn allowed_after(self, early: u64) -> u64 {
        let slack = match self {
            Self::MemoryKib => 8 << 10,
            Self::OpenFiles | Self::Threads => 8,
            Self::DiskKib => 2 << 10,
        };
        early + early / 10 + slack
    }
}

/// Each server's measures, and when they were taken.
#[derive(Default)]
pub(super) struct Levels(BTreeMap<(String, Measure), Vec<(Duration, u64)>>);

impl Levels {
    pub(super) fn measure(&mut self, site: &Site, at: Duration) {
        for (name, server) in site.servers() {
            for measure in Measure::ALL {
                self.0.entry((name.clone(), measure)).or_default().push((at, measure.of(server)));
            }
        }
    }

    pub(super) fn report(&self) {
        for ((server, measure), series) in &self.0 {
            say(format_args!("{server}, {measure:?} in each window: {:?}", medians(series)));
        }
    }

    /// Compares the last window with the first after the warm-up.
    pub(super) fn still_growing(&self) -> Vec<String> {
        let judge = |((server, measure), series): (&(String, Measure), &Vec<_>)| {
            let [_, early, .., late] = medians(series)[..] else { panic!("the run is too short") };
            let how = || format!("{server}: {measure:?} went from {early} to {late}");
            (late > measure.allowed_after(early)).then(how)
        };
        // The memory of a server that is restarted tells only how long ago that was.
        let steady = format!("node {STEADY}");
        let tells =
            |(server, measure): &(String, _)| *measure != Measure::MemoryKib || *server == steady;
        self.0.iter().filter(|(what, _)| tells(what)).filter_map(judge).collect()
    }
}

/// Of each window in which something was measured.
fn medians(series: &[(Duration, u64)]) -> Vec<u64> {
    let whole = series.last().unwrap().0.as_micros() + 1;
    let window = |at: Duration| at.as_micros() * u128::from(WINDOWS) / whole;
    let median = |samples: &[(Duration, u64)]| {
        let mut values = Vec::from_iter(samples.iter().map(|&(_, value)| value));
        *values.select_nth_unstable(samples.len() / 2).1
    };
    series.chunk_by(|a, b| window(a.0) == window(b.0)).map(median).collect()
}

#[test]
fn a_slow_leak_is_noticed_but_not_a_warm_up_or_a_spike() {
    let growing = |files: fn(u64) -> u64| {
        let series = (0..100).map(|at| (Duration::from_secs(at), files(at))).collect();
        Levels([(("edge".into(), Measure::OpenFiles), series)].into()).still_growing()
    };
    assert_eq!(growing(|at| 50 + at / 3), ["edge: OpenFiles went from 60 to 80"]);
    assert_eq!(growing(|at| 10 * at.min(20) + if at > 95 { 500 } else { 0 }), [""; 0]);
}
