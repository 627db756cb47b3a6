//! Keeps a request's body in a temporary file, so that all of it is checked before any is published.

use std::fs::File;
use std::io::{Seek, Write};
use std::pin::pin;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use futures::TryStreamExt;
use tabletide_model::{Error, Result, ensure, error};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::pauses;
use crate::refusal::Refusal;
use crate::workers::IMPORTS;

const BODY_BYTES: u64 = 1 << 30;
/// What gathers in memory before it is written.
const PIECE_BYTES: usize = 256 << 10;
/// The space for all bodies at once, in pieces: 4 GiB.
static SPACE: Semaphore = Semaphore::const_new(16 << 10);

pub(crate) struct Spooled {
    pub(crate) file: File,
    pub(crate) has_line_break: bool,
    _space: Vec<SemaphorePermit<'static>>,
}

pub(crate) async fn spool(body: Body, silence: Duration) -> Result<Spooled, Refusal> {
    check_size(body.size_hint().lower())?;
    let file = tempfile::tempfile().map_err(failed)?;
    let mut spooled = Spooled { file, has_line_break: false, _space: Vec::new() };
    let (mut chunks, mut piece, mut bytes) = (pin!(pauses::chunks(body, silence)), Vec::new(), 0);
    while let Some(chunk) = chunks.try_next().await.map_err(Refusal::of_body)? {
        bytes += chunk.len() as u64;
        check_size(bytes)?;
        piece.extend_from_slice(&chunk);
        if piece.len() >= PIECE_BYTES {
            spooled = spooled.write(std::mem::take(&mut piece)).await?;
        }
    }
    if bytes == 0 {
        return Err(
            error!(Invalid, "the request has no body; send CSV, JSON Lines or Arrow").into()
        );
    }
    let mut spooled = spooled.write(piece).await?;
    spooled.file.rewind().map_err(failed)?;
    Ok(spooled)
}

impl Spooled {
    async fn write(mut self, piece: Vec<u8>) -> Result<Self, Refusal> {
        let full = |_| Refusal::busy(error!(Limit, "the server is taking in too much; try again"));
        let pieces = piece.len().div_ceil(PIECE_BYTES) as u32;
        self._space.push(SPACE.try_acquire_many(pieces).map_err(full)?);
        self.has_line_break =
            self.has_line_break || piece.contains(&b'\n') || piece.contains(&b'\r');
        Ok(IMPORTS.run(move || self.file.write_all(&piece).map_err(failed).map(|()| self)).await?)
    }
}

fn check_size(bytes: u64) -> Result<()> {
    let most = BODY_BYTES >> 30;
    ensure!(bytes <= BODY_BYTES, Limit, "a body may have {most} GiB; use `tabletide publish`");
    Ok(())
}

fn failed(error: std::io::Error) -> Error {
    error!(Io, "cannot keep the body in a temporary file: {error}")
}
