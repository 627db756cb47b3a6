//! A script's tree. Operators, members and indexes are calls of functions.

use tabletide_model::{Code, Error};

use crate::functions::Function;
use crate::value::Object;

pub(crate) struct Statement {
    pub(super) line: usize,
    pub(super) action: Action,
}

pub(super) enum Action {
    Evaluate(Expression),
    Assign(String, Expression),
    Block(Vec<Statement>),
    If(Expression, Box<Statement>, Option<Box<Statement>>),
    For(String, Expression, Box<Statement>),
    /// The name is of the variable that gets the error.
    Try(Box<Statement>, String, Box<Statement>),
    Break,
    Continue,
}

pub(crate) enum Expression {
    Literal(Object),
    Name(String),
    List(Vec<Expression>),
    Tuple(Vec<Expression>),
    Call(Call),
    /// `f{x}`.
    Partial(Call),
    Select(Box<Select>),
    /// `*` in a query.
    All,
}

pub(crate) struct Call {
    pub(super) function: &'static Function,
    pub(super) arguments: Vec<Argument>,
    /// Of the calls within calls.
    pub(super) depth: usize,
}

pub(super) struct Argument {
    /// `keyword=value`.
    pub(super) keyword: Option<String>,
    pub(super) value: Expression,
    /// `value as alias`.
    pub(super) alias: Option<String>,
}

#[derive(Default)]
pub(crate) struct Select {
    pub(super) is_exec: bool,
    pub(super) items: Vec<Argument>,
    /// It is only missing while the query is being read.
    pub(super) from: Option<Expression>,
    pub(super) conditions: Vec<Expression>,
    pub(super) groups: Vec<Argument>,
    /// With whether the order is falling.
    pub(super) order: Vec<(Expression, bool)>,
    pub(super) skip: Option<Expression>,
    pub(super) limit: Option<Expression>,
    pub(super) depth: usize,
}

impl From<Expression> for Argument {
    fn from(value: Expression) -> Self {
        Self { keyword: None, value, alias: None }
    }
}

impl Expression {
    pub(super) fn depth(&self) -> usize {
        match self {
            Self::List(items) | Self::Tuple(items) => 1 + deepest(items),
            Self::Call(call) | Self::Partial(call) => call.depth,
            Self::Select(select) => select.depth,
            _ => 0,
        }
    }

    pub(super) fn name(&self) -> Option<&str> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }
}

pub(super) fn deepest<'a>(all: impl IntoIterator<Item = &'a Expression>) -> usize {
    all.into_iter().map(Expression::depth).max().unwrap_or(0)
}

/// Says where an error arose, unless that has been said or a client must read it as it is.
pub(super) fn at_line(error: Error, line: usize) -> Error {
    match error.code() == Code::NotLeader || error.message().starts_with("line ") {
        true => error,
        false => error.within(format_args!("line {line}")),
    }
}
