//! Lets the logs of Raft groups share a folder with the server's own.

use std::io;
use std::sync::Arc;

use crate::{Disk, File};

/// The files of one Raft group, whose names begin with `groupN-`.
pub struct Prefixed {
    disk: Arc<dyn Disk>,
    prefix: String,
}

impl Prefixed {
    /// Sees only the files of `group`, by the rest of their names.
    pub fn new(disk: Arc<dyn Disk>, group: u32) -> Self {
        Self { disk, prefix: Self::prefix(group) }
    }

    /// What the names of a group's files begin with.
    pub fn prefix(group: u32) -> String {
        format!("group{group}-")
    }

    /// The groups that have any files on `disk`, in order.
    pub fn groups(disk: &dyn Disk) -> io::Result<Vec<u32>> {
        let number = |name: &String| name.strip_prefix("group")?.split_once('-')?.0.parse().ok();
        let groups: std::collections::BTreeSet<_> =
            disk.list()?.iter().filter_map(number).collect();
        Ok(groups.into_iter().collect())
    }

    fn whole(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

impl Disk for Prefixed {
    fn path(&self, name: &str) -> String {
        self.disk.path(&self.whole(name))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let own = |name: &String| name.strip_prefix(&self.prefix).map(Into::into);
        Ok(self.disk.list()?.iter().filter_map(own).collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.disk.create(&self.whole(name))
    }

    fn open(&self, name: &str, write: bool) -> io::Result<Box<dyn File>> {
        self.disk.open(&self.whole(name), write)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(&self.whole(from), &self.whole(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove(&self.whole(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.sync()
    }
}
