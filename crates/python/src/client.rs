//! The client and the embedded server. Tables and their status cross as the command's JSON.

use std::path::PathBuf;

use pyo3::prelude::*;
use tabletide::{status_json, table_json};
use tabletide_client::{
    self as rust, Ack, ArchiveOptions, Offset, ReplayOptions, Result, TableInfo,
};
use tabletide_server::Config;

use crate::arrow::{Capsules, Chunks, Columns};
use crate::error::not_written;
use crate::held::Slot;
use crate::options::{self, Definition, Options, Push, Subscribe, Time, Type, Upstream};
use crate::query::Query;
use crate::reader::Replay;
use crate::row::Reading;
use crate::sender::{self, Message};
use crate::subscription::Subscription;
use crate::wait::wait;

#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Server(Slot<tabletide_server::Server>);

#[pymethods]
impl Server {
    #[new]
    fn new(py: Python, folder: Option<PathBuf>, alias: String) -> PyResult<Self> {
        let server = wait(py, || {
            let config = folder.map_or_else(|| Ok(Config::default()), Config::at)?;
            tabletide_server::Server::open(Config { alias, ..config })
        })?;
        Ok(Self(Slot::new("server", server)))
    }

    fn client(&self, py: Python, options: Options) -> PyResult<Client> {
        self.0.with(py, |server| server.client(options.into())).map(Client::from)
    }

    fn listen(&self, py: Python, address: &str) -> PyResult<String> {
        self.0.with(py, |server| Ok(server.listen(address)?.to_string()))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.0.close(py)
    }
}

#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Client(pub(crate) Slot<rust::Client>);

impl From<rust::Client> for Client {
    fn from(client: rust::Client) -> Self {
        Self(Slot::new("client", client))
    }
}

impl Client {
    fn table_call(
        &self,
        py: Python,
        call: impl FnOnce(&rust::Client) -> Result<TableInfo> + Send,
    ) -> PyResult<String> {
        self.0.share(py, |client| Ok(table_json(&call(client)?).to_string()))
    }
}

fn columns(client: &rust::Client, table: &str) -> Result<Columns> {
    Ok(Columns(client.table(table)?.definition.schema, client.options().zone.clone()))
}

/// The first offset, the one after the last, and the number of duplicates.
fn parts(Ack { offsets, duplicates }: Ack) -> (u64, u64, u64) {
    (offsets.start, offsets.end, duplicates)
}

#[pymethods]
impl Client {
    #[new]
    fn new(py: Python, addresses: &str, options: Options) -> PyResult<Self> {
        wait(py, || rust::Client::connect_with(addresses, options.into())).map(Self::from)
    }

    fn create_table(
        &self,
        py: Python,
        table: &str,
        definition: Definition,
        exist_ok: bool,
    ) -> PyResult<String> {
        let create = if exist_ok { rust::Client::ensure_table } else { rust::Client::create_table };
        self.table_call(py, |client| create(client, table, definition.parse()?))
    }

    fn add_column(&self, py: Python, table: &str, name: String, of: Type) -> PyResult<String> {
        self.table_call(py, |client| client.add_column(table, of.column(name)?))
    }

    fn trim(&self, py: Python, table: &str, before: Offset, force: bool) -> PyResult<String> {
        self.table_call(py, |client| client.trim(table, before, force))
    }

    fn describe(&self, py: Python, table: &str) -> PyResult<String> {
        self.table_call(py, |client| client.table(table))
    }

    fn columns(&self, py: Python, table: &str) -> PyResult<Columns> {
        self.0.share(py, |client| columns(client, table))
    }

    /// As `columns`, as the first step of a publish.
    fn columns_to_publish(&self, py: Python, table: &str) -> PyResult<Columns> {
        self.0.share(py, |client| columns(client, table).map_err(not_written))
    }

    fn drop_table(&self, py: Python, table: &str) -> PyResult<()> {
        self.0.share(py, |client| client.drop_table(table))
    }

    fn status(&self, py: Python) -> PyResult<String> {
        self.0.share(py, |client| Ok(status_json(&client.status()?).to_string()))
    }

    fn publish(&self, py: Python, table: &str, data: Vec<Capsules>) -> PyResult<(u64, u64, u64)> {
        let data = Chunks::import(data)?;
        self.0.share(py, |client| client.publish(table, &data.join()?)).map(parts)
    }

    fn publish_row(
        &self,
        py: Python,
        table: &str,
        values: Vec<Bound<PyAny>>,
    ) -> PyResult<(u64, u64, u64)> {
        let reading = Reading::default();
        let row = reading.row(py, &values, &self.columns_to_publish(py, table)?.0)?;
        self.0.share(py, |client| client.publish_row(table, &row)).map(parts)
    }

    fn subscribe(&self, py: Python, table: &str, options: Subscribe) -> PyResult<Subscription> {
        self.0.share(py, |client| client.subscribe(table, options.parse()?)).map(Into::into)
    }

    fn subscribe_all(
        &self,
        py: Python,
        subjects: Vec<String>,
        options: Subscribe,
    ) -> PyResult<Subscription> {
        self.0.share(py, |client| client.subscribe_all(&subjects, options.parse()?)).map(Into::into)
    }

    /// The columns of a message, whose times are read in this client's zone.
    fn message_columns(&self, py: Python, columns: options::Columns) -> PyResult<Columns> {
        self.0.share(py, |client| Ok(Columns(columns.parse()?, client.options().zone.clone())))
    }

    fn send(
        &self,
        py: Python,
        subject: &str,
        data: Vec<Capsules>,
        columns: Option<&Columns>,
        balance: Option<&str>,
    ) -> PyResult<u64> {
        let (message, balance) =
            (Message(Chunks::import(data)?, columns), sender::balance(balance));
        self.0.share(py, |client| client.send(subject, &message.rows()?, balance?))
    }

    fn enable_commands(&self, py: Python, commands: Vec<String>) -> PyResult<()> {
        self.0.share(py, |client| client.enable_commands(&commands))
    }

    fn control(&self, py: Python, subject: &str, command: &str) -> PyResult<u64> {
        self.0.share(py, |client| client.control(subject, command))
    }

    fn unsubscribe(
        &self,
        py: Python,
        table: &str,
        action: Option<&str>,
        remove_offset: bool,
    ) -> PyResult<()> {
        self.0.share(py, |client| client.unsubscribe(table, action, remove_offset))
    }

    fn unsubscribe_unnamed(&self, py: Python, table: &str) -> PyResult<()> {
        self.0.share(py, |client| client.unsubscribe_unnamed(table))
    }

    fn publish_table(
        &self,
        py: Python,
        host: &str,
        port: u16,
        table: &str,
        options: Push,
    ) -> PyResult<Vec<String>> {
        self.0.share(py, |client| client.publish_table(host, port, table, options.parse()?))
    }

    fn stop_publish_table(
        &self,
        py: Python,
        host: &str,
        port: u16,
        table: &str,
        action: Option<&str>,
    ) -> PyResult<()> {
        self.0.share(py, |client| client.stop_publish_table(host, port, table, action))
    }

    fn subscribe_table(
        &self,
        py: Python,
        server: &str,
        table: &str,
        options: Upstream,
    ) -> PyResult<String> {
        self.0.share(py, |client| client.subscribe_table(server, table, options.parse()?))
    }

    fn unsubscribe_table(
        &self,
        py: Python,
        server: &str,
        table: &str,
        action: Option<&str>,
        remove_offset: bool,
        raft_group: Option<u32>,
    ) -> PyResult<()> {
        self.0.share(py, |client| {
            client.unsubscribe_table(server, table, action, remove_offset, raft_group)
        })
    }

    fn check_leader(&self, py: Python, table: &str, raft_group: u32) -> PyResult<()> {
        self.0.share(py, |client| client.check_leader(table, raft_group))
    }

    fn add_node(&self, py: Python, node: u16, address: &str) -> PyResult<()> {
        self.0.share(py, |client| client.add_node(node, address))
    }

    fn remove_node(&self, py: Python, node: u16) -> PyResult<()> {
        self.0.share(py, |client| client.remove_node(node))
    }

    fn replay(
        &self,
        py: Python,
        tables: Vec<String>,
        since: Option<Time>,
        until: Option<Time>,
        speed: Option<f64>,
    ) -> PyResult<Replay> {
        let tables: Vec<_> = tables.iter().map(String::as_str).collect();
        let (since, until) = (since.map(Into::into), until.map(Into::into));
        let options = ReplayOptions { since, until, speed };
        self.0.share(py, |client| client.replay(&tables, options)).map(Into::into)
    }

    /// The first offset, the one after the last, and the files that were written.
    fn archive(
        &self,
        py: Python,
        table: &str,
        folder: PathBuf,
        until: Option<Time>,
        trim: bool,
        force: bool,
    ) -> PyResult<(u64, u64, Vec<PathBuf>)> {
        let options = ArchiveOptions { until: until.map(Into::into), trim, force };
        let done = self.0.share(py, |client| client.archive(table, folder, options))?;
        Ok((done.offsets.start, done.offsets.end, done.files))
    }

    fn sql(&self, py: Python, text: &str, parameters: Option<Vec<Capsules>>) -> PyResult<Query> {
        let parameters = parameters.map(Chunks::import).transpose()?;
        let query = self.0.share(py, |client| match parameters {
            Some(parameters) => client.sql_with(text, &parameters.join()?),
            None => client.sql(text),
        });
        query.map(Into::into)
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.0.close(py)
    }
}
