//! Carries one query's result over one connection.

use std::pin::pin;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::writer::StreamEncoder;
use tabletide_engine::Session;
use tabletide_model::batch::{Decoder, Head};
use tabletide_model::{Result, Schema};
use tabletide_wire::{Message, Outbox};

use crate::link::{Link, Stream, Writer, unexpected};

/// A larger batch goes in several frames.
const RESULT_FRAME_BYTES: usize = 32 << 20;

pub(crate) struct Request {
    pub(crate) text: String,
    pub(crate) parameters: Option<Box<(Schema, Head)>>,
    pub(crate) payload: Option<Buffer>,
}

/// Runs until the result has been sent or the client has gone.
pub(crate) async fn run(
    link: &mut Link<impl Stream>,
    session: &Session,
    request: Request,
) -> Result<()> {
    tokio::select! {
        sent = send(&mut link.writer, session, request) => sent,
        frame = link.reader.frame() => frame.and(Err(unexpected())),
    }
}

async fn send(writer: &mut Writer<impl Stream>, session: &Session, request: Request) -> Result<()> {
    let mut parameters = Vec::new();
    if let Some((schema, head)) = request.parameters.as_deref() {
        let batch = Decoder::default().batch(head, request.payload.ok_or_else(unexpected)?)?;
        parameters = batch.to_arrow(schema)?.columns().to_vec();
    }
    let mut query = writer.waiting(pin!(session.sql(&request.text, parameters))).await??;
    let mut encoder = StreamEncoder::try_new(&query.schema())?;
    let mut next = Some(RecordBatch::new_empty(query.schema()));
    while let Some(batch) = next {
        frame(&mut writer.outbox, encoder.encode(&batch)?);
        writer.flush().await?;
        next = writer.waiting(pin!(query.next())).await??;
    }
    writer.send(&Message::End(None)).await
}

fn frame(outbox: &mut Outbox, buffers: Vec<Buffer>) {
    let (mut parts, mut room) = (Vec::new(), RESULT_FRAME_BYTES);
    let mut push = |parts: &[Buffer]| {
        outbox.push_rows(&Message::Results, &parts.iter().map(Some).collect::<Vec<_>>());
    };
    for mut buffer in buffers {
        while buffer.len() > room {
            parts.push(buffer.slice_with_length(0, room));
            buffer.advance(room);
            push(&std::mem::take(&mut parts));
            room = RESULT_FRAME_BYTES;
        }
        room -= buffer.len();
        parts.push(buffer);
    }
    push(&parts);
}
