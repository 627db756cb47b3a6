//! Logging in, and the rest of what the SDKs ask a node by themselves.

use std::time::Duration;

use serde_json::Value;
use tabletide_model::{Credentials, Result, ensure, error};

use super::{Arguments, Function, Given};
use crate::limits::SCRIPT_BYTES;
use crate::login_key::LoginKey;
use crate::script::Machine;
use crate::value::{Object, Tuple, Vector};

/// From this version on, the SDKs subscribe on their own connection.
const VERSION: &str = concat!("3.00.0 Tabletide ", env!("CARGO_PKG_VERSION"));

pub(super) const ALL: &[Function] = &[
    computes!("version", "", |_| Ok(Object::text(VERSION))).open(),
    computes!("isNodeInitialized", "", |_| Ok(Object::bool(true))).open(),
    computes!("getRequiredAPIVersion", "apiName?", |_| Object::tuple(vec![
        Object::int(0),
        Object::text("")
    ]))
    .open(),
    acts!("login", "userId password encrypted?", log_in).open(),
    acts!("getDynamicPublicKey", "", async |_, _| Ok(Object::text(
        LoginKey::get().await?.public()
    )))
    .open(),
    acts!("logout", "", log_out),
    acts!("getNodeAlias", "", alias),
    acts!("getControllerAlias", "", alias),
    acts!("getNodeHost", "", async |machine: &mut Machine, _| Ok(Object::text(
        &machine.site.address.host
    ))),
    acts!("getNodePort", "", async |machine: &mut Machine, _| Ok(Object::int(
        machine.site.address.port.into()
    ))),
    computes!("funcByName", "name", |given| Ok(Object::Function(
        super::find(&given.text("name")?)?.name,
        Tuple::default()
    ))),
    acts!("rpc", "nodeAlias func ...", remote_call),
    acts!("invoke", "func args_json", invoke),
    acts!("print", "...", print),
    acts!("sleep", "X", sleep),
];

async fn log_in(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let (user, password) = (given.text("userId")?, given.text("password")?);
    if !given.flag("encrypted")? {
        return machine
            .log_in(Some(Credentials::new(user, password)))
            .await
            .map(|()| Object::bool(true));
    }
    let [user, password] = LoginKey::get().await?.decrypt([user, password]).await?;
    // Any other error could show what some text decrypts to.
    let refused = |_| error!(Unauthenticated, "the login was refused");
    machine
        .log_in(Some(Credentials::new(user, password)))
        .await
        .map(|()| Object::bool(true))
        .map_err(refused)
}

/// Where there are users, it leaves the connection with no session.
async fn log_out(machine: &mut Machine, _: Arguments) -> Result<Object> {
    let _ = machine.log_in(None).await;
    Ok(Object::Void)
}

async fn alias(machine: &mut Machine, _: Arguments) -> Result<Object> {
    Ok(Object::text(&machine.site.alias))
}

async fn call(machine: &mut Machine, function: &Object, more: Vec<Object>) -> Result<Object> {
    let (name, first) = match function {
        Object::Function(name, first) => (name.to_string(), first.to_vec()),
        other => (other.as_text().map_err(|_| other.not("a function"))?, Vec::new()),
    };
    machine
        .apply(super::find(&name)?, first.into_iter().chain(more).map(Given::from).collect())
        .await
}

async fn remote_call(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let alias = given.text("nodeAlias")?;
    ensure!(
        alias == machine.site.alias,
        Invalid,
        "only this node is supported; connect to {alias:.60}"
    );
    call(machine, given.get("func"), given.rest()).await
}

/// The JavaScript SDK's way to call a function with plain values.
async fn invoke(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let json = given.text("args_json")?;
    ensure!(json.len() <= SCRIPT_BYTES, Limit, "JSON may have at most {} MiB", SCRIPT_BYTES >> 20);
    let values: Vec<_> =
        serde_json::from_str(&json).map_err(|e| error!(Invalid, "bad JSON: {e}"))?;
    call(machine, given.get("func"), values.into_iter().map(from_json).collect::<Result<_>>()?)
        .await
}

fn from_json(value: Value) -> Result<Object> {
    Ok(match value {
        Value::Null => Object::Void,
        Value::Bool(value) => Object::bool(value),
        Value::String(text) => Object::text(text),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => Object::whole(whole),
            None => Object::Scalar(Vector::doubles(vec![number.as_f64()])),
        },
        Value::Array(items) => {
            Object::list(items.into_iter().map(from_json).collect::<Result<_>>()?)?
        }
        Value::Object(entries) => {
            let entries = entries.into_iter().map(|(key, value)| Ok((key, from_json(value)?)));
            Object::dictionary(entries.collect::<Result<Vec<_>>>()?)?
        }
    })
}

async fn print(machine: &mut Machine, given: Arguments) -> Result<Object> {
    for value in given.rest() {
        let value = machine.load(value).await?;
        machine.print(&value)?;
    }
    Ok(Object::Void)
}

async fn sleep(machine: &mut Machine, given: Arguments) -> Result<Object> {
    let pause = Duration::from_millis(given.read("X", Object::as_count)? as u64);
    machine.breathe(pause).await.map(|()| Object::Void)
}
