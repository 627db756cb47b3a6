//! Holds a log's files as they stand, for a backup. An open file outlives its deletion, and what
//! has been committed to a segment never changes, so nothing else has to wait for the copy.

use std::io;

use serde::Serialize;
use tabletide_model::{Result, ensure};

use super::Log;
use crate::disk::{BLOCK, Disk, File};
use crate::record::{Header, Kind, Staged, encode};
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
    /// Takes the place of the last.
    tail: Vec<u8>,
}

impl Held {
    /// A file that only the backup has, as if it were [put beside](crate::Store::put_beside) the log.
    pub fn made(name: &str, value: &impl Serialize) -> Self {
        let head = wrap(value);
        Self { name: name.into(), size: head.len() as u64, head, file: None, tail: Vec::new() }
    }

    fn open(disk: &(dyn Disk + 'static), name: &str) -> io::Result<Self> {
        let (file, (head, tail)) = (disk.open(name, false)?, Default::default());
        Ok(Self { name: name.into(), size: file.size()?, head, file: Some(file), tail })
    }

    /// Up to `most` bytes from `at`.
    pub fn read(&self, at: u64, most: usize) -> Result<Vec<u8>> {
        let (name, start) = (&self.name, at as usize);
        let end = (start + most).min(self.size as usize);
        let tail_start = self.size as usize - self.tail.len();
        let within = |from: usize, to: usize| start.clamp(from, to)..end.clamp(from, to);
        let mut bytes = self.head[within(0, self.head.len())].to_vec();
        if let Some(file) = &self.file {
            let middle = within(self.head.len(), tail_start);
            let read = file.read(middle.start as u64, middle.len(), &mut bytes);
            read.map_err(|error| tabletide_model::error!(Io, "cannot read {name}: {error}"))?;
        }
        let tail = within(tail_start, self.size as usize);
        bytes.extend(&self.tail[tail.start - tail_start..tail.end - tail_start]);
        ensure!(bytes.len() == end - start, Damaged, "{name} has been cut short");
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
        held.push(self.hold_newest().map_err(|error| self.error(&error))?);
        Ok(held)
    }

    /// It ends with the last record that counts, and its label says so.
    fn hold_newest(&self) -> io::Result<Held> {
        let mut tail = Staged::new(self.segment.salt, self.applied_end());
        if self.store.is_replicated {
            // An entry is written before it is applied, so none of them says how far that has got.
            let body = encode(&self.ledger.applied);
            tail.push(&Header::new(Kind::Applied, 0, &body), &body);
        }
        let mut head = wrap(&Label { salt: self.segment.salt, synced: tail.end() });
        head.resize(BLOCK, 0);
        let file = Held::open(&*self.store.disk, &self.segment.to_string())?;
        Ok(Held { size: tail.end(), head, tail: tail.bytes, ..file })
    }
}
