//! A server with users, for one test.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use argon2::{Argon2, Params, PasswordHasher};
use tabletide_client::{Client, Credentials, Options, Result, Subscription, Tls};
use tabletide_server::{Config, Server, server_config};
use tabletide_testing::PATIENCE;
use tempfile::TempDir;

use crate::rig::{numbered, numbers};

pub(crate) struct Site {
    /// In process, with every right.
    pub(crate) owner: Client,
    pub(crate) address: String,
    pub(crate) server: Server,
    users: UsersText,
    folder: TempDir,
}

pub(crate) fn password(name: &str) -> String {
    format!("{name}'s secret")
}

pub(crate) fn credentials(name: &str) -> Option<Credentials> {
    Some(Credentials::new(name, password(name)))
}

/// Each user's hash, and rules with `;` between them. One that begins with `!` denies.
#[derive(Default)]
pub(crate) struct UsersText(BTreeMap<String, (String, String)>);

impl UsersText {
    pub(crate) fn of(users: &[(&str, &str)]) -> Self {
        let user =
            |&(name, rules): &(&str, &str)| (name.into(), (hash(&password(name)), rules.into()));
        Self(users.iter().map(user).collect())
    }

    pub(crate) fn text(&self) -> String {
        let entry = |(name, (hash, rules)): (&String, &(String, String))| {
            let all = rules.split(';').map(str::trim).filter(|rule| !rule.is_empty());
            let (deny, allow): (Vec<_>, Vec<_>) = all.partition(|rule| rule.starts_with('!'));
            let deny: Vec<_> = deny.iter().map(|rule| &rule[1..]).collect();
            format!("[{name}]\nhash = {hash:?}\nallow = {allow:?}\ndeny = {deny:?}\n")
        };
        self.0.iter().map(entry).collect()
    }
}

/// A hash says what it cost, and these are cheap.
fn hash(password: &str) -> String {
    let argon2 = Argon2::from(Params::new(8, 1, 1, None).unwrap());
    argon2.hash_password(password.as_bytes()).unwrap().to_string()
}

/// Writes a certificate that is its own authority, and its key.
pub(crate) fn certify(folder: &Path, name: &str) -> [PathBuf; 2] {
    let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let [certificate, key] = ["cert.pem", "key.pem"].map(|file| folder.join(file));
    fs::write(&certificate, made.cert.pem()).unwrap();
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    [certificate, key]
}

/// A certificate for 127.0.0.1, which servers may share.
pub(crate) struct Certificate(TempDir);

impl Certificate {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        certify(folder.path(), "127.0.0.1");
        Self(folder)
    }

    pub(crate) fn serve(&self, config: &mut Config) {
        let [certificate, key] = ["cert.pem", "key.pem"].map(|file| self.0.path().join(file));
        config.access.tls = Some(server_config(&certificate, &key).unwrap());
    }

    pub(crate) fn trust(&self) -> Tls {
        Tls { ca: Some(self.0.path().join("cert.pem")), ..Tls::default() }
    }
}

impl Site {
    pub(crate) fn new(users: &[(&str, &str)]) -> Self {
        Self::with(users, |_| {})
    }

    pub(crate) fn with(users: &[(&str, &str)], tune: impl FnOnce(&mut Config)) -> Self {
        Self::at(TempDir::new().unwrap(), UsersText::of(users), tune)
    }

    fn at(folder: TempDir, users: UsersText, tune: impl FnOnce(&mut Config)) -> Self {
        fs::write(folder.path().join("users.toml"), users.text()).unwrap();
        let mut config = Config::at(folder.path()).unwrap();
        tune(&mut config);
        let server = Server::open(config).unwrap();
        let address = server.listen("127.0.0.1:0").unwrap().to_string();
        Self { owner: server.client(Options::default()).unwrap(), address, server, users, folder }
    }

    /// Stops it, and starts it with these users.
    pub(crate) fn reopen(self, users: &[(&str, &str)]) -> Self {
        drop(self.server);
        Self::at(self.folder, UsersText::of(users), |_| {})
    }

    /// Makes tables, each with two [`numbered`] rows.
    pub(crate) fn filled(self, tables: &[&str]) -> Self {
        for table in tables {
            self.owner.create_table(table, numbers()).unwrap();
            self.owner.publish(table, &numbered(0..2)).unwrap();
        }
        self
    }

    pub(crate) fn connect(&self, options: Options) -> Result<Client> {
        Client::connect_with(&self.address, options)
    }

    pub(crate) fn client(&self, name: &str) -> Client {
        self.connect(Options { credentials: credentials(name), ..Options::default() }).unwrap()
    }

    pub(crate) fn write_users(&self, text: &str) {
        fs::write(self.folder.path().join("users.toml"), text).unwrap();
    }

    /// The server takes a moment to notice.
    pub(crate) fn set_rules(&mut self, name: &str, rules: &str) {
        let new = || (hash(&password(name)), String::new());
        self.users.0.entry(name.into()).or_insert_with(new).1 = rules.into();
        self.write_users(&self.users.text());
    }

    pub(crate) fn set_password(&mut self, name: &str, password: &str) {
        self.users.0.get_mut(name).unwrap().0 = hash(password);
        self.write_users(&self.users.text());
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.users.0.remove(name);
        self.write_users(&self.users.text());
    }
}

pub(crate) fn names(client: &Client) -> Vec<String> {
    client.tables().unwrap().iter().map(|table| table.subject.to_string()).collect()
}

/// The rows of a query, as [`lines`](crate::rig::lines).
pub(crate) fn query(client: &Client, text: &str) -> Result<Vec<String>> {
    let batches = client.sql(text)?.collect::<Result<Vec<_>>>()?;
    Ok(batches.iter().flat_map(crate::rig::lines).collect())
}

/// The subjects of the next so many deliveries.
pub(crate) fn subjects(subscription: &mut Subscription, count: usize) -> Vec<String> {
    let next = |_| subscription.poll(PATIENCE).unwrap().unwrap().subject.to_string();
    (0..count).map(next).collect()
}
