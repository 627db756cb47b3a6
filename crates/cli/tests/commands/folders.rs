//! Looks at data folders, copies them and damages them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rustix::process::Signal;
use tabletide_testing::ServerProcess;

use crate::shell::{PROGRAM, Shell};

pub(crate) fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|e| (e.file_name().into_string().unwrap(), fs::read(e.path()).unwrap())).collect()
}

pub(crate) fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    files(from).iter().for_each(|(name, bytes)| fs::write(to.join(name), bytes).unwrap());
}

pub(crate) fn damage(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

/// The file and the byte at which some text is stored.
pub(crate) fn find(folder: &Path, text: &str) -> (String, usize) {
    let place = |bytes: &[u8]| bytes.windows(text.len()).position(|at| at == text.as_bytes());
    files(folder).into_iter().find_map(|(name, bytes)| Some((name, place(&bytes)?))).unwrap()
}

pub(crate) fn stop(shell: &mut Shell) {
    shell.server.signal(Signal::TERM);
    assert!(shell.server.wait().success());
}

/// Puts a server on another folder in the place of the shell's.
pub(crate) fn restart_on(shell: &mut Shell, folder: &str) {
    shell.server = ServerProcess::start(PROGRAM, &shell.path(folder), &[]);
}
