//! A real server, and a connection to it that speaks the protocol by hand.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Output, Stdio};

use tabletide_testing::{PATIENCE, ServerProcess};
use tempfile::TempDir;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_tabletide");
pub(crate) const TRADES: &str = "
    share streamTable(`A`B`A`C as sym, 0..3 as qty) as trades
    setStreamTableFilterColumn(trades, `sym)";

pub(crate) struct Node {
    pub(crate) process: ServerProcess,
    pub(crate) folder: TempDir,
}

impl Node {
    pub(crate) fn new() -> Self {
        Self::serving(&[])
    }

    pub(crate) fn serving(arguments: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            process: ServerProcess::start(PROGRAM, &folder.path().join("data"), arguments),
            folder,
        }
    }

    pub(crate) fn address(&self) -> &str {
        self.process.address()
    }

    pub(crate) fn port(&self) -> &str {
        self.address().rsplit_once(':').unwrap().1
    }

    /// Runs the command in the node's folder.
    pub(crate) fn command(&self, arguments: &[&str], input: &str) -> Output {
        let mut command = Command::new(PROGRAM);
        command
            .args(arguments)
            .current_dir(self.folder.path())
            .env("TABLETIDE_SERVER", self.address());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    /// What `tabletide run` prints, with spaces for line breaks, or else what it says.
    pub(crate) fn try_run(&self, script: &str) -> Result<String, String> {
        let Output { status, stdout, stderr } = self.command(&["run", "-"], script);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().replace('\n', " ");
        if status.success() { Ok(text(&stdout)) } else { Err(text(&stderr)) }
    }

    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> String {
        self.try_run(script).unwrap()
    }

    /// Checks every case, so that one failure does not hide the next.
    #[track_caller]
    pub(crate) fn gives(&self, cases: &[(&str, &str)]) {
        self.check(cases, |found, wanted| found.as_deref() == Ok(wanted));
    }

    #[track_caller]
    pub(crate) fn refuses(&self, cases: &[(&str, &str)]) {
        self.check(cases, |found, words| found.as_ref().is_err_and(|said| said.contains(words)));
    }

    #[track_caller]
    fn check(&self, cases: &[(&str, &str)], holds: fn(&Result<String, String>, &str) -> bool) {
        let wrong = cases.iter().filter_map(|(script, wanted)| {
            let found = self.try_run(script);
            (!holds(&found, wanted))
                .then(|| format!("{script:.200}\n  gave {found:?}, not {wanted}\n"))
        });
        let wrong: String = wrong.collect();
        assert!(wrong.is_empty(), "{wrong}");
    }
}

pub(crate) fn request(flags: u32, command: &str, objects: &[u8]) -> Vec<u8> {
    [format!("API2 0 {} / {flags}_1_4_2\n{command}", command.len()).as_bytes(), objects].concat()
}

pub(crate) fn upload(object: &[u8]) -> Vec<u8> {
    request(0, "variable\nx\n1\n1", object)
}

/// An object's first two bytes, some 32-bit numbers, and the rest.
pub(crate) fn object(head: [u8; 2], numbers: &[i32], rest: &[u8]) -> Vec<u8> {
    let numbers = numbers.iter().flat_map(|number| number.to_le_bytes());
    head.into_iter().chain(numbers).chain(rest.iter().copied()).collect()
}

pub(crate) struct Wire(pub(crate) BufReader<TcpStream>);

impl Wire {
    pub(crate) fn to(address: &str) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    pub(crate) fn over(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub(crate) fn send(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    pub(crate) fn until(&mut self, end: u8) -> String {
        let mut bytes = Vec::new();
        self.0.read_until(end, &mut bytes).unwrap();
        assert_eq!(bytes.pop(), Some(end), "the connection has closed");
        String::from_utf8(bytes).unwrap()
    }

    pub(crate) fn take(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// The reply's `OK`, or its error. Any object is left to be read.
    pub(crate) fn ask(&mut self, request: &[u8]) -> String {
        self.send(request);
        self.until(b'\n');
        self.until(b'\n')
    }

    pub(crate) fn run(&mut self, script: &str) -> String {
        self.ask(&request(0, &format!("script\n{script}"), &[]))
    }

    /// Checks that a script gives exactly this object.
    #[track_caller]
    pub(crate) fn expect(&mut self, script: &str, object: &[u8]) {
        assert_eq!(self.run(script), "OK");
        assert_eq!(self.take(object.len()), object);
    }

    /// All that is sent before the connection closes.
    pub(crate) fn rest(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).unwrap();
        bytes
    }
}
