//! Carries one shared table's cycles over one connection.

use tabletide_engine::{PackedChange, Session};
use tabletide_model::batch::Decoder;
use tabletide_model::{Definition, Result, Shape, Subject, ensure};
use tabletide_wire::{Answer, Cycle, Frame, Message, take_last};

use crate::link::{Link, Stream, unexpected};

/// Of the parts of one cycle.
const CYCLE_BYTES: usize = 4 << 30;

/// Runs until the client closes the share or goes.
pub(crate) async fn run(
    link: &mut Link<impl Stream>,
    session: &Session,
    (subject, definition, shape): (Subject, Definition, Shape),
) -> Result<()> {
    let done = Message::Answer(Ok(Answer::Done.into()));
    let share = link.writer.waiting(Box::pin(session.share(subject, definition, shape))).await??;
    link.writer.send(&done).await?;
    let (mut decoder, mut parts, mut bytes) = (Decoder::default(), Vec::new(), 0);
    loop {
        let Frame { message, payload } = link.reader.frame().await?;
        match (message, payload) {
            (Message::Cycle(Cycle { head, with_ids, removed, last }), Some(mut payload)) => {
                let removed = take_last(&mut payload, removed as usize)?.to_vec();
                let ids = take_last(&mut payload, if with_ids { head.rows as usize } else { 0 })?
                    .to_vec();
                let batch = decoder.batch(&head, payload)?;
                bytes += batch.row_bytes() + 8 * (removed.len() + ids.len()) + 1024;
                let most = CYCLE_BYTES >> 30;
                ensure!(bytes <= CYCLE_BYTES, Limit, "a cycle may have at most {most} GiB");
                parts.push(PackedChange { removed, ids, batch });
                if last {
                    bytes = 0;
                    share.cycle(std::mem::take(&mut parts))?;
                    // Its subscribers may be served by this very thread.
                    tokio::task::yield_now().await;
                }
            }
            (Message::Hurry, _) => link.writer.send(&done).await?,
            (Message::End(Some(failure)), _) => share.fail(&failure),
            (Message::End(None), _) => {
                share.close();
                return link.writer.send(&done).await;
            }
            _ => return Err(unexpected()),
        }
    }
}
