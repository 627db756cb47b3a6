//! The native door: turns one client's frames into calls on its session.

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;

use tabletide_engine::{Publisher, Session};
use tabletide_model::batch::Decoder;
use tabletide_model::{Code, Error, Result, Subscribe, ensure, error};
use tabletide_wire::{Answer, Call, Frame, Inbox, Message, Outbox, Publish, STREAMS};
use tokio::sync::{mpsc, oneshot};

use crate::answer::{Owed, answer};
use crate::deliver::deliver;
use crate::link::{Link, Reader, Stream, lost, unexpected};
use crate::server::Shared;
use crate::{push, query};

/// Answers that a connection may be owed before it is no longer read.
const OWED: usize = 1024;

/// What a publisher may add before others have a turn, so that subscribers find it still in cache.
const TURN_BYTES: usize = 2 << 20;

pub(crate) struct Caller {
    /// How `status` names it.
    pub(crate) name: String,
    pub(crate) ip: IpAddr,
    /// The address at which it reached the server.
    pub(crate) dialled: String,
}

struct Door {
    shared: Arc<Shared>,
    caller: Caller,
    session: Session,
    streams: HashMap<u32, (Publisher, Decoder)>,
}

/// What a connection is given over to, once it is done with calls and publishes.
enum Purpose {
    Subscribe(Box<Subscribe>),
    Query(query::Request),
}

pub(crate) async fn serve(shared: Arc<Shared>, stream: impl Stream, caller: Caller) {
    let mut link = Link::new(stream, Inbox::accepting(), Outbox::default());
    let Ok(_place) = shared.connections.try_acquire() else {
        return link.refuse(Shared::full()).await;
    };
    let served = async {
        let mut door = Door::open(shared.clone(), &mut link.reader, caller).await?;
        match door.run(&mut link).await? {
            Purpose::Subscribe(request) => {
                let opening = door.session.subscribe(*request);
                let (subscription, opened) = link.writer.waiting(pin!(opening)).await??;
                let server = format!("{}:{}", door.caller.dialled, shared.alias);
                let answer = Answer::Subscribed(opened, server);
                link.writer.outbox.push(&Message::Answer(Ok(answer.into())));
                Ok(Some((subscription, door.session)))
            }
            Purpose::Query(request) => {
                query::run(&mut link, &door.session, request).await.map(|()| None)
            }
        }
    };
    match served.await {
        Ok(Some((subscription, _session))) => {
            deliver(link, subscription, shared.silence_timeout).await;
        }
        Err::<_, Error>(error) if error.code() != Code::Unavailable => link.refuse(error).await,
        _ => {}
    }
}

impl Door {
    async fn open(
        shared: Arc<Shared>,
        reader: &mut Reader<impl Stream>,
        caller: Caller,
    ) -> Result<Self> {
        let session = match reader.message_within(shared.silence_timeout).await? {
            Message::Hello { project } => {
                shared.engine.session(&project, &caller.name, "native")?
            }
            Message::Offer { .. } => {
                return Err(error!(Denied, "that is a server, not a receiver"));
            }
            _ => return Err(unexpected()),
        };
        Ok(Self { shared, caller, session, streams: HashMap::new() })
    }

    /// Serves calls and publishes until the connection is given a purpose, or ends.
    async fn run<S: Stream>(&mut self, link: &mut Link<S>) -> Result<Purpose> {
        let (owe, owed) = mpsc::channel(OWED);
        let mut answering = pin!(answer(&mut link.writer, owed));
        // Answers are looked at first, so those that this turn makes wait for the next, and
        // subscribers get their rows before publishers get their acknowledgements.
        let request = tokio::select! {
            biased;
            answered = &mut answering => return answered.and(Err(lost("no more can be sent"))),
            request = self.read(&mut link.reader, owe) => request,
        };
        answering.await.and(request)
    }

    async fn read(
        &mut self,
        reader: &mut Reader<impl Stream>,
        owe: mpsc::Sender<Owed>,
    ) -> Result<Purpose> {
        let mut unread = TURN_BYTES;
        loop {
            let Frame { message, payload } = reader.frame().await?;
            let place = owe.reserve().await.map_err(lost)?;
            match message {
                Message::Publish(Publish { stream, origin, retry_from, unhurried, head }) => {
                    let alone = self.streams.len() == 1;
                    let (publisher, decoder) =
                        self.streams.get_mut(&stream).ok_or_else(unexpected)?;
                    let batch = decoder.batch(&head, payload.ok_or_else(unexpected)?)?;
                    unread = unread.saturating_sub(batch.body().len());
                    publisher.share_memory(alone);
                    let ticket = publisher.publish(batch, origin, retry_from);
                    place.send(Owed::Ack { ticket, unhurried });
                    publisher.room().await;
                    if unread == 0 {
                        unread = TURN_BYTES;
                        tokio::task::yield_now().await;
                    }
                }
                Message::Hurry => place.send(Owed::Hurry),
                Message::Call(call) => {
                    let (reply, answer) = oneshot::channel();
                    place.send(Owed::Answer(answer));
                    let _ = reply.send(Box::pin(self.call(*call)).await);
                }
                Message::Subscribe(request) => return Ok(Purpose::Subscribe(request)),
                Message::Query { text, parameters } => {
                    return Ok(Purpose::Query(query::Request { text, parameters, payload }));
                }
                _ => return Err(unexpected()),
            }
        }
    }

    async fn call(&mut self, call: Call) -> Result<Answer> {
        let (session, done) = (&self.session, |()| Answer::Done);
        match call {
            Call::CreateTable { subject, definition, exist_ok } => {
                session.create_table(subject, definition, exist_ok).await.map(Answer::Table)
            }
            Call::AddColumn { subject, column } => {
                session.add_column(&subject, column).await.map(Answer::Table)
            }
            Call::Trim { subject, before, force, identity } => {
                session.trim(&subject, before, force, identity).await.map(Answer::Table)
            }
            Call::DropTable(subject) => session.drop_table(&subject).await.map(Answer::Table),
            Call::Table(subject) => session.table(&subject).map(Answer::Table),
            Call::Status => Ok(Answer::Status(session.status())),
            Call::Publisher { stream, request } => {
                ensure!(
                    (stream as usize) < STREAMS,
                    Limit,
                    "a connection may have {STREAMS} writers"
                );
                let (publisher, opened) = session.publisher(request).await?;
                self.streams.insert(stream, (publisher, Decoder::default()));
                Ok(Answer::Writer(opened))
            }
            Call::Release(release) => session.release(release).await.map(done),
            Call::Unsubscribe { subject, action, remove_offset } => {
                session.unsubscribe(&subject, action.as_deref(), remove_offset).await.map(done)
            }
            Call::PublishTable(request) => {
                session.table(&request.subject)?;
                let route =
                    push::resolve(&request.receiver, self.caller.ip, &self.shared.allow_push)
                        .await?;
                let (schema, new) = session.publish_table(request, route).await?;
                if let Some(new) = new {
                    tokio::spawn(push::run(new, self.shared.silence_timeout));
                }
                Ok(Answer::Columns(schema))
            }
            Call::StopPublishTable { receiver, subject, action } => {
                session.stop_publish_table(receiver, &subject, action.as_deref()).await.map(done)
            }
        }
    }
}
