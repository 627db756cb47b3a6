//! Carries a backup over one connection: the list of its files, and then their bytes.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arrow_buffer::Buffer;
use tabletide_engine::Session;
use tabletide_log::Held;
use tabletide_model::Result;
use tabletide_wire::{Answer, Message};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::link::{Stream, Writer, lost};

const PIECE_BYTES: usize = 1 << 20;
/// The client syncs each file, so it may be quiet for this many times as long as a subscriber.
const PATIENCE: u32 = 4;

/// A client that stops reading is dropped, since its backup holds the space of deleted files.
pub(crate) async fn run(
    writer: &mut Writer<impl Stream>,
    session: &Session,
    silence: Duration,
) -> Result<()> {
    let files = writer.waiting(pin!(session.backup())).await??;
    let list = files.iter().map(|file| (file.name.clone(), file.size)).collect();
    writer.outbox.push(&Message::Answer(Ok(Answer::Files(list).into())));
    for file in files.into_iter().map(Arc::new) {
        for at in (0..file.size).step_by(PIECE_BYTES) {
            session.check_admin()?;
            let file = file.clone();
            let piece = writer.waiting(spawn_blocking(move || read(&file, at))).await?;
            writer.outbox.push_rows(&Message::Results, &[Some(&piece.map_err(lost)??)]);
            timeout(silence.saturating_mul(PATIENCE), writer.flush()).await.map_err(lost)??;
        }
    }
    writer.outbox.push(&Message::End(None));
    timeout(silence, writer.flush()).await.map_err(lost)?
}

/// A file's last piece is padded, as every payload is.
fn read(file: &Held, at: u64) -> Result<Buffer> {
    let mut bytes = file.read(at, PIECE_BYTES)?;
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    Ok(Buffer::from_vec(bytes))
}
