//! Moving rows into Parquet files.

use std::fs;
use std::path::Path;

use tabletide_client::{ArchiveOptions, Archived, Code, Definition, Result};
use tabletide_files::{Import, Input};
use tempfile::TempDir;

use crate::rig::*;
use crate::types::every_type;

fn archive(rig: &Rig, folder: &TempDir, trim: bool) -> Result<Archived> {
    rig.client.archive("t", folder, ArchiveOptions { trim, ..ArchiveOptions::default() })
}

fn read(file: &Path) -> Vec<String> {
    let import = Import::open(Input::Path(file.into()), None, &<_>::default(), |_, _| {});
    import.unwrap().flat_map(|batch| lines(&batch.unwrap())).collect()
}

#[test]
fn every_type_is_archived_with_its_offset() {
    let (rig, folder, (definition, data, _)) = (Rig::new(), TempDir::new().unwrap(), every_type());
    rig.client.create_table("t", definition).unwrap();
    rig.client.publish("t", &data).unwrap();
    let wanted = lines(&data).into_iter().zip(0..).map(|(line, offset)| format!("{offset}|{line}"));
    assert_eq!(read(&archive(&rig, &folder, true).unwrap().files[0]), wanted.collect::<Vec<_>>());
    assert_eq!(rig.client.table("t").unwrap().offsets, 4..4);
}

#[test]
fn running_again_writes_only_what_is_missing_even_after_a_new_column() {
    let (rig, folder) = (Rig::filled(3), TempDir::new().unwrap());
    assert_eq!(archive(&rig, &folder, false).unwrap().files.len(), 1);
    assert_eq!(archive(&rig, &folder, false).unwrap(), Archived { offsets: 0..3, files: vec![] });
    rig.client.trim("t", 1, false).unwrap();
    rig.client.add_column("t", "venue symbol".parse().unwrap()).unwrap();
    rig.add(3..4);
    let last = archive(&rig, &folder, true).unwrap();
    assert_eq!((last.offsets, read(&last.files[0])), (1..4, vec!["3|3|S3|~".into()]));
    assert_eq!(archive(&rig, &folder, true).unwrap(), Archived { offsets: 4..4, files: vec![] });
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn until_stops_at_the_first_late_row_and_only_that_range_is_trimmed() {
    let (rig, folder) = (Rig::new(), TempDir::new().unwrap());
    rig.client
        .create_table("t", Definition::parse("day date").unwrap().time_column("day"))
        .unwrap();
    let days = texts(["2024-01-02", "2024-01-01", "2024-01-03", "2024-01-01"]);
    rig.client.publish("t", &batch([("day", days)])).unwrap();
    let options = ArchiveOptions { until: Some("2024-01-03".into()), trim: true, force: false };
    let archived = rig.client.archive("t", &folder, options).unwrap();
    assert_eq!(read(&archived.files[0]), ["0|2024-01-02", "1|2024-01-01"]);
    assert_eq!(stored(&rig.client, "t"), ["2024-01-03", "2024-01-01"]);
}

#[test]
fn its_trim_needs_force_to_pass_a_position() {
    let (rig, folder) = (Rig::filled(3), TempDir::new().unwrap());
    drop(rig.client.subscribe("t", earliest().action("a")).unwrap());
    refused(archive(&rig, &folder, true), Code::PositionInTheWay, "action a");
    let forced = ArchiveOptions { trim: true, force: true, until: None };
    assert_eq!(rig.client.archive("t", &folder, forced).unwrap().files.len(), 0);
    assert_eq!(rig.client.table("t").unwrap().offsets, 3..3);
}

/// The bytes of an archive of another table, which has these rows.
fn archive_of(ids: std::ops::Range<i64>) -> Vec<u8> {
    let (rig, folder) = (Rig::filled(0), TempDir::new().unwrap());
    rig.add(ids);
    fs::read(&archive(&rig, &folder, false).unwrap().files[0]).unwrap()
}

#[test]
fn a_file_that_was_tampered_with_is_never_trusted() {
    let (rig, folder) = (Rig::filled(3), TempDir::new().unwrap());
    let file = archive(&rig, &folder, false).unwrap().files.remove(0);
    let cut = fs::read(&file).unwrap()[..50].to_vec();
    for bytes in [vec![], cut, archive_of(1..4), archive_of(0..2), archive_of(0..4)] {
        fs::write(&file, bytes).unwrap();
        for trim in [true, false] {
            refused(archive(&rig, &folder, trim), Code::Damaged, "move it away");
        }
    }
    assert_eq!(rig.client.table("t").unwrap().offsets, 0..3);
}

#[test]
fn a_file_that_reaches_past_the_table_is_never_trusted() {
    let (rig, folder) = (Rig::filled(3), TempDir::new().unwrap());
    let file = archive(&rig, &folder, false).unwrap().files.remove(0);
    let longer = file.to_str().unwrap().replace("2.parquet", "4.parquet");
    fs::remove_file(file).and(fs::write(longer, archive_of(0..5))).unwrap();
    refused(archive(&rig, &folder, true), Code::Damaged, "move it away");
}

#[test]
fn the_files_of_an_earlier_table_of_the_same_name_do_not_count() {
    let (rig, folder) = (Rig::filled(3), TempDir::new().unwrap());
    let old = archive(&rig, &folder, false).unwrap().files.remove(0);
    rig.client.drop_table("t").unwrap();
    rig.client.create_table("t", numbers()).unwrap();
    rig.add(8..9);
    assert_eq!(read(&archive(&rig, &folder, true).unwrap().files[0]), ["0|8|S0"]);
    assert_eq!(read(&old).len(), 3);
}
