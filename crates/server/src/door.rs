//! The native door: turns one client's frames into calls on its session.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use tabletide_engine::{Publisher, Right, Sender, Session, User};
use tabletide_model::batch::Decoder;
use tabletide_model::{
    Code, Definition, Error, Follow, Result, Shape, Subject, Subscribe, ensure, error,
};
use tabletide_wire::{
    Answer, BundleDecoder, Call, Frame, Inbox, Message, Outbox, Publish, STREAMS,
};
use tokio::sync::{mpsc, oneshot};

pub(crate) use crate::access::Caller;
use crate::answer::{Owed, answer};
use crate::deliver::deliver;
use crate::link::{Link, Reader, Stream, lost, unexpected};
use crate::server::Shared;
use crate::{backup, login, push, query, share, upstreams};

/// Answers that a connection may be owed before it is no longer read.
const OWED: usize = 1024;

/// What a publisher may add before others have a turn, so that subscribers find it still in cache.
const TURN_BYTES: usize = 2 << 20;
/// Routing messages takes about this much longer than publishing their bytes.
const BUNDLE_WEIGHT: usize = 8;

struct Door {
    shared: Arc<Shared>,
    caller: Caller,
    session: Session,
    streams: HashMap<u32, (Publisher, Decoder)>,
    sender: Sender,
    bundles: BundleDecoder,
}

/// What a connection is given over to, once it is done with calls and publishes.
enum Purpose {
    Subscribe(Box<Subscribe>),
    Follow(Box<Follow>),
    Query(query::Request),
    Share(Box<(Subject, Definition, Shape)>),
    Backup,
}

pub(crate) async fn serve(shared: Arc<Shared>, stream: impl Stream, caller: Caller) {
    let mut link = Link::new(stream, Inbox::accepting(), Outbox::default());
    let Ok(_place) = shared.connections.try_acquire() else {
        return link.refuse(Shared::full()).await;
    };
    let first = match Box::pin(login::admit(&shared, &mut link, &caller)).await {
        Ok((visitor, Message::Peer(hello))) => {
            return visitor.serve_peer(link, |link| shared.mesh.accept(link, *hello)).await;
        }
        Ok((visitor, Message::Raft(first))) => {
            let Some(node) = shared.node.clone() else {
                return link
                    .refuse(error!(Invalid, "that server was started without --node"))
                    .await;
            };
            return visitor.serve_peer(link, |link| node.accept(link, first)).await;
        }
        other => other,
    };
    let served = async {
        let ((visitor, first), answering) = (first?, shared.drain.requests.hold());
        let mut door = Door::open(shared.clone(), first, caller, visitor.user)?;
        if shared.node.is_some() {
            link.writer.send(&Message::Nodes(door.session.nodes())).await?;
        }
        let (purpose, session) = (door.run(&mut link).await?, &door.session);
        let server = format!("{}:{}", door.caller.dialled, shared.alias);
        let (subscription, answer) = match purpose {
            Purpose::Subscribe(request) => {
                let (subscription, opened) =
                    link.writer.waiting(Box::pin(session.subscribe(*request))).await??;
                (subscription, Answer::Subscribed(opened, server))
            }
            Purpose::Follow(request) => {
                let (subscription, places) =
                    link.writer.waiting(Box::pin(session.follow(*request))).await??;
                (subscription, Answer::Places(places, server))
            }
            Purpose::Query(request) => {
                return query::run(&mut link, session, request).await.map(|()| None);
            }
            Purpose::Backup => {
                let silence = shared.silence_timeout;
                return backup::run(&mut link.writer, session, silence).await.map(|()| None);
            }
            Purpose::Share(request) => {
                drop(answering);
                return share::run(&mut link, session, *request).await.map(|()| None);
            }
        };
        link.writer.outbox.push(&Message::Answer(Ok(answer.into())));
        Ok(Some((subscription, door.session, shared.drain.deliveries.hold())))
    };
    match served.await {
        Ok(Some((subscription, _session, hold))) => {
            deliver(link, subscription, shared.silence_timeout, Some(hold)).await;
        }
        Err::<_, Error>(error) if error.code() != Code::Unavailable => link.refuse(error).await,
        _ => {}
    }
}

impl Door {
    fn open(
        shared: Arc<Shared>,
        first: Message,
        caller: Caller,
        user: Option<User>,
    ) -> Result<Self> {
        let session = match first {
            Message::Hello { project } => {
                shared.engine.session_of(user, &project, &caller.name, "native")?
            }
            Message::Offer { .. } => {
                return Err(error!(Denied, "that is a server, not a receiver"));
            }
            _ => return Err(unexpected()),
        };
        let (sender, bundles) = (session.sender(), BundleDecoder::default());
        Ok(Self { shared, caller, session, streams: HashMap::new(), sender, bundles })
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
        let (mut unread, drain) = (TURN_BYTES, self.shared.drain.requests.clone());
        let mut stopping = pin!(drain.begun());
        loop {
            let Frame { message, payload } = tokio::select! {
                biased;
                frame = reader.frame(), if !drain.has_begun() => frame?,
                () = &mut stopping => return Err(error!(Unavailable, "the server is stopping")),
            };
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
                }
                Message::Guest => self.session.be_guest(),
                Message::Hurry => place.send(Owed::Hurry),
                Message::Call(call) => {
                    let (reply, answer) = oneshot::channel();
                    place.send(Owed::Answer(answer));
                    let _ = reply.send(Box::pin(self.call(*call)).await);
                }
                Message::Bundle(head) => {
                    let (bundle, (reply, answer)) =
                        (self.bundles.bundle(head, payload)?, oneshot::channel());
                    place.send(Owed::Answer(answer));
                    let _ = reply.send(self.sender.send(&bundle).await.map(Answer::Sent));
                    unread = unread.saturating_sub(BUNDLE_WEIGHT * bundle.batch.body().len());
                }
                Message::Backup => return Ok(Purpose::Backup),
                Message::Follow(request) => return Ok(Purpose::Follow(request)),
                Message::Share(request) => return Ok(Purpose::Share(request)),
                Message::Subscribe(request) => return Ok(Purpose::Subscribe(request)),
                Message::Query { text, parameters } => {
                    return Ok(Purpose::Query(query::Request { text, parameters, payload }));
                }
                _ => return Err(unexpected()),
            }
            if unread == 0 {
                unread = TURN_BYTES;
                tokio::task::yield_now().await;
            }
        }
    }

    async fn call(&mut self, call: Call) -> Result<Answer> {
        let (session, done) = (&self.session, |()| Answer::Done);
        session.check_current()?;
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
            Call::Table(subject) => session.latest_table(&subject).await.map(Answer::Table),
            Call::Status => {
                // A node that cannot catch up is the very one to ask how things stand.
                let _ = session.catch_up().await;
                Ok(Answer::Status(session.status()))
            }
            Call::CheckLeads(subject, group) => {
                session.check_leads(&subject, Some(group)).await.map(done)
            }
            Call::ChangeCluster(change) => session.change_cluster(change).await.map(done),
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
            Call::Repattern(request) => {
                session.repattern(request).await.map(|places| Answer::Places(places, String::new()))
            }
            Call::Cover { project, pattern, on } => {
                session.cover(&project, &pattern, on).await.map(done)
            }
            Call::Covers => session.covers().map(Answer::Covers),
            Call::SubscribeTable(request) => {
                upstreams::subscribe(&self.shared, session, self.caller.ip, request)
                    .await
                    .map(Answer::Topic)
            }
            Call::UnsubscribeTable { upstream, remove_offset, raft_group } => {
                upstreams::unsubscribe(&self.shared, session, upstream, remove_offset, raft_group)
                    .await
                    .map(done)
            }
            Call::Release(release) => session.release(release).await.map(done),
            Call::Unsubscribe { subject, action, remove_offset } => {
                session.unsubscribe(&subject, action.as_deref(), remove_offset).await.map(done)
            }
            Call::PublishTable(request) => {
                session.check(Right::Subscribe, &request.subject)?;
                session.latest_table(&request.subject).await?;
                let route = push::route(&self.shared, &request.receiver, self.caller.ip).await?;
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
