//! An archive that is killed can be run again.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use tabletide_files::{Import, Input, ReadOptions};
use tabletide_testing::wait_until;

use crate::PROGRAM;
use crate::kills::Site;
use crate::machine::{create, fill};

const ROWS: u64 = 5000;

fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.to_str().unwrap().ends_with(ending)).collect();
    paths.sort();
    paths
}

/// How many rows the folder holds, which must be the table's first, each once.
fn archived(folder: &Path) -> u64 {
    let mut next = 0;
    for path in files(folder, ".parquet") {
        for batch in
            Import::open(Input::Path(path), None, &ReadOptions::default(), |_, _| {}).unwrap()
        {
            let batch = batch.unwrap();
            let wanted: Vec<_> = (next..).take(batch.num_rows()).collect();
            for column in ["_offset", "id"] {
                assert_eq!(batch[column].as_primitive::<UInt64Type>().values()[..], wanted);
            }
            next += batch.num_rows() as u64;
        }
    }
    next
}

#[test]
fn an_archive_that_is_killed_and_run_again_holds_every_trimmed_row_once() {
    let (site, folder) = (Site::start(), tempfile::tempdir().unwrap());
    let (history, folder) = (create(&site.client, "t"), folder.path());
    let mut archive = Command::new(PROGRAM);
    archive
        .args(["archive", "t", "--trim"])
        .arg(folder)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    archive.env("TABLETIDE_SERVER", site.proxy.address());
    let held = || site.client.table("t").unwrap().offsets;
    let (mut round, mut interrupted) = (0, false);
    // It is killed while it writes a file, and as soon as it has named one. A kill may come late.
    while round < 2 || !interrupted {
        fill(&history, &site.client, ROWS * round..ROWS * (round + 1), 500);
        let (finished, mut child) = (files(folder, ".parquet").len(), archive.spawn().unwrap());
        wait_until("the archive to get going", || {
            files(folder, ".parquet").len() > finished
                || (round % 2 == 0 && !files(folder, "tmp").is_empty())
        });
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(held().start <= archived(folder), "rows were trimmed and not archived");
        interrupted |= !files(folder, "tmp").is_empty();
        round += 1;

        assert!(archive.status().unwrap().success());
        assert_eq!((archived(folder), held()), (ROWS * round, ROWS * round..ROWS * round));
        assert_eq!(files(folder, "").len() as u64, round);
    }
}
