//! A server for one test, and commands that are run against it.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value as Json;
use tabletide_testing::{ServerProcess, wait_for};
use tempfile::TempDir;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_tabletide");
pub(crate) const TRADES: &str = "sym,qty\nA,0\nB,1\nA,2\nC,3\nB,4\n";

pub(crate) struct Shell {
    pub(crate) server: ServerProcess,
    folder: TempDir,
}

impl Shell {
    pub(crate) fn new() -> Self {
        Self::serving(&[])
    }

    pub(crate) fn serving(arguments: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            server: ServerProcess::start(PROGRAM, &folder.path().join("data"), arguments),
            folder,
        }
    }

    /// With [`TRADES`] in a table `t`.
    pub(crate) fn filled() -> Self {
        let shell = Self::new();
        shell.feed("publish t --filter-column sym", TRADES).ok();
        shell
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Starts a command in the test's folder. Its words are split at spaces outside single quotes.
    pub(crate) fn start(&self, line: &str) -> Running {
        let words = line.split('\'').enumerate().flat_map(|(nth, part)| match nth % 2 {
            0 => part.split_whitespace().collect(),
            _ => vec![part],
        });
        Running::new(words, self.folder.path(), self.server.address())
    }

    pub(crate) fn run(&self, line: &str) -> Ended {
        self.start(line).finish()
    }

    /// Runs a command on a small input.
    pub(crate) fn feed(&self, line: &str, input: &str) -> Ended {
        let mut running = self.start(line);
        running.send(input);
        running.finish()
    }

    /// The lines of a table's rows as CSV, with spaces between.
    #[track_caller]
    pub(crate) fn rows(&self, arguments: &str) -> String {
        let csv = self.run(&format!("subscribe --no-follow {arguments}")).ok().text();
        csv.lines().skip(1).collect::<Vec<_>>().join(" ")
    }

    /// Starts a `subscribe` to patterns or messages, and waits until the server has it.
    pub(crate) fn listen(&self, name: &str, arguments: &str) -> Running {
        let running = self.start(&format!("subscribe --name {name} {arguments}"));
        wait_for("it to subscribe", || {
            let has_begun = |one: &Json| one["name"] == name && one["patterns"][0].is_object();
            self.status()["by_pattern"].as_array()?.iter().any(has_begun).then_some(())
        });
        running
    }

    pub(crate) fn status(&self) -> Json {
        serde_json::from_slice(&self.run("status --format json").ok().out).unwrap()
    }
}

/// A command at work. Dropping it kills it.
pub(crate) struct Running {
    child: Child,
    out: Option<BufReader<ChildStdout>>,
    said: Arc<Mutex<String>>,
    listening: Option<JoinHandle<()>>,
}

impl Running {
    fn new<'a>(words: impl Iterator<Item = &'a str>, folder: &Path, server: &str) -> Self {
        let mut command = Command::new(PROGRAM);
        command.args(words).current_dir(folder).env("TMPDIR", folder);
        command.env("TABLETIDE_SERVER", server).env_remove("TABLETIDE_PROJECT");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (stderr, said) = (child.stderr.take().unwrap(), Arc::<Mutex<String>>::default());
        let (lines, heard) = (BufReader::new(stderr).lines(), said.clone());
        let listen = move || lines.for_each(|line| *heard.lock() += &(line.unwrap() + "\n"));
        let (out, listening) =
            (child.stdout.take().map(BufReader::new), Some(thread::spawn(listen)));
        Self { child, out, said, listening }
    }

    /// A command that has already failed takes no input, which its own status shows.
    pub(crate) fn send(&mut self, input: &str) {
        let _ = self.child.stdin.as_mut().unwrap().write_all(input.as_bytes());
    }

    /// Checks that these lines come next on standard output.
    #[track_caller]
    pub(crate) fn expect(&mut self, wanted: &str) {
        let lines = self.out.as_mut().unwrap().lines().take(wanted.lines().count());
        assert_eq!(lines.map(|line| line.unwrap() + "\n").collect::<String>(), wanted);
    }

    /// Waits for these words on standard error, and returns the rest of their line.
    pub(crate) fn hear(&self, words: &str) -> String {
        wait_for(words, || Some(self.said.lock().split_once(words)?.1.lines().next()?.into()))
    }

    pub(crate) fn interrupt(self) -> Ended {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
        self.wait()
    }

    pub(crate) fn close_pipe(mut self) -> Ended {
        self.out = None;
        self.wait()
    }

    /// Ends its input, and waits for it.
    pub(crate) fn finish(mut self) -> Ended {
        self.child.stdin = None;
        self.wait()
    }

    fn wait(mut self) -> Ended {
        let (pipe, mut out) = (self.out.take(), Vec::new());
        let reading =
            thread::spawn(move || pipe.map(|mut pipe| pipe.read_to_end(&mut out).map(|_| out)));
        let status = wait_for("the command to end", || self.child.try_wait().unwrap());
        self.listening.take().unwrap().join().unwrap();
        let out = reading.join().unwrap().transpose().unwrap().unwrap_or_default();
        Ended { status, out, said: self.said.lock().clone() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and(self.child.wait()).unwrap();
    }
}

#[must_use]
pub(crate) struct Ended {
    pub(crate) status: ExitStatus,
    pub(crate) out: Vec<u8>,
    pub(crate) said: String,
}

/// What a command that succeeded wrote to standard output.
pub(crate) struct Written {
    pub(crate) out: Vec<u8>,
}

impl Written {
    pub(crate) fn text(self) -> String {
        String::from_utf8(self.out).unwrap()
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn ok(self) -> Written {
        assert!(self.status.success(), "{}: {}", self.status, self.said);
        Written { out: self.out }
    }

    /// It succeeded, and said nothing.
    #[track_caller]
    pub(crate) fn quiet(self) -> String {
        assert_eq!(self.said, "");
        self.ok().text()
    }

    /// It succeeded, said this, and wrote no data.
    #[track_caller]
    pub(crate) fn says(self, words: &str) {
        assert!(self.said.contains(words), "{}", self.said);
        assert_eq!(self.ok().text(), "");
    }

    /// It ended with this code, said this, and wrote no data.
    #[track_caller]
    pub(crate) fn fails(self, code: i32, words: &str) {
        assert!(self.said.contains("error: ") && self.said.contains(words), "{}", self.said);
        assert_eq!((self.status.code(), self.out), (Some(code), Vec::new()), "{}", self.said);
    }
}
