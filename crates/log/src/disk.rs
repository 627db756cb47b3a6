//! All that the log asks of a disk. Tests supply one that fails and forgets.

use std::io;

use tabletide_model::{Code, Error};

/// The unit of [`File::write_blocks`].
pub const BLOCK: usize = 4096;

/// One flat folder. Changes to its names are safe only after [`sync`](Self::sync).
pub trait Disk: Send + Sync {
    /// How a message should name the file.
    fn path(&self, name: &str) -> String;
    /// The names of its files.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes an empty file for writing, or empties one that exists.
    fn create(&self, name: &str) -> io::Result<Box<dyn File>>;
    /// Opens a file.
    fn open(&self, name: &str, write: bool) -> io::Result<Box<dyn File>>;
    /// Gives a file another name at one stroke, replacing any file of that name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Deletes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the folder's names safe.
    fn sync(&self) -> io::Result<()>;
}

/// An open file. Changes to its bytes and size are safe only after [`sync`](Self::sync).
pub trait File: Send + Sync {
    /// Its size in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Appends to `into` the `length` bytes from `at`, or as many as the file has.
    fn read(&self, at: u64, length: usize, into: &mut Vec<u8>) -> io::Result<()>;
    /// Writes all of `bytes`.
    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()>;
    /// Writes a few whole blocks that are about to be synced.
    fn write_blocks(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.write(at, bytes)
    }
    /// Writes bytes that will be synced with others, and may start them on their way to the disk.
    fn write_early(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.write(at, bytes)
    }
    /// Sets its size.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Grows it to `size`, taking the space now.
    fn allocate(&self, size: u64) -> io::Result<()> {
        self.write(0, &vec![0; size as usize])
    }
    /// Makes its bytes and size safe.
    fn sync(&self) -> io::Result<()>;
    /// Makes later reads come from the disk. After a failed sync, the cache may hold bytes that
    /// the disk never got.
    fn forget_cache(&self) -> io::Result<()>;
}

impl dyn File {
    pub(crate) fn read_all(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read(0, self.size()? as usize, &mut bytes).map(|()| bytes)
    }
}

/// What a file is called until it is whole. Any that recovery finds is deleted.
pub(crate) const UNFINISHED: &str = ".tmp";

impl dyn Disk {
    /// Makes a file that has its name only once it is whole and synced.
    pub(crate) fn put<T>(
        &self,
        name: &str,
        fill: impl FnOnce(&dyn File) -> io::Result<T>,
    ) -> io::Result<T> {
        let unfinished = format!("{name}{UNFINISHED}");
        let made = self.create(&unfinished).and_then(|file| {
            let filled = fill(&*file)?;
            file.sync()?;
            self.rename(&unfinished, name).map(|()| filled)
        });
        let filled = made.inspect_err(|_| drop(self.remove(&unfinished)))?;
        self.sync().map(|()| filled)
    }

    pub(crate) fn remove_if_there(&self, name: &str) -> io::Result<()> {
        self.remove(name).or_else(|e| (e.kind() == io::ErrorKind::NotFound).then_some(()).ok_or(e))
    }

    pub(crate) fn error(&self, name: &str, error: &io::Error) -> Error {
        let code = if is_full(error) { Code::DiskFull } else { Code::Io };
        Error::new(code, format!("{}: {error}", self.path(name)))
    }
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
