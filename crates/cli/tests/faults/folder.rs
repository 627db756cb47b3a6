//! Who may open a data folder.

use std::process::Command;

use tabletide_client::{Client, Code};
use tabletide_log::FORMAT_VERSION;
use tabletide_server::Config;
use tabletide_testing::ServerProcess;

use crate::PROGRAM;
use crate::machine::{Machine, create, fill};

#[test]
fn two_servers_cannot_share_a_folder_and_a_killed_one_leaves_it_free() {
    let folder = tempfile::tempdir().unwrap();
    let mut first = ServerProcess::start(PROGRAM, folder.path(), &[]);
    let client = Client::connect(first.address()).unwrap();
    let history = create(&client, "t");
    fill(&history, &client, 0..3, 3);

    assert_eq!(Config::at(folder.path()).err().unwrap().code(), Code::FolderInUse);
    let mut serve = Command::new(PROGRAM);
    serve.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(folder.path());
    let second = serve.output().unwrap();
    assert!(!second.status.success());
    assert!(String::from_utf8_lossy(&second.stderr).contains("another server is using"));

    first.restart();
    history.check(&Client::connect(first.address()).unwrap());
}

/// Raises the version in a label or checkpoint, and gives it the checksum to match.
fn upgrade(bytes: &mut [u8]) {
    bytes[16..20].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
    let length = u32::from_le_bytes(bytes[20..24].try_into().unwrap()) as usize;
    let checksum = crc_fast::crc32_iscsi(&bytes[16..24 + length]);
    bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
}

#[test]
fn files_of_a_newer_format_are_refused_and_left_alone() {
    let stored = Machine::new(1 << 20);
    let node = stored.start();
    fill(&create(&node, "t"), &node, 0..3, 3);
    drop(node);
    for name in [stored.segments().remove(0), "checkpoint".into()] {
        let machine = stored.fork();
        machine.disk.damage(&name, |bytes| upgrade(bytes));
        let files = || machine.disk.names().into_iter().map(|name| machine.disk.bytes(&name));
        let before: Vec<_> = files().collect();
        let error = machine.try_start().err().unwrap();
        assert!(error.message().contains(&format!("version {}", FORMAT_VERSION + 1)), "{error}");
        assert!(files().eq(before));
    }
}
