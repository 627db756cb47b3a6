//! The client, and its calls that are one request and one answer.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use parking_lot::Mutex;
use tabletide_access::{Connector, Credentials, Tls};
use tabletide_model::{
    Ack, Code, Column, Definition, Endpoint, Filter, Offset, PublishTable, Result, Start, Status,
    Subject, TableInfo, Value, ensure,
};
use tabletide_wire::{Answer, Call, Message};

use crate::link::{Backoff, Link, NODE_SILENCE, is_lost, unexpected};
use crate::publish::Connection;
use crate::search::{Nodes, Tried};
use crate::subscribe::Control;
use crate::transport::{Tcp, Transport, Unix};
use crate::{
    Handler, Handling, Replay, ReplayOptions, SubscribeOptions, Subscription, Writer, WriterOptions,
};

/// Connections that are kept for later calls.
const IDLE_CONNECTIONS: usize = 128;

/// How a client behaves.
#[derive(Clone, Debug)]
pub struct Options {
    /// The project of every table that it names.
    pub project: String,
    /// Its name, by which a sorted pool chooses: an underscore and its process id, unless it is given.
    pub name: String,
    /// Who it is, to a server that has users.
    pub credentials: Option<Credentials>,
    /// How its connections are protected. By default those beyond loopback have TLS.
    pub tls: Tls,
    /// The zone of published times that have none, for columns that have one, and the reverse.
    pub zone: Option<String>,
    /// How long a call tries to reach a server that is away.
    pub connect_timeout: Duration,
    /// How long a publish may go unacknowledged, reconnecting meanwhile, before it fails.
    pub publish_timeout: Duration,
    /// How long a server that owes us something may be silent before the connection is made anew.
    pub silence_timeout: Duration,
    /// Whether it turns to the other nodes of its server's cluster, for replicated tables.
    pub failover: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            project: "default".into(),
            name: format!("_{}", std::process::id()),
            credentials: None,
            tls: Tls::default(),
            zone: None,
            connect_timeout: Duration::from_secs(2),
            publish_timeout: Duration::from_secs(30),
            silence_timeout: Duration::from_secs(10),
            failover: true,
        }
    }
}

/// The optional arguments of [`Client::publish_table`].
#[derive(Clone, Debug, Default)]
pub struct PushOptions {
    /// Tells this push from others of the same table to the same receiver.
    pub action: Option<String>,
    /// Where to start.
    pub start: Start,
    /// Only rows whose filter column passes.
    pub filter: Option<Filter>,
    /// Whether to leave a push that exists as it is, rather than fail.
    pub allow_exists: bool,
    /// Whether to start at the next new row, rather than fail, if the start has been trimmed.
    pub reset_offset: bool,
}

/// A client of one project on one server. Clones share it, and any thread may use it.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    transport: Box<dyn Transport>,
    connector: Connector,
    options: Options,
    pub(crate) nodes: Arc<Nodes>,
    idle: Mutex<Vec<Connection>>,
    subscriptions: Mutex<Vec<Weak<Control>>>,
    pub(crate) enabled_commands: Mutex<Vec<String>>,
}

impl Client {
    /// Connects to the first of `HOST:PORT[,…]` that answers, or to `unix:PATH`.
    pub fn connect(addresses: &str) -> Result<Self> {
        Self::connect_with(addresses, Options::default())
    }

    /// As [`connect`](Self::connect), with options.
    pub fn connect_with(addresses: &str, options: Options) -> Result<Self> {
        match addresses.strip_prefix("unix:") {
            Some(path) => Self::over(Unix(path.into()), options),
            None => Self::over(Tcp::new(addresses)?, options),
        }
    }

    /// Connects over any transport.
    pub fn over(transport: impl Transport + 'static, mut options: Options) -> Result<Self> {
        // It is added to the time now, so `Duration::MAX` would overflow.
        options.publish_timeout = options.publish_timeout.min(Duration::from_secs(u32::MAX.into()));
        tabletide_model::check_name("project", &options.project, "-.")?;
        tabletide_model::check_client_name(&options.name)?;
        let (transport, (idle, subscriptions, enabled_commands)) =
            (Box::new(transport), Default::default());
        let connector = Connector::new(options.tls.clone())?;
        let client = Self(Arc::new(Shared {
            transport,
            connector,
            options,
            nodes: Arc::default(),
            idle,
            subscriptions,
            enabled_commands,
        }));
        client.put_back(Connection::new(client.dial()?));
        Ok(client)
    }

    /// How it behaves.
    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// One attempt at a new connection, to its home or as a guest of another node.
    pub(crate) fn dial_node(&self, node: Option<&Endpoint>) -> Result<Link> {
        let Shared { transport, connector, options, nodes, .. } = &*self.0;
        let dialled =
            node.map_or_else(|| transport.dial(), |at| Tcp::to(vec![at.clone()]).dial())?;
        let node_silence = if options.failover { NODE_SILENCE } else { Duration::MAX };
        let most = if nodes.is_cluster() { node_silence } else { Duration::MAX };
        let mut link = Link::dialled(dialled, connector, options.silence_timeout.min(most))?;
        (link.node, link.nodes) = (node.cloned(), Some(nodes.clone()));
        link.node_silence = node_silence;
        options.credentials.iter().try_for_each(|credentials| link.log_in(credentials))?;
        link.outbox.push(&Message::Hello { project: options.project.clone() });
        node.inspect(|_| link.outbox.push(&Message::Guest));
        link.flush().map(|()| link)
    }

    /// A new connection to its home.
    pub(crate) fn dial(&self) -> Result<Link> {
        let (began, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            match self.dial_node(None) {
                Err(error)
                    if is_lost(&error) && began.elapsed() < self.options().connect_timeout =>
                {
                    crate::interrupt::sleep(backoff.next())?;
                }
                other => return other,
            }
        }
    }

    /// The newest that suits.
    pub(crate) fn idle_connection(
        &self,
        now: Option<Instant>,
        suits: impl Fn(&Connection) -> bool,
    ) -> Option<Connection> {
        let take = || {
            let mut idle = self.0.idle.lock();
            idle.iter().rposition(&suits).map(|nth| idle.remove(nth))
        };
        std::iter::from_fn(take).find_map(|mut idle| idle.is_usable(now).then_some(idle))
    }

    pub(crate) fn put_back(&self, connection: Connection) {
        let mut idle = self.0.idle.lock();
        if idle.len() < IDLE_CONNECTIONS {
            idle.push(connection);
        }
    }

    pub(crate) fn call(&self, call: Call) -> Result<Answer> {
        self.call_within(call, self.options().connect_timeout)
    }

    /// A server that is away is given `patience`.
    pub(crate) fn call_within(&self, call: Call, patience: Duration) -> Result<Answer> {
        self.search(patience, |search| self.try_call(search.node.as_ref(), call.clone()))
    }

    /// For a call that means nothing at another node.
    pub(crate) fn call_at(&self, node: Option<&Endpoint>, call: Call) -> Result<Answer> {
        self.search(self.options().connect_timeout, |_| match self.try_call(node, call.clone()) {
            Tried::Untaken(error) if error.code() == Code::NotLeader => Tried::Taken(Err(error)),
            other => other,
        })
    }

    fn try_call(&self, node: Option<&Endpoint>, call: Call) -> Tried<Answer> {
        let idle = self.idle_connection(None, |idle| idle.link.node.as_ref() == node);
        let mut connection =
            match idle.map_or_else(|| self.dial_node(node).map(Connection::new), Ok) {
                Ok(connection) => connection,
                Err(error) => return Tried::Untaken(error),
            };
        let only_looks = matches!(call, Call::Status | Call::Table(_));
        match connection.link.call(call, None) {
            Ok(answer) => {
                self.put_back(connection);
                answer.into()
            }
            Err(error) if only_looks && self.0.nodes.is_cluster() => Tried::Untaken(error),
            Err(error) => Tried::Taken(Err(error)),
        }
    }

    fn table_call(&self, call: Call) -> Result<TableInfo> {
        let Answer::Table(table) = self.call(call)? else { return Err(unexpected()) };
        Ok(table)
    }

    /// Makes a table. It is an error if one of that name exists.
    pub fn create_table(&self, table: &str, definition: Definition) -> Result<TableInfo> {
        self.table_call(Call::CreateTable { subject: table.parse()?, definition, exist_ok: false })
    }

    /// Makes a table, unless one that was made in the same way exists.
    pub fn ensure_table(&self, table: &str, definition: Definition) -> Result<TableInfo> {
        self.table_call(Call::CreateTable { subject: table.parse()?, definition, exist_ok: true })
    }

    /// Adds a column at the end. Earlier rows, and publishers that leave it out, give null.
    /// Writers and subscriptions that are open keep the columns that they had.
    pub fn add_column(&self, table: &str, column: Column) -> Result<TableInfo> {
        self.table_call(Call::AddColumn { subject: table.parse()?, column })
    }

    /// Deletes the rows before an offset. Only with `force` may that pass a saved position.
    pub fn trim(&self, table: &str, before: Offset, force: bool) -> Result<TableInfo> {
        self.table_call(Call::Trim { subject: table.parse()?, before, force, identity: None })
    }

    /// As [`trim`](Self::trim), but fails if the table's offsets no longer belong to `identity`.
    #[cfg(feature = "archive")]
    pub(crate) fn trim_same(
        &self,
        table: &str,
        identity: tabletide_model::Identity,
        before: Offset,
        force: bool,
    ) -> Result<TableInfo> {
        self.table_call(Call::Trim {
            subject: table.parse()?,
            before,
            force,
            identity: Some(identity),
        })
    }

    /// Deletes a table with its rows and saved positions, and ends its subscriptions.
    pub fn drop_table(&self, table: &str) -> Result<()> {
        self.table_call(Call::DropTable(table.parse()?)).map(drop)
    }

    /// One table as it stands.
    pub fn table(&self, table: &str) -> Result<TableInfo> {
        self.table_call(Call::Table(table.parse()?))
    }

    /// The project's tables, by name.
    pub fn tables(&self) -> Result<Vec<TableInfo>> {
        self.status().map(|status| status.tables)
    }

    /// The project's tables, and their subscribers with their lag.
    pub fn status(&self) -> Result<Status> {
        let Answer::Status(status) = self.call(Call::Status)? else { return Err(unexpected()) };
        Ok(status)
    }

    /// Publishes all the rows or none, and waits until they are safe. Columns match by name.
    /// An error's [`outcome`](crate::Error::outcome) says whether they may have been written.
    pub fn publish(&self, table: &str, data: &RecordBatch) -> Result<Ack> {
        Connection::publish(self, table, &|stream| {
            stream.pack(data, self.options().zone.as_deref())
        })
    }

    /// As [`publish`](Self::publish), for one row given in the order of the columns.
    pub fn publish_row(&self, table: &str, row: &[Value]) -> Result<Ack> {
        Connection::publish(self, table, &|stream| {
            stream.pack_row(row, self.options().zone.as_deref())
        })
    }

    /// A pipelined writer.
    pub fn writer(&self, table: &str) -> Result<Writer> {
        self.writer_with(table, WriterOptions::default())
    }

    /// As [`writer`](Self::writer), with options.
    pub fn writer_with(&self, table: &str, options: WriterOptions) -> Result<Writer> {
        Writer::open(self, table.parse()?, options)
    }

    /// Subscribes to a table, to the messages of a subject, or to all that meets a pattern.
    /// Whatever is published or sent after this returns will be delivered.
    pub fn subscribe(&self, subject: &str, options: SubscribeOptions) -> Result<Subscription> {
        self.keep(Subscription::open(self, Subject::pattern(subject)?, options)?)
    }

    /// Subscribes to any number of subjects and patterns, which [can be changed](crate::Patterns)
    /// later. What meets several comes once.
    pub fn subscribe_all(
        &self,
        subjects: &[impl AsRef<str>],
        options: SubscribeOptions,
    ) -> Result<Subscription> {
        self.keep(Subscription::open_patterns(self, subjects, options)?)
    }

    fn keep(&self, subscription: Subscription) -> Result<Subscription> {
        let mut subscriptions = self.0.subscriptions.lock();
        subscriptions.retain(|control| control.strong_count() > 0);
        subscriptions.push(Arc::downgrade(subscription.control()));
        Ok(subscription)
    }

    /// Subscribes, and gives the deliveries to a handler on a thread of its own.
    pub fn subscribe_with(
        &self,
        table: &str,
        options: SubscribeOptions,
        handler: Handler,
    ) -> Result<Handling> {
        handler.start(self.subscribe(table, options)?)
    }

    /// Ends the subscription or group with this action, wherever it is, or with `None` this client's own
    /// that have no action. Rows that wait to be handled are dropped, and once this has returned
    /// no handler starts. `remove_offset` says whether the saved position is deleted.
    pub fn unsubscribe(
        &self,
        table: &str,
        action: Option<&str>,
        remove_offset: bool,
    ) -> Result<()> {
        let subject = Subject::pattern(table)?;
        let mut own: Vec<_> =
            self.0.subscriptions.lock().iter().filter_map(Weak::upgrade).collect();
        own.retain(|control| control.is(&subject, action) && control.stop());
        own.iter().try_for_each(|control| control.release())?;
        let Some(action) = action else {
            ensure!(
                !own.is_empty(),
                NoSuchSubscription,
                "this client has no subscription to {subject} without an action; name the action"
            );
            return Ok(());
        };
        self.call(Call::Unsubscribe { subject, action: Some(action.into()), remove_offset })
            .map(drop)
    }

    /// Ends every client's subscriptions to a table that have no action.
    pub fn unsubscribe_unnamed(&self, table: &str) -> Result<()> {
        let call = Call::Unsubscribe {
            subject: Subject::pattern(table)?,
            action: None,
            remove_offset: true,
        };
        self.call(call).map(drop)
    }

    /// Has the server push a table to a [`Receiver`](crate::Receiver), which need not be up yet,
    /// and returns the table's column names.
    pub fn publish_table(
        &self,
        host: &str,
        port: u16,
        table: &str,
        options: PushOptions,
    ) -> Result<Vec<String>> {
        let PushOptions { action, start, filter, allow_exists, reset_offset } = options;
        let (receiver, subject) = (Endpoint { host: host.into(), port }, table.parse()?);
        let request =
            PublishTable { receiver, subject, action, start, filter, allow_exists, reset_offset };
        let Answer::Columns(schema) = self.call(Call::PublishTable(request))? else {
            return Err(unexpected());
        };
        Ok(schema.columns().iter().map(|column| column.name.clone()).collect())
    }

    /// Ends a push.
    pub fn stop_publish_table(
        &self,
        host: &str,
        port: u16,
        table: &str,
        action: Option<&str>,
    ) -> Result<()> {
        let (receiver, subject) = (Endpoint { host: host.into(), port }, table.parse()?);
        self.call(Call::StopPublishTable { receiver, subject, action: action.map(Into::into) })
            .map(drop)
    }

    /// The rows that the tables have now, merged in order of time.
    pub fn replay(&self, tables: &[&str], options: ReplayOptions) -> Result<Replay> {
        Replay::open(self, tables, options)
    }
}
