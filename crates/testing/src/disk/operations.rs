//! A simulated disk as the log sees it.

use std::io::{self, ErrorKind};

use tabletide_log::{Disk, File};

use super::contents::Inode;
use super::{SimulatedDisk, State};

struct SimulatedFile {
    disk: SimulatedDisk,
    inode: usize,
}

impl State {
    fn find(&self, name: &str) -> io::Result<usize> {
        self.contents.names.get(name).copied().ok_or(ErrorKind::NotFound.into())
    }

    /// The size that a file can grow to.
    fn room(&self, inode: usize) -> usize {
        let free = self.capacity.saturating_sub(self.contents.used());
        free.saturating_add(self.contents.inodes[inode].cached.len())
    }
}

impl Disk for SimulatedDisk {
    fn path(&self, name: &str) -> String {
        format!("simulated/{name}")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.begin_reading().map(|state| state.contents.names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        let contents = &mut self.begin()?.contents;
        let inode = contents.names.get(name).copied().unwrap_or_else(|| {
            contents.inodes.push(Inode::default());
            contents.name(contents.inodes.len() - 1, None, Some(name));
            contents.inodes.len() - 1
        });
        contents.inodes[inode].resize(0);
        Ok(Box::new(SimulatedFile { disk: self.clone(), inode }))
    }

    fn open(&self, name: &str, _: bool) -> io::Result<Box<dyn File>> {
        let inode = self.begin_reading()?.find(name)?;
        Ok(Box::new(SimulatedFile { disk: self.clone(), inode }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.begin()?;
        state.find(from).map(|inode| state.contents.name(inode, Some(from), Some(to)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.begin()?;
        state.find(name).map(|inode| state.contents.name(inode, Some(name), None))
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.await_sync();
        state.operate()?;
        if !state.ignores_syncs {
            state.contents.store_names(|| true);
        }
        Ok(())
    }
}

impl File for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.begin_reading()?.contents.inodes[self.inode].cached.len() as u64)
    }

    fn read(&self, at: u64, length: usize, into: &mut Vec<u8>) -> io::Result<()> {
        let Inode { cached, unreadable, .. } =
            &self.disk.begin_reading()?.contents.inodes[self.inode];
        let [start, end] = [at as usize, at as usize + length].map(|at| at.min(cached.len()));
        if start < unreadable.end && unreadable.start < end {
            return Err(rustix::io::Errno::IO.into());
        }
        into.extend_from_slice(&cached[start..end]);
        Ok(())
    }

    /// On a full disk, what fits is written.
    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.disk.begin()?;
        let fits = state.room(self.inode).saturating_sub(at as usize).min(bytes.len());
        if fits > 0 {
            state.contents.inodes[self.inode].write(at as usize, &bytes[..fits]);
        }
        if fits < bytes.len() { Err(rustix::io::Errno::NOSPC.into()) } else { Ok(()) }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.begin()?.contents.inodes[self.inode].resize(size as usize);
        Ok(())
    }

    /// If it fails, the sectors are marked clean as Linux marks them, and no later sync stores them.
    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.await_sync();
        let operated = state.operate();
        let crashed = state.has_crashed();
        let inode = &mut state.contents.inodes[self.inode];
        match operated {
            Ok(()) if !state.ignores_syncs => inode.store(|| true),
            Err(_) if !crashed => inode.dirty.clear(),
            _ => {}
        }
        operated
    }

    fn forget_cache(&self) -> io::Result<()> {
        self.disk.begin()?.contents.inodes[self.inode].forget_cache();
        Ok(())
    }
}
