//! The real server, as a process that can be killed, paused and started again.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

/// `tabletide serve` on a free loopback port. Dropping it kills it.
pub struct ServerProcess {
    program: PathBuf,
    data: PathBuf,
    arguments: Vec<String>,
    child: Child,
    address: String,
}

fn spawn(program: &Path, data: &Path, arguments: &[String]) -> (Child, String) {
    let mut command = Command::new(program);
    command.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(data).args(arguments);
    if !arguments.iter().any(|argument| argument == "--log-level") {
        command.args(["--log-level", "warn"]);
    }
    let mut child = command.stdout(Stdio::piped()).spawn().expect("the server runs");
    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let address = line.trim().strip_prefix("listening on ").expect("the server starts");
    (child, address.into())
}

impl ServerProcess {
    /// Starts it, and waits until it listens.
    pub fn start(program: impl Into<PathBuf>, data: &Path, arguments: &[&str]) -> Self {
        let (program, data) = (program.into(), data.to_owned());
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let (child, address) = spawn(&program, &data, &arguments);
        Self { program, data, arguments, child, address }
    }

    /// Where it listens. A restart changes that, since another test may take the old port; a
    /// [`Proxy`](crate::Proxy) gives clients an address that stays.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until it has ended.
    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    /// `kill -9`, and waits until it has gone.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.wait();
    }

    /// Kills it if it runs, and starts it again on the same folder.
    pub fn restart(&mut self) {
        self.kill();
        (self.child, self.address) = spawn(&self.program, &self.data, &self.arguments);
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.kill();
    }
}
