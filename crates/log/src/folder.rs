//! The real disk: a folder that one server holds at a time.

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tabletide_model::{Result, error};

use crate::disk::{BLOCK, Disk, File};

/// A data folder, locked for as long as this lives.
pub struct Folder {
    path: PathBuf,
    handle: fs::File,
}

impl Folder {
    /// Makes the folder if it is missing, and locks it.
    pub fn lock(path: &Path) -> Result<Self> {
        let failed = |e: io::Error| error!(Io, "cannot use {} as a folder: {e}", path.display());
        let absolute = std::path::absolute(path).map_err(failed)?;
        make_folder(&absolute).map_err(failed)?;
        let handle = fs::File::open(&absolute).map_err(failed)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: absolute, handle }),
            Err(TryLockError::Error(e)) => Err(failed(e)),
            Err(TryLockError::WouldBlock) => Err(error!(
                FolderInUse,
                "another server is using {}; stop it, or choose another folder",
                path.display()
            )),
        }
    }

    fn file(
        &self,
        name: &str,
        options: &mut OpenOptions,
        write: bool,
    ) -> io::Result<Box<dyn File>> {
        let path = self.path.join(name);
        let file = options.read(true).write(write).mode(0o600).open(&path)?;
        let direct = write.then(|| open_direct(&path)).flatten();
        Ok(Box::new(OsFile { file, direct, aligned: Mutex::default() }))
    }
}

/// A new folder's own name must be synced too, or a power cut could take it with all it holds.
fn make_folder(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    make_folder(parent)?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    fs::File::open(parent)?.sync_all()
}

/// A handle that passes the page cache by, which takes a fifth off a small sync.
#[cfg(target_os = "linux")]
fn open_direct(path: &Path) -> Option<fs::File> {
    let direct = rustix::fs::OFlags::DIRECT.bits() as i32;
    OpenOptions::new().write(true).custom_flags(direct).open(path).ok()
}

#[cfg(not(target_os = "linux"))]
fn open_direct(_: &Path) -> Option<fs::File> {
    None
}

impl Disk for Folder {
    fn path(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        fs::read_dir(&self.path)?.map(|entry| entry.map(name)).collect()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.file(name, OpenOptions::new().create(true).truncate(true), true)
    }

    fn open(&self, name: &str, write: bool) -> io::Result<Box<dyn File>> {
        self.file(name, &mut OpenOptions::new(), write)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }
}

struct OsFile {
    file: fs::File,
    direct: Option<fs::File>,
    /// Direct writes need their bytes at a block's boundary in memory too.
    aligned: Mutex<Vec<u8>>,
}

impl File for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read(&self, mut at: u64, mut length: usize, into: &mut Vec<u8>) -> io::Result<()> {
        into.reserve_exact(length);
        while length > 0 {
            let room = &mut into.spare_capacity_mut()[..length];
            let read = rustix::io::pread(&self.file, room, at)?.0.len();
            if read == 0 {
                break;
            }
            // SAFETY: the read has just filled this many bytes after the end.
            unsafe { into.set_len(into.len() + read) };
            at += read as u64;
            length -= read;
        }
        Ok(())
    }

    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, at)
    }

    fn write_blocks(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        let Some(direct) = &self.direct else { return self.write(at, bytes) };
        let mut aligned = self.aligned.lock();
        if aligned.len() < bytes.len() + BLOCK {
            aligned.resize(bytes.len() + BLOCK, 0);
        }
        let start = aligned.as_ptr().align_offset(BLOCK);
        let blocks = &mut aligned[start..][..bytes.len()];
        blocks.copy_from_slice(bytes);
        match direct.write_all_at(blocks, at) {
            // The device's own blocks are larger than ours.
            Err(e) if e.kind() == io::ErrorKind::InvalidInput => self.write(at, bytes),
            other => other,
        }
    }

    #[cfg(target_os = "linux")]
    fn write_early(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.write(at, bytes)?;
        let fd = std::os::fd::AsRawFd::as_raw_fd(&self.file);
        // SAFETY: it takes no pointers. It does not wait, so any failure is left for the sync.
        unsafe {
            libc::sync_file_range(fd, at as _, bytes.len() as _, libc::SYNC_FILE_RANGE_WRITE)
        };
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    #[cfg(target_os = "linux")]
    fn allocate(&self, size: u64) -> io::Result<()> {
        match rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::empty(), 0, size) {
            Err(rustix::io::Errno::OPNOTSUPP) => self.write(0, &vec![0; size as usize]),
            other => Ok(other?),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn forget_cache(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed)?;
        Ok(())
    }
}
