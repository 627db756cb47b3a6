//! `DoPut` to a table: each batch is one publish.

use std::pin::pin;

use arrow_array::RecordBatch;
use arrow_flight::PutResult;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::json;
use tabletide_engine::{Publisher, Ticket};
use tabletide_model::batch::{CodeMaps, Packer};
use tabletide_model::convert::conform;
use tabletide_model::{
    Ack, Error, OpenWriter, Origin, Outcome, Result, Schema, Subject, error, limits, random_id,
};
use tokio::sync::mpsc;

use crate::call::Caller;
use crate::grpc::{Replies, encoded};
use crate::ipc::{Upload, check_values};

/// Acknowledgements that are kept for a client that is not reading them. Beyond these only the
/// newest is, which vouches for those before it.
const UNREAD: usize = 65_536;

/// A batch's number in its call, from 0, and its acknowledgement.
type Numbered = (usize, Ack);

pub(crate) struct Put {
    publisher: Publisher,
    writer: u64,
    sequence: u64,
    schema: Schema,
    zone: Option<String>,
    packer: Packer,
    maps: CodeMaps,
}

impl Put {
    pub(crate) async fn open(caller: &Caller, subject: Subject) -> Result<Self> {
        let (writer, zone) = (random_id(), caller.zone.clone());
        let request = OpenWriter { subject, writer, name: None, resume: None };
        let (mut publisher, opened) = caller.session.publisher(request).await?;
        publisher.share_memory(true);
        let (packer, maps) = Default::default();
        Ok(Self { publisher, writer, sequence: 0, schema: opened.schema, zone, packer, maps })
    }

    /// Publishes every batch, with many on their way to the disk at once, and stops at the first
    /// that fails. It runs by itself, whether or not anyone reads the acknowledgements.
    pub(crate) fn start(self, mut upload: Upload) -> impl Stream<Item = Result<Numbered>> + use<> {
        let (owe, owed) = mpsc::channel(limits::WINDOW_BATCHES);
        let (tell, told) = mpsc::channel(UNREAD);
        let reading = tokio::spawn(async move {
            if let Err(error) = self.read(&mut upload, &owe).await {
                let _ = owe.send(Err(error.with_outcome(Outcome::NotWritten))).await;
            }
            tokio::spawn(upload.discard());
        });
        tokio::spawn(settle(received(owed), tell));
        // A task that has panicked also closes its channel, which must not pass for success.
        let panicked = stream::once(reading).filter_map(async |read| {
            let failed = error!(Io, "the server failed on a batch: {}", read.err()?);
            Some(Err(failed.with_outcome(Outcome::Unknown)))
        });
        received(told).chain(panicked)
    }

    async fn read(mut self, upload: &mut Upload, owe: &mpsc::Sender<Result<Ticket>>) -> Result<()> {
        conform(&RecordBatch::new_empty(upload.schema().await?), &self.schema, None)?;
        while let Some(data) = upload.next().await? {
            let Ok(place) = owe.reserve().await else { break };
            place.send(Ok(self.publish(&data)?));
            self.publisher.room().await;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn publish(&mut self, data: &RecordBatch) -> Result<Ticket> {
        check_values(data.num_rows().saturating_mul(self.schema.columns().len()))?;
        let columns = conform(data, &self.schema, self.zone.as_deref())?;
        let batch = self.packer.pack(&self.schema, &columns, &mut self.maps)?;
        // Flight never retries, so the table need not remember earlier answers.
        let (writer, sequence) = (self.writer, self.sequence);
        let origin = Origin { writer, sequence, unacknowledged: 0, position: None };
        self.sequence += 1;
        Ok(self.publisher.publish(batch, origin, None))
    }
}

fn received<T>(mut receiver: mpsc::Receiver<T>) -> impl Stream<Item = T> {
    stream::poll_fn(move |context| receiver.poll_recv(context))
}

/// Awaits each ticket in turn, and passes the answers on without waiting for their reader.
async fn settle(owed: impl Stream<Item = Result<Ticket>>, tell: mpsc::Sender<Result<Numbered>>) {
    let (mut untold, mut failure) = (None, None::<Error>);
    {
        let mut acks = pin!(owed.and_then(|ticket| ticket).enumerate());
        while failure.is_none() {
            tokio::select! {
                biased;
                Ok(place) = tell.reserve(), if untold.is_some() => {
                    place.send(Ok(untold.take().expect("it is there")));
                }
                ack = acks.next() => match ack {
                    Some((nth, Ok(ack))) => untold = Some((nth, ack)),
                    Some((nth, Err(e))) => failure = Some(e.within(format_args!("batch {nth}"))),
                    None => break,
                },
            }
        }
    }
    for last in untold.map(Ok).into_iter().chain(failure.map(Err)) {
        let _ = tell.send(last).await;
    }
}

/// Answers each batch with its offsets.
pub(crate) fn acknowledge(put: Put, upload: Upload) -> Replies {
    let result = |(batch, Ack { offsets, duplicates }): Numbered| {
        let offsets = [offsets.start, offsets.end];
        let ack = json!({ "batch": batch, "offsets": offsets, "duplicates": duplicates });
        encoded(&PutResult { app_metadata: ack.to_string().into() })
    };
    put.start(upload).map_ok(result).err_into().boxed()
}
