//! Runs a target's cases in a process of their own, so that an abort, a hang or runaway memory is
//! traced to its case as a panic is. That process is this test again, told which cases to run.

use std::collections::BTreeMap;
use std::env;
use std::fmt::Display;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process_group, setrlimit};
use tabletide_testing::PATIENCE;
use tempfile::TempDir;

use crate::mutate::mutate;

const MEMORY_BYTES: u64 = 2 << 30;
/// Tells a process its cases, and in which folder to say how far it has got.
const ORDERS: &str = "TABLETIDE_FUZZ_ORDERS";

/// Some input. Only its parts are mutated.
#[derive(Clone)]
pub(crate) struct Case {
    /// What the target is to do with them.
    pub(crate) kind: String,
    pub(crate) parts: Vec<Vec<u8>>,
}

impl Case {
    pub(crate) fn new(kind: &str, parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let parts = parts.into_iter().map(|part| part.as_ref().to_vec()).collect();
        Self { kind: kind.into(), parts }
    }

    pub(crate) fn text(&self, part: usize) -> String {
        String::from_utf8_lossy(&self.parts[part]).into()
    }

    fn shown(&self) -> String {
        let part = |part: &Vec<u8>| format!("\n    {}", part[..part.len().min(600)].escape_ascii());
        self.kind.clone() + &self.parts.iter().map(part).collect::<String>()
    }
}

pub(crate) struct Target {
    /// Each must be accepted as it is.
    samples: Vec<Case>,
    /// Says whether the input was accepted, and panics if the outcome is wrong.
    run: Box<dyn FnMut(&Case) -> bool>,
    /// Whether Arrow's and Parquet's decoders may panic, because the product catches that.
    catches: bool,
}

impl Target {
    pub(crate) fn new(
        samples: impl IntoIterator<Item = Case>,
        run: impl FnMut(&Case) -> bool + 'static,
    ) -> Self {
        Self { samples: samples.into_iter().collect(), run: Box::new(run), catches: false }
    }

    pub(crate) fn of_text(samples: &[&str], mut run: impl FnMut(&str) -> bool + 'static) -> Self {
        Self::new(samples.iter().map(|text| Case::new("", [text])), move |case| run(&case.text(0)))
    }

    pub(crate) fn catching(self) -> Self {
        Self { catches: true, ..self }
    }

    fn case(&self, number: u64) -> Case {
        self.samples.get(number as usize).cloned().unwrap_or_else(|| {
            let seed = setting("TABLETIDE_SEED").unwrap_or(1);
            mutate(&self.samples, &mut Rng::with_seed(seed << 40 ^ number))
        })
    }

    /// Each case is written down before it runs. The target is dropped last, and may check more then.
    fn work(mut self, cases: Range<u64>, folder: &Path) {
        end_at_any_panic(self.catches);
        let [progress, input] =
            ["progress", "input"].map(|n| File::create(folder.join(n)).unwrap());
        let mut accepted = 0u64;
        let note = |number: u64, accepted: u64| {
            progress.write_all_at(format!("{number:20} {accepted:20}").as_bytes(), 0).unwrap();
        };
        for number in cases.clone() {
            let case = self.case(number);
            input.write_all_at((case.shown() + "\0").as_bytes(), 0).unwrap();
            note(number, accepted);
            let is_accepted = (self.run)(&case);
            let is_sample = number < self.samples.len() as u64;
            assert!(is_accepted || !is_sample, "the sample is refused");
            accepted += u64::from(is_accepted && !is_sample);
        }
        note(cases.end - 1, accepted);
    }
}

pub(crate) trait Outcome {
    /// A refusal is said, so that a finding shows those that led up to it.
    fn is_accepted(&self) -> bool;
}

impl<T, E: Display> Outcome for Result<T, E> {
    fn is_accepted(&self) -> bool {
        self.as_ref().inspect_err(|why| eprintln!("{:.200}", why.to_string())).is_ok()
    }
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|number| number.parse().unwrap())
}

/// A panic on a server's thread would otherwise pass for a lost connection.
fn end_at_any_panic(catches: bool) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let is_ours = panic.location().is_some_and(|place| place.file().starts_with("crates/"));
        report(panic);
        if is_ours || !catches {
            std::process::exit(101);
        }
    }));
}

#[derive(Default)]
struct Run {
    cases: u64,
    accepted: u64,
    /// The first of each kind, by where it panicked or how it ended.
    findings: BTreeMap<String, String>,
}

impl Run {
    /// Runs the next cases in one process, up to the first that fails.
    fn round(&mut self, test: &str, end: u64, patience: Duration) {
        let folder = TempDir::new().unwrap();
        let read = |name| fs::read(folder.path().join(name)).unwrap_or_default();
        let read = |name| String::from_utf8_lossy(&read(name)).into_owned();
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", test, "--nocapture"])
            .process_group(0)
            .env("TMPDIR", folder.path());
        // A backtrace would push the cause out of what is kept of its output.
        command.env("RUST_BACKTRACE", "0");
        command.env(ORDERS, format!("{} {end} {}", self.cases, folder.path().display()));
        command.stdout(Stdio::null()).stderr(File::create(folder.path().join("said")).unwrap());
        let (mut child, mut last) = (command.spawn().unwrap(), (String::new(), Instant::now()));
        let failure = loop {
            if let Some(status) = child.try_wait().unwrap() {
                break (!status.success()).then(|| status.to_string());
            }
            let progress = read("progress");
            if progress != last.0 {
                last = (progress, Instant::now());
            } else if last.1.elapsed() > if progress.is_empty() { PATIENCE } else { patience } {
                child.kill().and(child.wait()).unwrap();
                break Some("it hangs".into());
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        if failure.is_some() {
            // It may have left a server behind.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        let (progress, said, input) = (read("progress"), read("said"), read("input"));
        let place = said.rsplit_once("panicked at ").and_then(|(_, rest)| rest.lines().next());
        let said = &said[said.floor_char_boundary(said.len().saturating_sub(700))..];
        let numbers =
            Vec::from_iter(progress.split_whitespace().map(|n| n.parse::<u64>().unwrap()));
        let [number, accepted] = numbers[..] else { panic!("{test} did not begin: {said}") };
        (self.cases, self.accepted) = (number + 1, self.accepted + accepted);
        let input = input.split('\0').next().unwrap();
        let Some(how) = failure else { return };
        let kind = place.unwrap_or(&how).to_owned();
        self.findings.entry(kind).or_insert(format!("case {number}, {how}: {input}\n{said}"));
    }
}

/// Whether this process was started to run cases, which it then has done.
fn has_worked(target: fn() -> Target) -> bool {
    let Ok(orders) = env::var(ORDERS) else { return false };
    let [first, end, folder] = Vec::from_iter(orders.splitn(3, ' '))[..] else { panic!() };
    let most = |bytes| Rlimit { current: Some(bytes), maximum: Some(bytes) };
    setrlimit(Resource::Data, most(MEMORY_BYTES)).and(setrlimit(Resource::Core, most(0))).unwrap();
    target().work(first.parse().unwrap()..end.parse().unwrap(), Path::new(folder));
    true
}

/// Each round has a new process, so that a server's tables do not pile up.
pub(crate) fn fuzz(test: &str, round: u64, target: fn() -> Target) {
    if has_worked(target) {
        return;
    }
    let (began, mut run) = (Instant::now(), Run::default());
    let seconds = setting("TABLETIDE_FUZZ_SECONDS").unwrap_or(0);
    while (run.cases < round && run.findings.is_empty()) || began.elapsed().as_secs() < seconds {
        run.round(test, (run.cases / round + 1) * round, PATIENCE);
    }
    let Run { cases, accepted, findings } = run;
    println!("{test}: {cases} cases in {:.1?}, of which {accepted} were accepted", began.elapsed());
    assert!(findings.is_empty(), "{}", Vec::from_iter(findings.into_values()).join("\n"));
}

#[test]
fn the_fuzzer_finds_each_kind_of_fault() {
    fn faulty() -> Target {
        Target::of_text(&["thread", "memory", "hang"], |text| {
            match text {
                "thread" => drop(std::thread::spawn(|| panic!("elsewhere")).join()),
                "memory" => drop(std::hint::black_box(vec![0u8; MEMORY_BYTES as usize])),
                _ => std::thread::sleep(2 * PATIENCE),
            }
            true
        })
    }
    if has_worked(faulty) {
        return;
    }
    let (test, mut run) = ("fuzzer::the_fuzzer_finds_each_kind_of_fault", Run::default());
    let mut finds = |words: &str, patience| {
        run.round(test, 3, patience);
        let (_, found) = run.findings.pop_first().expect("it fails");
        assert!(found.contains(words), "{found}");
    };
    finds("elsewhere", PATIENCE);
    finds("memory allocation", PATIENCE);
    finds("it hangs", Duration::from_millis(100));
}

#[test]
fn mutations_reach_the_edge_of_a_number() {
    let (samples, random) = ([Case::new("", ["add 12"])], &mut Rng::with_seed(1));
    assert!((0..10_000).any(|_| mutate(&samples, random).text(0) == format!("add {}", i64::MAX)));
}
