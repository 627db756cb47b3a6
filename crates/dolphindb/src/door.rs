//! Answers one connection's requests, in order.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use futures::{SinkExt, Stream, StreamExt};
use tabletide_model::{Code, Error, Outcome, Result, ensure, error, random_id};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, timeout, timeout_at};

use crate::codec::{Command, Flags, Input, Output, Request, Sink, Source, write_object};
use crate::host::{Host, Site, Stage};
use crate::limits::{STRANGER_BYTES, VALUE_BYTES};
use crate::script::{Carrier, Machine, parse_function, parse_script};
use crate::value::Object;

/// How long a connection is still read after its last reply. Closing it with input unread could
/// destroy that reply.
const LINGER: Duration = Duration::from_secs(2);

/// An error may quote what it was given.
const ERROR_BYTES: usize = 4096;

/// A connection of either kind.
pub struct Socket {
    pub(crate) input: Input,
    pub(crate) output: Output,
    filter: Option<String>,
}

impl Socket {
    /// One that is a stream of bytes.
    pub fn stream(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let (source, sink) = (Source::Stream(Box::new(reader)), Sink::Stream(Box::new(writer)));
        Self { input: Input::new(source), output: Output::new(sink), filter: None }
    }

    /// A WebSocket's binary messages, and the `filter` in its URL.
    pub fn messages(
        socket: impl Stream<Item = Bytes> + futures::Sink<Bytes> + Send + 'static,
        filter: Option<String>,
    ) -> Self {
        let (sink, source) = socket.split();
        let sink = Sink::Messages(Box::pin(sink.sink_map_err(drop)));
        Self {
            input: Input::new(Source::Messages(source.boxed())),
            output: Output::new(sink),
            filter,
        }
    }
}

/// Tells a connection why it is not served, and closes it.
pub async fn refuse(mut socket: Socket, why: Error) {
    let _ = socket.output.push(|out| reply(0, &Err(why), out));
    let _ = timeout(LINGER, async {
        let _ = socket.output.close().await;
        socket.input.closed().await;
    })
    .await;
}

/// Serves a connection until it closes.
pub async fn serve(mut socket: Socket, host: Arc<dyn Host>, site: Site) {
    let (answering, mut machine) = (host.hold(Stage::Requests), Machine::new(host, site).await);
    let ended = converse(&mut socket, &mut machine).await;
    machine.puts.close().await;
    drop(answering);
    match (ended, std::mem::take(&mut machine.carrier)) {
        (Ok(()), Carrier::Given(feed)) => {
            machine.unset_all();
            feed.carry(&mut socket.input, &mut socket.output).await;
        }
        (Err(why), _) if why.code() != Code::Unavailable => refuse(socket, why).await,
        _ => {}
    }
}

/// Returns when the connection has been given over to a subscription, or can be used no more.
async fn converse(socket: &mut Socket, machine: &mut Machine) -> Result<()> {
    // The SDKs read it as a signed number, and 0 means that there is none.
    let id = random_id() >> 33 | 1;
    let (host, mut deadline) = (machine.host.clone(), None);
    let mut stopping = host.begun(Stage::Requests);
    loop {
        let is_stranger = machine.session().is_err();
        deadline = is_stranger.then(|| deadline.unwrap_or(Instant::now() + machine.site.patience));
        let most_bytes = if is_stranger { STRANGER_BYTES } else { VALUE_BYTES };
        let turn = async {
            let request = tokio::select! {
                biased;
                () = &mut stopping => return Err(error!(Unavailable, "the server is stopping")),
                request = Request::read(&mut socket.input, most_bytes) => request,
            };
            let request = request.map_err(|error| match machine.session() {
                Err(stranger) if error.code() == Code::Limit => stranger,
                _ => error,
            });
            answer(socket, machine, id, request?).await
        };
        match deadline {
            Some(deadline) => {
                let late = |_| error!(Unauthenticated, "the connection did not log in in time");
                timeout_at(deadline, turn).await.map_err(late)??;
            }
            None => turn.await?,
        }
        if let Carrier::Given(_) = machine.carrier {
            return Ok(());
        }
    }
}

async fn answer(
    socket: &mut Socket,
    machine: &mut Machine,
    id: u64,
    request: Request,
) -> Result<()> {
    let Request { flags, takes_messages, command } = request;
    let is_heard = !flags.wants_no_reply() || matches!(command, Ok(Command::Connect(_)));
    machine.begin_request();
    let result = match command {
        Ok(command) => perform(socket, machine, command, flags).await,
        Err(error) => Err(error),
    };
    let result = match result {
        Ok(value) if is_heard => machine.load(value).await,
        other => other,
    };
    if flags.clears_variables() {
        machine.unset_all();
    }
    if !is_heard {
        result
            .inspect_err(|error| tracing::warn!("an asynchronous DolphinDB call failed: {error}"))
            .ok();
        return Ok(());
    }
    for line in machine.printed.drain(..).filter(|_| takes_messages) {
        socket.output.push(|out| {
            out.put_slice(format!("MSG\n{}\0", line.replace('\0', " ")).as_bytes());
            Ok(())
        })?;
    }
    if let Err(unsendable) = socket.output.push(|out| reply(id, &result, out)) {
        socket.output.push(|out| reply(id, &Err(unsendable), out))?;
    }
    // A feed sends the reply itself, so that it can be stopped meanwhile.
    if let Carrier::Given(_) = machine.carrier { Ok(()) } else { socket.output.flush().await }
}

async fn perform(
    socket: &mut Socket,
    machine: &mut Machine,
    command: Command,
    flags: Flags,
) -> Result<Object> {
    let (name, arguments) = match command {
        Command::Function(name, arguments) => (name, arguments),
        Command::Connect(login) if login.is_empty() => return Ok(Object::Void),
        Command::Connect(login) => {
            return machine.call(&parse_function("login")?, login).await.map(|_| Object::Void);
        }
        Command::Variables(all) => {
            return all
                .into_iter()
                .try_for_each(|(name, value)| machine.set(&name, value))
                .map(|()| Object::Void);
        }
        Command::Script(source) => {
            ensure!(
                !flags.is_other_language(),
                Invalid,
                "only DolphinDB's own language is supported"
            );
            machine.puts.settle().await;
            return machine.run_script(&parse_script(&source)?).await;
        }
    };
    let call = parse_function(&name)?;
    let has_no_port = || arguments.get(1).is_some_and(|port| port.as_integer() == Ok(0));
    if call.name() == "publishTable"
        && call.is_plain()
        && (flags.carries_subscription() || socket.output.is_websocket() && has_no_port())
    {
        machine.carrier = Carrier::Ready(socket.filter.clone());
    }
    // Only inserts are pipelined: anything else may look at what they have stored.
    let inserts = ["tableInsert", "append!"].contains(&call.name()) && call.is_plain();
    machine.is_unheard = inserts && flags.wants_no_reply();
    if !machine.is_unheard {
        machine.puts.settle().await;
    }
    let result = machine.call(&call, arguments).await;
    machine.is_unheard = false;
    if let Carrier::Ready(_) = machine.carrier {
        machine.carrier = Carrier::No;
    }
    result.map(|value| call.shown(value))
}

fn reply(id: u64, result: &Result<Object>, out: &mut Vec<u8>) -> Result<()> {
    let object = result.as_ref().ok().filter(|object| !matches!(object, Object::Void));
    let status = result.as_ref().map_or_else(error_line, |_| "OK".into());
    out.put_slice(format!("{id} {} 1\n{status}\n", u8::from(object.is_some())).as_bytes());
    object.map_or(Ok(()), |object| write_object(object, out))
}

/// The SDKs act on these tags: they go to the leader, or else try another node.
fn error_line(error: &Error) -> String {
    let line = match (error.code(), error.leader()) {
        // They would send the rows again.
        _ if error.outcome() == Some(Outcome::Unknown) => error.to_string(),
        (Code::NotLeader, Some(leader)) => format!("<NotLeader>{leader}:leader"),
        (Code::NotLeader, None) => format!("<DataNodeNotAvail>{error}"),
        _ => error.to_string(),
    };
    line[..line.floor_char_boundary(ERROR_BYTES)].replace(char::is_control, " ")
}
