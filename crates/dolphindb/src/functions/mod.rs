//! The functions that scripts and requests may call.

/// A function of its arguments alone. A table of the server's comes to it as its rows.
macro_rules! computes {
    ($name:expr, $parameters:literal, $compute:expr) => {
        Function::new($name, $parameters, $crate::functions::Run::Computes($compute))
    };
}

/// A function that uses the connection or the server.
macro_rules! acts {
    ($name:expr, $parameters:literal, $act:expr) => {
        Function::new(
            $name,
            $parameters,
            $crate::functions::Run::Acts(|machine, given| Box::pin($act(machine, given))),
        )
    };
}

mod arguments;
mod casts;
mod following;
mod node;
mod operators;
mod publishing;
mod rows;
mod sharing;
mod status;
mod tables;
mod vectors;

use std::collections::HashMap;
use std::sync::LazyLock;

use futures::future::BoxFuture;
use tabletide_model::{Result, error};

pub(crate) use arguments::{Arguments, Given};
pub(crate) use operators::negate;

use crate::script::Machine;
use crate::value::Object;

pub(crate) struct Function {
    pub(crate) name: &'static str,
    /// Their names. One that may be left out has `?` after it. A last `...` takes any more.
    parameters: &'static str,
    pub(crate) run: Run,
    /// Whether it may be called before logging in.
    pub(crate) is_open: bool,
}

pub(crate) enum Run {
    Computes(fn(&Arguments) -> Result<Object>),
    Acts(fn(&mut Machine, Arguments) -> BoxFuture<'_, Result<Object>>),
}

impl Function {
    const fn new(name: &'static str, parameters: &'static str, run: Run) -> Self {
        Self { name, parameters, run, is_open: false }
    }

    const fn open(self) -> Self {
        Self { is_open: true, ..self }
    }
}

static ALL: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
    let values = [casts::ALL, operators::ALL, vectors::ALL, tables::ALL];
    let server = [node::ALL, sharing::ALL, rows::ALL, publishing::ALL, following::ALL, status::ALL];
    values.into_iter().chain(server).flatten().map(|function| (function.name, function)).collect()
});

/// The SDKs look for these very words, and then do without the function.
pub(crate) fn find(name: &str) -> Result<&'static Function> {
    let unknown =
        || error!(Invalid, "Can't recognize function name {name:.60}: it is not supported");
    ALL.get(name).copied().ok_or_else(unknown)
}
