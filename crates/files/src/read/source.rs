//! Where bytes come from, and which format they are in.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tabletide_model::{Error, Result, error};

use super::InputFormat;
use crate::escape_controls;

pub(super) type Bytes = Box<dyn Read + Send>;
pub(super) type Progress<'a> = &'a mut dyn FnMut(u64, Option<u64>);

pub(super) const ARROW_FILE: &[u8] = b"ARROW1\0\0";
const MAGIC: [(&[u8], Result<InputFormat, &str>); 7] = [
    (b"PAR1\x15", Ok(InputFormat::Parquet)),
    (ARROW_FILE, Ok(InputFormat::Arrow)),
    (b"\xff\xff\xff\xff", Ok(InputFormat::Arrow)),
    (b"\x1f\x8b", Err("compressed with gzip; pipe it through gunzip")),
    (b"\x28\xb5\x2f\xfd", Err("compressed with zstd; pipe it through zstd -d")),
    (b"PK\x03\x04", Err("a zip archive or a workbook; unpack it, or save the sheet as CSV")),
    (b"\xd0\xcf\x11\xe0", Err("a workbook; save the sheet as CSV")),
];

/// What to read.
pub enum Input {
    /// A file, or a named pipe.
    Path(PathBuf),
    /// Standard input, which may be a redirected file.
    Stdin,
    /// Any other bytes, treated as a pipe.
    Reader(Box<dyn Read + Send>),
    /// A file that a client has sent to a server, which must outlive whatever is in it. Arrow is
    /// held to the [bounds on messages](crate::ipc). Parquet, which has none, is refused.
    Upload(File),
}

/// An opened input.
pub(super) struct Source {
    /// The first bytes, which `body` still includes.
    pub(super) head: Vec<u8>,
    pub(super) body: Body,
    extension: Option<String>,
}

pub(super) enum Body {
    File(Region),
    Pipe(Bytes),
}

/// A regular file as it was when opened. Each clone reads on its own.
#[derive(Clone)]
pub(super) struct Region {
    pub(super) file: Arc<File>,
    at: u64,
    end: u64,
}

impl Source {
    pub(super) fn open(input: Input) -> Result<Self> {
        let (body, extension) = match input {
            Input::Reader(reader) => (Ok(Body::Pipe(reader)), None),
            Input::Upload(file) => (Body::of(file).map_err(failed), None),
            Input::Stdin => {
                let stdin = io::stdin().as_fd().try_clone_to_owned();
                (stdin.map(File::from).and_then(Body::of).map_err(failed), None)
            }
            Input::Path(path) => {
                let body = File::open(&path).and_then(Body::of).map_err(|error| {
                    error!(Io, "cannot read {}: {error}", escape_controls(&path.to_string_lossy()))
                });
                (body, extension(&path))
            }
        };
        let (head, body) = match body? {
            Body::File(region) => (head(&mut region.clone())?, Body::File(region)),
            Body::Pipe(mut pipe) => {
                let head = head(&mut pipe)?;
                (head.clone(), Body::Pipe(Box::new(Cursor::new(head).chain(pipe))))
            }
        };
        Ok(Self { head, body, extension })
    }

    /// The format, if the first bytes or the extension tell it.
    pub(super) fn format(&self) -> Result<Option<InputFormat>> {
        if let Some((_, format)) = MAGIC.iter().find(|(magic, _)| self.head.starts_with(magic)) {
            return format.map(Some).map_err(|what| error!(Invalid, "the file is {what}"));
        }
        Ok(match self.extension.as_deref() {
            Some("jsonl" | "ndjson" | "json") => Some(InputFormat::Jsonl),
            Some("parquet") => Some(InputFormat::Parquet),
            Some("arrow" | "arrows" | "feather") => Some(InputFormat::Arrow),
            _ => None,
        })
    }
}

impl Body {
    fn of(mut file: File) -> io::Result<Self> {
        match file.metadata()? {
            regular if regular.is_file() && regular.len() > 0 => {
                let at = file.stream_position()?.min(regular.len());
                Ok(Self::File(Region { file: file.into(), at, end: regular.len() }))
            }
            folder if folder.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            _ => Ok(Self::Pipe(Box::new(file))),
        }
    }

    /// Copies a pipe to a temporary file, so that it can be read more than once.
    pub(super) fn spool(self, progress: Progress) -> Result<Region> {
        let mut pipe = match self {
            Self::File(region) => return Ok(region),
            Self::Pipe(pipe) => pipe,
        };
        let failed = |error| error!(Io, "cannot copy the input to a temporary file: {error}");
        let (mut file, mut end) = (tempfile::tempfile().map_err(failed)?, 0);
        loop {
            match io::copy(&mut pipe.by_ref().take(1 << 20), &mut file).map_err(failed)? {
                0 => return Ok(Region { file: file.into(), at: 0, end }),
                copied => end += copied,
            }
            progress(end, None);
        }
    }
}

impl Region {
    /// Bytes not yet read.
    pub(super) fn len(&self) -> u64 {
        self.end - self.at
    }
}

impl Read for Region {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.len().min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.at)?;
        if count == 0 && wanted > 0 {
            return Err(io::Error::other("it shrank while it was being read"));
        }
        self.at += count as u64;
        Ok(count)
    }
}

pub(super) fn failed(error: io::Error) -> Error {
    error!(Io, "cannot read the file: {error}")
}

fn extension(path: &Path) -> Option<String> {
    Some(path.extension()?.to_str()?.to_ascii_lowercase())
}

/// Reads no further than it takes to tell the format, since a live pipe may have no more yet.
fn head(bytes: &mut dyn Read) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    while MAGIC.iter().any(|(magic, _)| magic.len() > head.len() && magic.starts_with(&head)) {
        if bytes.take(1).read_to_end(&mut head).map_err(failed)? == 0 {
            break;
        }
    }
    Ok(head)
}
