//! A server's folder, which may be on a small file system of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

/// The mount is seen only through this process, and ends when its input closes.
const MOUNT: &str = r#"mount -t tmpfs -o size=128m tmpfs "$0" && echo mounted && exec cat"#;

pub(super) struct Disk {
    root: PathBuf,
    mounter: Option<Child>,
    _folder: TempDir,
}

impl Disk {
    pub(super) fn ordinary() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { root: folder.path().into(), mounter: None, _folder: folder }
    }

    /// An ordinary one if the machine allows no private mount.
    pub(super) fn small() -> Self {
        let mut disk = Self::ordinary();
        match mount(&disk.root) {
            Ok(mounter) => {
                disk.root = format!("/proc/{}/root{}", mounter.id(), disk.root.display()).into();
                disk.mounter = Some(mounter);
            }
            Err(why) => super::leave_out("a full disk", why),
        }
        disk
    }

    pub(super) fn is_small(&self) -> bool {
        self.mounter.is_some()
    }

    pub(super) fn data(&self) -> PathBuf {
        self.root.join("data")
    }

    /// Keeps it full, whatever the server frees, until `meanwhile` returns.
    pub(super) fn fill(ballast: &Path, meanwhile: impl FnOnce()) {
        let (mut file, (running, ended)) = (File::create(ballast).unwrap(), channel::<()>());
        let mut top_up = move || {
            let refusal = std::iter::repeat_with(|| file.write_all(&[0; 64 << 10]));
            let refusal = refusal.filter_map(Result::err).next().unwrap();
            assert_eq!(refusal.kind(), ErrorKind::StorageFull);
        };
        top_up();
        thread::scope(|scope| {
            let _running = running;
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(20))
                    == Err(RecvTimeoutError::Timeout)
                {
                    top_up();
                }
            });
            meanwhile();
        });
        fs::remove_file(ballast).unwrap();
    }

    /// The file that fills it.
    pub(super) fn ballast(&self) -> PathBuf {
        assert!(self.is_small(), "only a disk of its own may be filled");
        self.root.join("ballast")
    }
}

fn mount(folder: &Path) -> Result<Child, String> {
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--mount", "sh", "-c", MOUNT]).arg(folder);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| format!("unshare: {error}"))?;
    match BufReader::new(child.stdout.take().unwrap()).lines().next() {
        Some(_) => Ok(child),
        None => Err(String::from_utf8_lossy(&child.wait_with_output().unwrap().stderr).into()),
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Waiting closes its input.
        self.mounter.take().map(|mut mounter| mounter.wait());
    }
}
