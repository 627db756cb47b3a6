//! The simulated disk is as unkind as a real one, or the other tests would show nothing.

use std::collections::BTreeSet;

use rustix::io::Errno;
use tabletide_log::{Disk, File};
use tabletide_testing::{Fault, Keep, SimulatedDisk};

/// A disk with a file of two sectors of ones, all synced.
fn disk_with_file(seed: u64) -> (SimulatedDisk, Box<dyn File>) {
    let disk = SimulatedDisk::new(seed);
    let file = disk.create("a").unwrap();
    file.write(0, &[1; 1024]).and(file.sync()).and(disk.sync()).unwrap();
    (disk, file)
}

#[test]
fn a_power_cut_keeps_any_mixture_of_unsynced_sectors_sizes_and_names() {
    let outcome = |keep, seed| {
        let (disk, file) = disk_with_file(seed);
        file.write(0, &[2; 1025]).and(disk.rename("a", "b")).unwrap();
        disk.cut_power(keep);
        let name = disk.names().concat();
        let bytes = disk.bytes(&name);
        (name, bytes[0], bytes[512], bytes.len())
    };
    assert_eq!(outcome(Keep::Nothing, 0), ("a".into(), 1, 1, 1024));
    assert_eq!(outcome(Keep::Everything, 0), ("b".into(), 2, 2, 1025));
    assert_eq!((0..200).map(|seed| outcome(Keep::Random, seed)).collect::<BTreeSet<_>>().len(), 16);
}

#[test]
fn after_a_failed_sync_the_cache_has_bytes_that_no_later_sync_stores() {
    let (disk, file) = disk_with_file(0);
    file.write(0, &[2; 512]).unwrap();
    disk.fail_after(0, Fault::Once(Errno::IO));
    file.sync().unwrap_err();
    file.sync().unwrap();
    assert_eq!(disk.bytes("a")[0], 2);
    file.forget_cache().unwrap();
    assert_eq!(disk.bytes("a"), [1; 1024]);
}
