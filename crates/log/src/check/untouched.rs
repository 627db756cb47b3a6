//! A disk that takes every change and makes none, so that a start can be rehearsed on it.

use std::io;
use std::sync::Arc;

use crate::disk::{Disk, File};

/// Reads another disk, and only reads it.
pub struct Untouched(pub Arc<dyn Disk>);

/// Without a file, it is an empty one.
struct Unwritten(Option<Box<dyn File>>);

impl Disk for Untouched {
    fn path(&self, name: &str) -> String {
        self.0.path(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn create(&self, _: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Unwritten(None)))
    }

    fn open(&self, name: &str, write: bool) -> io::Result<Box<dyn File>> {
        match self.0.open(name, false) {
            // Its caller believes that it has just made it.
            Err(error) if write && error.kind() == io::ErrorKind::NotFound => self.create(name),
            opened => Ok(Box::new(Unwritten(Some(opened?)))),
        }
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl File for Unwritten {
    fn size(&self) -> io::Result<u64> {
        self.0.as_ref().map_or(Ok(0), |file| file.size())
    }

    fn read(&self, at: u64, length: usize, into: &mut Vec<u8>) -> io::Result<()> {
        self.0.as_ref().map_or(Ok(()), |file| file.read(at, length, into))
    }

    fn write(&self, _: u64, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn forget_cache(&self) -> io::Result<()> {
        Ok(())
    }
}
