//! One connection's state, and the bounds on its scripts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tabletide_engine::Session;
use tabletide_model::{Credentials, Result, Subject, TableInfo, ensure, error};

use crate::feed::Feed;
use crate::functions;
use crate::host::{Host, Site};
use crate::limits::{CONNECTION_BYTES, LOOP_STEPS, NESTING, SCRIPT_BYTES, SCRIPT_TIME};
use crate::puts::Puts;
use crate::value::{Object, Table, Tuple};

const PROJECT: &str = "default";
/// How long it computes before others have a turn.
const TURN: Duration = Duration::from_millis(1);

/// Whether the present request can give the connection over to a subscription.
#[derive(Default)]
pub(crate) enum Carrier {
    #[default]
    No,
    /// With the condition that came in a WebSocket's URL.
    Ready(Option<String>),
    Given(Box<Feed>),
}

pub(crate) struct Machine {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) site: Site,
    /// Or why it has none.
    session: Result<Session>,
    variables: HashMap<String, Object>,
    variable_bytes: usize,
    pub(crate) puts: Puts,
    pub(crate) carrier: Carrier,
    /// Whether nobody will hear the result of the present request's last publish.
    pub(crate) is_unheard: bool,
    pub(crate) printed: Vec<String>,
    pub(super) usage: Usage,
    turn_began: Instant,
}

/// What the present request has used.
pub(super) struct Usage {
    began: Instant,
    steps: usize,
    printed_bytes: usize,
    /// The values that wait for the rest of their expression.
    pub(super) held_bytes: usize,
    pub(super) depth: usize,
}

impl Default for Usage {
    fn default() -> Self {
        Self { began: Instant::now(), steps: 0, printed_bytes: 0, held_bytes: 0, depth: 0 }
    }
}

impl Machine {
    pub(crate) async fn new(host: Arc<dyn Host>, site: Site) -> Self {
        Self {
            session: host.session(PROJECT, None).await,
            host,
            site,
            variables: HashMap::new(),
            variable_bytes: 0,
            puts: Puts::default(),
            carrier: Carrier::No,
            is_unheard: false,
            printed: Vec::new(),
            usage: Usage::default(),
            turn_began: Instant::now(),
        }
    }

    pub(crate) fn begin_request(&mut self) {
        self.usage = Usage::default();
        self.printed.clear();
    }

    pub(crate) fn session(&self) -> Result<&Session> {
        self.session.as_ref().map_err(Clone::clone)
    }

    /// `USER@PROJECT` also chooses a project. After a failure, the connection may do nothing.
    pub(crate) async fn log_in(&mut self, mut login: Option<Credentials>) -> Result<()> {
        let mut project = PROJECT.to_owned();
        if let Some(Credentials { user, .. }) = &mut login
            && let Some(at) = user.rfind('@')
        {
            project = user.split_off(at).split_off(1);
        }
        self.puts.close().await;
        let login = login.filter(|login| !login.user.is_empty());
        self.session = self.host.session(&project, login).await;
        self.session().map(drop)
    }

    /// With all that a cluster has acknowledged.
    pub(crate) async fn info(&mut self, name: &str) -> Result<TableInfo> {
        let (session, subject) = (self.session()?.clone(), name.parse()?);
        session.latest_table(&subject).await
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&Object> {
        self.variables.get(name)
    }

    /// A variable, or else a table, or else a function.
    pub(crate) fn resolve(&self, name: &str) -> Result<Object> {
        if let Some(value) = self.variable(name) {
            return Ok(value.clone());
        }
        let function = |error: tabletide_model::Error| match functions::find(name) {
            Ok(function) => Ok(Object::Function(function.name, Tuple::default())),
            Err(_) if error.code() == tabletide_model::Code::NoSuchTable => {
                Err(error!(NoSuchTable, "there is no variable, table or function {name:.60}"))
            }
            Err(_) => Err(error),
        };
        let subject: Subject = name.parse()?;
        self.session()?.table(&subject).map(|_| Object::Shared(subject)).or_else(function)
    }

    pub(crate) fn set(&mut self, name: &str, value: Object) -> Result<()> {
        self.session()?;
        let before = self.variable(name).map_or(0, |old| name.len() + old.bytes());
        let bytes = self.variable_bytes - before + name.len() + value.bytes();
        self.check_memory(bytes)?;
        self.variable_bytes = bytes;
        self.variables.insert(name.into(), value);
        Ok(())
    }

    pub(crate) fn unset(&mut self, name: &str) {
        self.variable_bytes -=
            self.variables.remove(name).map_or(0, |old| name.len() + old.bytes());
    }

    pub(crate) fn unset_all(&mut self) {
        (self.variables, self.variable_bytes) = Default::default();
    }

    /// Counts a value until the expression or statement that it is in has ended.
    pub(super) fn hold(&mut self, value: Object) -> Result<Object> {
        self.usage.held_bytes += value.bytes();
        self.check_memory(self.variable_bytes).map(|()| value)
    }

    fn check_memory(&self, variable_bytes: usize) -> Result<()> {
        let (fits, most) =
            (variable_bytes + self.usage.held_bytes <= CONNECTION_BYTES, CONNECTION_BYTES >> 20);
        ensure!(fits, Limit, "a connection's values may have at most {most} MiB; undef some");
        Ok(())
    }

    /// Filters and `rpc` can nest in ways that a script's text does not show.
    pub(super) fn descend(&mut self) -> Result<()> {
        ensure!(self.usage.depth < 2 * NESTING, Limit, "calls are nested more than {NESTING} deep");
        self.usage.depth += 1;
        Ok(())
    }

    pub(super) async fn step(&mut self) -> Result<()> {
        self.usage.steps += 1;
        let fits = self.usage.steps <= LOOP_STEPS;
        ensure!(fits, Limit, "a script's loops may take at most {LOOP_STEPS} steps");
        self.breathe(Duration::ZERO).await
    }

    /// Waits so long, or lets others run if it has had its turn.
    pub(crate) async fn breathe(&mut self, pause: Duration) -> Result<()> {
        let now = Instant::now();
        let in_time = (now - self.usage.began).saturating_add(pause) <= SCRIPT_TIME;
        ensure!(in_time, Limit, "a script may run for at most {SCRIPT_TIME:?}");
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        } else if now - self.turn_began > TURN {
            tokio::task::yield_now().await;
            self.turn_began = Instant::now();
        }
        Ok(())
    }

    pub(crate) fn print(&mut self, value: &Object) -> Result<()> {
        let most = SCRIPT_BYTES >> 20;
        self.usage.printed_bytes += value.bytes();
        let fits = self.usage.printed_bytes <= SCRIPT_BYTES;
        ensure!(fits, Limit, "a script may print at most {most} MiB");
        self.printed.push(value.to_string());
        Ok(())
    }

    /// A table of the server's becomes its rows.
    pub(crate) async fn load(&mut self, value: Object) -> Result<Object> {
        let Object::Shared(subject) = value else { return Ok(value) };
        Box::pin(self.select_all(&subject)).await.map(Object::from)
    }

    /// A table's columns, with no more rows than it has here.
    pub(crate) fn outline(&self, table: &Object) -> Result<Arc<Table>> {
        match table {
            Object::Table(table) => Ok(table.clone()),
            Object::Shared(subject) => {
                Ok(Table::empty(&self.session()?.table(subject)?.definition.schema).into())
            }
            other => Err(other.not("a table")),
        }
    }
}
