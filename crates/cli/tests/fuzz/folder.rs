//! A data folder's files, which are checked and then served.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use crc_fast::crc32_iscsi as checksum;
use tabletide_client::{Client, Options};
use tabletide_server::{Config, Server, check};
use tempfile::TempDir;

use crate::fuzzer::{Case, Target};
use crate::rig::{history, lines};
use crate::stock::validate;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/0.1.0");
const FIRST_RECORD: usize = 4096;

/// Rows, by table and offset.
type Found = BTreeMap<(&'static str, u64), String>;

fn files() -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(STORED).unwrap().map(Result::unwrap);
    entries.map(|e| (e.file_name().into_string().unwrap(), fs::read(e.path()).unwrap())).collect()
}

/// The rows that can be read.
fn readable(client: &Client) -> Found {
    let mut found = BTreeMap::new();
    for table in ["trades", "types", "wide", "large"] {
        let deliveries = client.subscribe(table, history()).into_iter().flatten();
        for delivery in deliveries.map_while(Result::ok) {
            validate(&delivery.data);
            let offsets = (0..delivery.rows()).map(|row| (table, delivery.offsets.get(row)));
            found.extend(offsets.zip(lines(&delivery.data)));
        }
    }
    let _ = client.sql("select * from totals").map(Iterator::count);
    found
}

/// Whether the check finds it sound, and what a server then gives, if one starts.
fn open(name: &str, bytes: &[u8]) -> (bool, Option<Found>) {
    let folder = TempDir::new().unwrap();
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    files().iter().for_each(|(name, bytes)| write(name, bytes));
    write(name, bytes);
    let checked = check(folder.path(), &mut |_| ());
    (checked.is_ok_and(|logs| logs.iter().all(|log| log.is_sound())), serve(folder.path()))
}

fn serve(folder: &Path) -> Option<Found> {
    let server = Server::open(Config { threads: 1, ..Config::at(folder).unwrap() }).ok()?;
    Some(readable(&server.client(Options::default()).unwrap()))
}

/// No row may come back wrong, and none may be missing from a folder that is found sound.
pub(crate) fn damaged_folders() -> Target {
    let whole = open("views", &files()["views"]).1.unwrap();
    Target::new(files().iter().map(|(name, bytes)| Case::new(name, [bytes])), move |case| {
        let (is_sound, found) = open(&case.kind, &case.parts[0]);
        assert!(found.iter().flatten().all(|(place, row)| whole.get(place) == Some(row)));
        assert!(!is_sound || found.is_some_and(|found| found == whole));
        is_sound
    })
}

fn number(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize
}

/// Where a segment has its records' headers.
fn headers(segment: &[u8]) -> Vec<Range<usize>> {
    let header = |at: usize| {
        let end = at + 16 + number(segment, at + 8);
        (checksum(segment.get(at + 8..end)?) as usize == number(segment, at + 4))
            .then_some(at + 16..end)
    };
    (FIRST_RECORD..segment.len() - 16).step_by(8).filter_map(header).collect()
}

/// Changes that the checksums do not show, so that they reach what decodes and uses the bytes.
pub(crate) fn resealed_folders() -> Target {
    let files = files();
    let wrapped = ["checkpoint", "views"].map(|name| Case::new(name, [&files[name][24..]]));
    let segments = files.iter().filter(|(name, _)| name.ends_with(".seg"));
    let segments =
        segments.map(|(name, own)| Case::new(name, headers(own).into_iter().map(|at| &own[at])));
    Target::new(Vec::from_iter(segments.chain(wrapped)), move |case| {
        let mut bytes = files[&case.kind].clone();
        let seal = |bytes: &mut [u8], covered: Range<usize>| {
            let sum = checksum(&bytes[covered.clone()]).to_le_bytes();
            bytes[covered.start - 4..covered.start].copy_from_slice(&sum);
        };
        if case.kind.ends_with(".seg") {
            for (place, header) in headers(&bytes).into_iter().zip(&case.parts) {
                bytes[place.clone()].iter_mut().zip(header).for_each(|(old, new)| *old = *new);
                seal(&mut bytes, place.start - 8..place.end);
            }
        } else {
            let value = &case.parts[0];
            bytes = [&bytes[..20], &(value.len() as u32).to_le_bytes(), value].concat();
            seal(&mut bytes, 16..24 + value.len());
        }
        open(&case.kind, &bytes).1.is_some()
    })
}
