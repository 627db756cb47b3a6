//! Receives a backup into a new folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use arrow_buffer::Buffer;
use tabletide_model::{Error, Result, ensure, error};
use tabletide_wire::{Answer, Frame, Message};

use crate::Client;
use crate::link::{Link, unexpected};

impl Client {
    /// Copies the server's stored data, of all projects and as it is now, to a new folder on this
    /// machine that a server can start on. The folder gets its name only once it is whole and synced.
    /// `progress` is told how many bytes have come, and of how many.
    pub fn backup(&self, folder: &Path, mut progress: impl FnMut(u64, u64)) -> Result<()> {
        let folder = std::path::absolute(folder).map_err(failed(folder))?;
        let is_free = folder.symlink_metadata().is_err() || fs::remove_dir(&folder).is_ok();
        ensure!(is_free, Invalid, "{} exists; name a new folder for the backup", folder.display());
        let unfinished = folder.with_added_extension("unfinished");
        ensure!(
            !unfinished.exists(),
            Invalid,
            "{} is a backup that is running or was killed; wait for it, or delete it",
            unfinished.display()
        );
        DirBuilder::new().mode(0o700).create(&unfinished).map_err(failed(&folder))?;
        let received = self.dial().and_then(|link| receive(link, &unfinished, &mut progress));
        let named = received.and_then(|()| name(&unfinished, &folder).map_err(failed(&folder)));
        named.inspect_err(|_| drop(fs::remove_dir_all(&unfinished)))
    }
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |e| error!(Io, "cannot write {}: {e}", path.display())
}

fn name(unfinished: &Path, folder: &Path) -> io::Result<()> {
    File::open(unfinished)?.sync_all()?;
    fs::rename(unfinished, folder)?;
    folder.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

fn receive(mut link: Link, folder: &Path, progress: &mut dyn FnMut(u64, u64)) -> Result<()> {
    link.outbox.push(&Message::Backup);
    link.flush()?;
    let Message::Answer(answer) = link.reply(None)? else { return Err(unexpected()) };
    let Answer::Files(files) = *answer? else { return Err(unexpected()) };
    let (mut done, total) = (0, files.iter().map(|file| file.1).fold(0, u64::saturating_add));
    for (name, mut left) in files {
        ensure!(!name.contains('/'), Protocol, "the server named a file outside the backup");
        let path = folder.join(name);
        let made = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let mut file = made.map_err(failed(&path))?;
        while left > 0 {
            let piece = next_piece(&mut link)?;
            let length = left.min(piece.len() as u64);
            file.write_all(&piece[..length as usize]).map_err(failed(&path))?;
            (left, done) = (left - length, done + length);
            progress(done, total);
        }
        file.sync_all().map_err(failed(&path))?;
    }
    matches!(link.reply(None)?, Message::End(None)).then_some(()).ok_or_else(unexpected)
}

fn next_piece(link: &mut Link) -> Result<Buffer> {
    loop {
        match link.receive(None)? {
            Some(Frame { message: Message::Results, payload: Some(piece) }) => return Ok(piece),
            Some(Frame { message: Message::Heartbeat, .. }) => {}
            Some(Frame { message: Message::End(Some(error)), .. }) => return Err(error),
            _ => return Err(unexpected()),
        }
    }
}
