//! A server for one test, and plain ways to fill and read its tables.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use tabletide_client::{
    Client, Code, Definition, Delivery, Error, Options, Result, Start, Stop, SubscribeOptions,
    Subscription, SubscriptionInfo,
};
use tabletide_server::{Config, Server};
use tabletide_testing::{PATIENCE, Proxy};
use tempfile::TempDir;

pub(crate) struct Rig {
    /// Over TCP.
    pub(crate) client: Client,
    pub(crate) address: String,
    server: Server,
    folder: TempDir,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(|_| {})
    }

    pub(crate) fn with(tune: impl FnOnce(&mut Config)) -> Self {
        Self::at(TempDir::new().unwrap(), tune)
    }

    /// With a table `t` of so many [`numbered`] rows.
    pub(crate) fn filled(rows: i64) -> Self {
        let rig = Self::new();
        rig.client.create_table("t", numbers()).unwrap();
        rig.add(0..rows);
        rig
    }

    fn at(folder: TempDir, tune: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::at(folder.path()).unwrap();
        tune(&mut config);
        let server = Server::open(config).unwrap();
        let address = server.listen("127.0.0.1:0").unwrap().to_string();
        Self { client: Client::connect(&address).unwrap(), address, server, folder }
    }

    /// A new server on the same folder, and on another port.
    pub(crate) fn reopen(self) -> Self {
        drop(self.server);
        Self::at(self.folder, |_| {})
    }

    /// As [`reopen`](Self::reopen), after deleting a file from the folder.
    pub(crate) fn reopen_without(self, file: &str) -> Self {
        drop(self.server);
        std::fs::remove_file(self.folder.path().join(file)).unwrap();
        Self::at(self.folder, |_| {})
    }

    /// As [`reopen`](Self::reopen), for clients that come through `proxy`.
    pub(crate) fn reopen_behind(self, proxy: &Proxy) -> Self {
        proxy.point(None);
        let rig = self.reopen();
        proxy.point(Some(&rig.address));
        rig
    }

    pub(crate) fn embedded(&self) -> Client {
        self.server.client(Options::default()).unwrap()
    }

    /// Two more clients: one of each kind.
    pub(crate) fn both(&self) -> [Client; 2] {
        [Client::connect(&self.address).unwrap(), self.embedded()]
    }

    pub(crate) fn proxied(&self, options: Options) -> (Proxy, Client) {
        let proxy = Proxy::to(&self.address);
        let client = Client::connect_with(&proxy.address(), options).unwrap();
        (proxy, client)
    }

    /// Publishes [`numbered`] rows to `t`.
    pub(crate) fn add(&self, ids: Range<i64>) {
        self.client.publish("t", &numbered(ids)).unwrap();
    }

    fn segments(&self) -> impl Iterator<Item = std::path::PathBuf> {
        let paths = std::fs::read_dir(self.folder.path()).unwrap().map(|file| file.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "seg"))
    }

    pub(crate) fn segment_bytes(&self) -> u64 {
        self.segments().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
    }

    /// Changes one of these bytes in the only segment.
    pub(crate) fn damage(&self, bytes: &[u8]) {
        let path = self.segments().next().unwrap();
        let at = std::fs::read(&path).unwrap().windows(bytes.len()).position(|w| w == bytes);
        let file = std::fs::OpenOptions::new().write(true).open(path).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, b"?", at.unwrap() as u64).unwrap();
    }

    pub(crate) fn subscriptions(&self) -> Vec<SubscriptionInfo> {
        self.client.status().unwrap().subscriptions
    }

    pub(crate) fn saved(&self, action: &str) -> Option<u64> {
        let mut all = self.subscriptions().into_iter();
        all.find(|info| info.action.as_deref() == Some(action)).map(|info| info.offset)
    }
}

pub(crate) fn numbers() -> Definition {
    Definition::parse("id int64, sym symbol").unwrap().filter_column("sym")
}

/// Rows for [`numbers`], whose symbols go round from `S0` to `S3`.
pub(crate) fn numbered(ids: Range<i64>) -> RecordBatch {
    let symbols = texts(ids.clone().map(|id| format!("S{}", id % 4)));
    batch([("id", ints(ids)), ("sym", symbols)])
}

pub(crate) fn batch<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

pub(crate) fn ints(values: impl IntoIterator<Item = impl Into<Option<i64>>>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Int64Array>())
}

pub(crate) fn texts(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

pub(crate) fn earliest() -> SubscribeOptions {
    Start::Earliest.into()
}

pub(crate) fn history() -> SubscribeOptions {
    SubscribeOptions::default().stop(Stop::AtEnd)
}

pub(crate) fn span(ids: Range<i64>) -> Vec<i64> {
    ids.collect()
}

/// The first column.
pub(crate) fn ids(delivery: &Delivery) -> Vec<i64> {
    delivery.data.column(0).as_primitive::<Int64Type>().values().to_vec()
}

/// Each row as text, with `|` between its cells and `~` for null.
pub(crate) fn lines(data: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("~");
    let columns = data.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap());
    let columns: Vec<_> = columns.collect();
    let line = |row| columns.iter().map(|c| c.value(row).to_string()).collect::<Vec<_>>().join("|");
    (0..data.num_rows()).map(line).collect()
}

/// All that a table holds, as [`lines`].
pub(crate) fn stored(client: &Client, table: &str) -> Vec<String> {
    client.subscribe(table, history()).unwrap().flat_map(|d| lines(&d.unwrap().data)).collect()
}

#[track_caller]
pub(crate) fn next(subscription: &mut Subscription) -> Delivery {
    subscription.poll(PATIENCE).unwrap().expect("rows come")
}

/// Reads deliveries until they have given at least `count` things.
#[track_caller]
pub(crate) fn gather<T>(
    subscription: &mut Subscription,
    count: usize,
    read: impl Fn(&Delivery) -> Vec<T>,
) -> Vec<T> {
    let mut found = Vec::new();
    while found.len() < count {
        found.extend(read(&next(subscription)));
    }
    found
}

/// Checks that exactly these ids come next.
#[track_caller]
pub(crate) fn expect(subscription: &mut Subscription, wanted: Range<i64>) {
    assert_eq!(gather(subscription, wanted.clone().count(), ids), span(wanted));
}

/// Checks that it failed with this code, and that its message has these words.
#[track_caller]
pub(crate) fn refused<T>(result: Result<T>, code: Code, words: &str) -> Error {
    let Err(error) = result else { panic!("it was not refused with {code:?}") };
    assert!(error.code() == code && error.message().contains(words), "{error}");
    error
}
