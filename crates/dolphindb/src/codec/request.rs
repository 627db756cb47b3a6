//! A request: a line of options, a command, and the command's objects.

use tabletide_model::{Error, Result, ensure, error};

use super::{Input, Reader};
use crate::limits::SCRIPT_BYTES;
use crate::value::Object;

/// Bytes in the first line, and in what goes around a script.
const LINE_BYTES: usize = 1 << 10;

#[derive(Clone, Copy, Default)]
pub(crate) struct Flags(u32);

impl Flags {
    pub(crate) fn wants_no_reply(self) -> bool {
        self.0 & 4 != 0
    }

    pub(crate) fn clears_variables(self) -> bool {
        self.0 & 16 != 0
    }

    /// Python's or kdb's.
    pub(crate) fn is_other_language(self) -> bool {
        self.0 & (2048 | 4096) != 0
    }

    pub(crate) fn carries_subscription(self) -> bool {
        self.0 & 131_072 != 0
    }
}

pub(crate) enum Command {
    /// With the arguments of a login, if there is one.
    Connect(Vec<Object>),
    Script(String),
    /// An expression that gives the function, and its arguments.
    Function(String, Vec<Object>),
    Variables(Vec<(String, Object)>),
}

pub(crate) struct Request {
    pub(crate) flags: Flags,
    /// Whether what a script prints may be sent before the reply.
    pub(crate) takes_messages: bool,
    /// After this error, the next request can still be read.
    pub(crate) command: Result<Command>,
}

fn malformed() -> Error {
    error!(Protocol, "that is not a DolphinDB request")
}

impl Request {
    /// Reads one that takes no more than so much memory.
    pub(crate) async fn read(input: &mut Input, most_bytes: usize) -> Result<Self> {
        input.allow(LINE_BYTES);
        let line = input.until(b'\n').await?;
        let (version, length, flags) = options(&line).ok_or_else(malformed)?;
        let most = SCRIPT_BYTES >> 20;
        ensure!(length <= SCRIPT_BYTES + LINE_BYTES, Limit, "a script may have at most {most} MiB");
        input.allow(most_bytes);
        let text = String::from_utf8(input.take(length, 1).await?.into()).or_else(|unfit| {
            let is_script = unfit.as_bytes().starts_with(b"script\n");
            if is_script { Ok(String::new()) } else { Err(malformed()) }
        })?;
        let command = match text.split_once('\n').unwrap_or((&text, "")) {
            ("", _) => Err(error!(Invalid, "a script must be in UTF-8")),
            ("connect", login) => connect(login),
            ("script", source) => Ok(Command::Script(source.into())),
            ("function", rest) => {
                let (name, objects) = objects(input, rest).await?;
                objects.map(|objects| Command::Function(name.into(), objects))
            }
            ("variable", rest) => {
                let (names, objects) = objects(input, rest).await?;
                objects.and_then(|objects| variables(names, objects))
            }
            _ => return Err(malformed()),
        };
        Ok(Self { flags, takes_messages: version == "API2", command })
    }
}

/// Reads `API2 SESSION LENGTH / FLAGS_…`. A connection is its own session, whatever it calls it.
fn options(line: &str) -> Option<(&str, usize, Flags)> {
    let mut words = line.split(' ');
    let version = words.next().filter(|word| matches!(*word, "API" | "API2"))?;
    let length = words.nth(1)?.parse().ok()?;
    let flags = words.nth(1).map_or(Some(0), |all| all.split('_').next()?.parse().ok())?;
    Some((version, length, Flags(flags)))
}

fn connect(login: &str) -> Result<Command> {
    let mut lines = login.split('\n');
    match (lines.next(), lines.next(), lines.next()) {
        (Some("login"), Some(user), Some(password)) => {
            let is_encrypted = Object::bool(lines.next() == Some("true"));
            Ok(Command::Connect(vec![Object::text(user), Object::text(password), is_encrypted]))
        }
        (Some(""), ..) => Ok(Command::Connect(Vec::new())),
        _ => Err(malformed()),
    }
}

/// `text` is a name, a count and a byte order.
async fn objects<'a>(input: &mut Input, text: &'a str) -> Result<(&'a str, Result<Vec<Object>>)> {
    let (rest, order) = text.trim_end().rsplit_once('\n').ok_or_else(malformed)?;
    let (name, count) = rest.rsplit_once('\n').ok_or_else(malformed)?;
    let count = count.parse().map_err(|_| malformed())?;
    ensure!(order == "1", Protocol, "only little-endian clients are supported");
    Ok((name, Reader::objects(input, count).await?))
}

fn variables(names: &str, objects: Vec<Object>) -> Result<Command> {
    let names: Vec<_> = names.split(',').map(|name| name.trim().to_owned()).collect();
    ensure!(names.len() == objects.len(), Invalid, "give one name for each object");
    Ok(Command::Variables(names.into_iter().zip(objects).collect()))
}
