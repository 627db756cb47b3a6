//! A subscription's events as DolphinDB's stream messages.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::BufMut;
use tabletide_engine::{Delivery, Event, Offsets, Subscription};
use tabletide_model::{Code, Error, Offset, Result, Schema, Subscribe, ensure, error};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::codec::{Cells, Input, Output, Sink, write_object, write_tuple_head};
use crate::feeds::{Entry, Listed, Way};
use crate::host::{Host, Stage};
use crate::script::Machine;
use crate::value::{Object, Table, Type, Vector};

const MESSAGE_ROWS: usize = 8192;
/// Messages gather up to this size before they are sent.
const SEND_BYTES: usize = 256 << 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a subscriber has to take the reason why its subscription has ended.
const LAST_WORD: Duration = Duration::from_secs(1);

pub(crate) struct Feed {
    subscription: Subscription,
    schema: Schema,
    types: Vec<Type>,
    topic: String,
    host: Arc<dyn Host>,
    /// Whether any rows have been taken from the subscription.
    has_begun: bool,
    /// Last, so that the subscription has ended by the time that it is off the list.
    listed: Listed,
}

impl Feed {
    pub(crate) async fn open(
        machine: &mut Machine,
        request: Subscribe,
        topic: String,
        listed: Listed,
    ) -> Result<Self> {
        let (session, host) = (machine.session()?.clone(), machine.host.clone());
        let (subscription, opened) = session.subscribe(request).await?;
        ensure!(
            !opened.has_ids,
            Invalid,
            "the rows of {} change, so it is no stream table",
            opened.subject
        );
        listed.entry.reach(opened.start.offset);
        let types = Table::empty(&opened.schema).types();
        Ok(Self {
            subscription,
            schema: opened.schema,
            types,
            topic,
            host,
            has_begun: false,
            listed,
        })
    }

    /// Where its subscriber listens, if it does.
    pub(crate) fn dialled(&self) -> Option<SocketAddr> {
        let Way::Dialled(address) = self.listed.entry.subscriber.way else { return None };
        Some(address)
    }

    /// The Python SDK does. It alone names its host so on a connection of its own.
    fn takes_empty_messages(&self) -> bool {
        matches!(&self.listed.entry.subscriber.way, Way::Own(named) if named.host == "localhost")
    }

    /// Runs it on the subscriber's own connection.
    pub(crate) async fn carry(mut self, input: &mut Input, output: &mut Output) {
        let why = tokio::select! {
            biased;
            why = self.ended() => why,
            () = input.closed() => return,
            Err(why) = self.deliver(output) => why,
        };
        self.report(&why);
        // The JavaScript SDK takes a string for an error. The others only see the connection close.
        let text = Object::text(format!("error: {}", why.message()));
        if output.is_websocket()
            && output.push(|out| self.message(-1, out, |out| write_object(&text, out))).is_ok()
        {
            drop(self);
            let _ = timeout(LAST_WORD, output.close()).await;
        }
    }

    /// Runs it on a connection to the subscriber. Nothing says which rows have arrived, so it
    /// dials again only until some have been sent. After that, the subscriber must say where it is.
    pub(crate) async fn push(mut self, address: SocketAddr, patience: Duration) {
        let ended = self.ended();
        let attempts = async {
            let mut pause = FIRST_PAUSE;
            loop {
                let why = self.attempt(address, patience).await;
                if self.has_begun || why.code() != Code::Unavailable {
                    return why;
                }
                sleep(pause).await;
                pause = (2 * pause).min(LONGEST_PAUSE);
            }
        };
        let why = tokio::select! {
            biased;
            why = ended => why,
            why = attempts => why,
        };
        self.report(&why);
    }

    async fn attempt(&mut self, address: SocketAddr, patience: Duration) -> Error {
        let Ok(Ok(stream)) = timeout(patience, TcpStream::connect(address)).await else {
            return error!(Unavailable, "the subscriber cannot be reached");
        };
        let _ = stream.set_nodelay(true);
        let ((mut reader, writer), mut byte) = (stream.into_split(), [0]);
        let mut output = Output::new(Sink::Stream(Box::new(writer)));
        tokio::select! {
            biased;
            // A subscriber never speaks, so whatever does is declining.
            heard = reader.read(&mut byte) => match heard {
                Ok(0) => error!(Closed, "the subscriber has closed the connection"),
                _ => error!(Unavailable, "the subscriber has declined"),
            },
            Err(why) = self.deliver(&mut output) => why,
        }
    }

    fn ended(&self) -> impl Future<Output = Error> + use<> {
        let (handle, entry): (_, Entry) = (self.subscription.handle(), self.listed.entry.clone());
        async move {
            tokio::select! {
                why = handle.ended() => why,
                _ = entry.stopped.wait() => error!(Closed, "the subscription was stopped"),
            }
        }
    }

    fn report(&self, why: &Error) {
        if ![Code::Closed, Code::Unavailable].contains(&why.code()) {
            let address = &self.listed.entry.subscriber.address;
            tracing::warn!("the subscription of {address} to {} has ended: {why}", self.topic);
        }
    }

    async fn deliver(&mut self, output: &mut Output) -> Result<std::convert::Infallible> {
        let columns = Object::from(Table::empty(&self.schema));
        output.push(|out| self.message(-1, out, |out| write_object(&columns, out)))?;
        if self.takes_empty_messages() && !output.is_websocket() {
            // Or it would not know where it is until its first row, and come back at the end.
            let none = Object::tuple(
                Table::empty(&self.schema).columns.into_iter().map(Object::Vector).collect(),
            )?;
            let before = self.listed.entry.last_sent();
            output.push(|out| self.message(before, out, |out| write_object(&none, out)))?;
        }
        let (mut hold, mut has_all) = (Some(self.host.hold(Stage::Deliveries)), false);
        let host = self.host.clone();
        let mut stopping = host.begun(Stage::Deliveries);
        loop {
            output.flush().await?;
            let event = tokio::select! {
                biased;
                event = self.subscription.next() => event?,
                () = &mut stopping, if has_all && hold.is_some() => {
                    hold = None;
                    continue;
                }
            };
            let (deliveries, scanned) = match event {
                Event::Rows { deliveries, scanned, caught_up } => {
                    has_all = caught_up;
                    (deliveries, scanned)
                }
                Event::Gap(lost) => {
                    let (first, last) = (lost.start, lost.end - 1);
                    return Err(error!(
                        Gap,
                        "offsets {first} to {last} were trimmed before they were sent"
                    ));
                }
                _ => return Err(error!(Closed, "the table has no more rows")),
            };
            for delivery in &deliveries {
                self.has_begun = true;
                self.send(delivery, output).await?;
            }
            self.listed.entry.reach(scanned);
            if deliveries.is_empty() {
                // With nothing to send, no socket would make it give others a turn.
                tokio::task::yield_now().await;
            }
        }
    }

    async fn send(&mut self, delivery: &Delivery, output: &mut Output) -> Result<()> {
        let rows = delivery.batch.to_arrow(&self.schema)?;
        let each = self.types.iter().zip(rows.columns());
        let columns = each.map(|(&kind, array)| Cells::new(&Vector::from_stored(kind, array)?));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        // A listening SDK takes one row only as scalars.
        let takes_scalars = self.dialled().is_some();
        for (run, last) in runs(&delivery.offsets, rows.num_rows()) {
            let write = |out: &mut Vec<u8>| {
                write_tuple_head(columns.len(), out);
                columns.iter().try_for_each(|column| match takes_scalars && run.len() == 1 {
                    true => column.write_row(run.start, out),
                    false => column.write_vector(run.clone(), out),
                })
            };
            output.push(|out| self.message(last as i64, out, write))?;
            if output.waiting_bytes() >= SEND_BYTES {
                output.flush().await?;
            }
        }
        Ok(())
    }

    fn message(
        &self,
        id: i64,
        out: &mut Vec<u8>,
        write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        out.put_u8(1);
        out.put_i64_le(now.as_nanos() as i64);
        out.put_i64_le(id);
        out.put_slice(self.topic.as_bytes());
        out.put_u8(0);
        write(out)
    }
}

/// The rows of each message, and the offset of its last, which is its id. The SDKs number rows
/// back from that, so a message has only rows that were next to each other in the table.
fn runs(offsets: &Offsets, rows: usize) -> impl Iterator<Item = (Range<usize>, Offset)> + Send {
    let mut start = 0;
    std::iter::from_fn(move || {
        let most = (start < rows).then(|| rows.min(start + MESSAGE_ROWS))?;
        let (end, last) = match offsets {
            Offsets::From(first) => (most, first + most as Offset - 1),
            Offsets::Each(each) => {
                let end =
                    (start + 1..most).find(|&row| each[row] != each[row - 1] + 1).unwrap_or(most);
                (end, each[end - 1])
            }
        };
        Some((std::mem::replace(&mut start, end)..end, last))
    })
}
