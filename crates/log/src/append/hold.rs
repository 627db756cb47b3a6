//! Holds a log's files as they stand, for a backup. An open file outlives its deletion, and what
//! has been committed to a segment never changes, so nothing else has to wait for the copy.

use std::io;

use serde::Serialize;
use tabletide_model::{Result, ensure};

use super::Log;
use crate::disk::{BLOCK, Disk, File};
use crate::segment::{CHECKPOINT, Label, wrap};

/// One file of a backup.
pub struct Held {
    /// Its name in the folder.
    pub name: String,
    /// Its size in the backup.
    pub size: u64,
    /// Takes the place of the first bytes of `file`.
    head: Vec<u8>,
    file: Option<Box<dyn File>>,
}

impl Held {
    /// A file that only the backup has, as if it were [put beside](crate::Store::put_beside) the log.
    pub fn made(name: &str, value: &impl Serialize) -> Self {
        let head = wrap(value);
        Self { name: name.into(), size: head.len() as u64, head, file: None }
    }

    fn open(disk: &(dyn Disk + 'static), name: &str) -> io::Result<Self> {
        let file = disk.open(name, false)?;
        Ok(Self { name: name.into(), size: file.size()?, head: Vec::new(), file: Some(file) })
    }

    /// Up to `most` bytes from `at`.
    pub fn read(&self, at: u64, most: usize) -> Result<Vec<u8>> {
        let (name, length) = (&self.name, most.min((self.size - at) as usize));
        let head = self.head.get(at as usize..).unwrap_or_default();
        let mut bytes = head[..head.len().min(length)].to_vec();
        if let Some(file) = &self.file {
            let read = file.read(at + bytes.len() as u64, length - bytes.len(), &mut bytes);
            read.map_err(|error| tabletide_model::error!(Io, "cannot read {name}: {error}"))?;
        }
        ensure!(bytes.len() == length, Damaged, "{name} has been cut short");
        Ok(bytes)
    }
}

impl Log {
    /// The files of all that has been committed, and those of `beside` that exist. The checkpoint
    /// is first and the newest segment last, so no server starts on a copy that ends between them.
    pub fn hold(&self, beside: &[&str]) -> Result<Vec<Held>> {
        let disk = &*self.store.disk;
        // A segment is deleted only once it has been seen to be dead under this lock.
        let contents = self.store.contents.lock();
        let live = contents.live_bytes();
        let needed = contents.sealed.iter().filter(|(id, s)| s.suspect || live.contains_key(id));
        let others = [CHECKPOINT].iter().chain(beside).map(ToString::to_string);
        let mut held = Vec::new();
        for name in others.chain(needed.map(|(segment, _)| segment.to_string())) {
            match Held::open(disk, &name) {
                // What has gone is no reason to leave the rest without a backup.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                opened => held.push(opened.map_err(|error| disk.error(&name, &error))?),
            }
        }
        let (name, size) = (self.segment.to_string(), self.staged.end());
        let mut head = wrap(&Label { salt: self.segment.salt, synced: size });
        head.resize(BLOCK, 0);
        let newest = Held::open(disk, &name).map_err(|error| disk.error(&name, &error))?;
        held.push(Held { size, head, ..newest });
        Ok(held)
    }
}
