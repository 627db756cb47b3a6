//! Reads and runs scripts. A script is read whole, so one that names something unsupported is
//! refused before any of it has run.

mod expression;
mod filter;
mod lex;
mod literal;
mod machine;
mod parse;
mod run;
mod select;
mod sql;
mod syntax;

pub(crate) use machine::{Carrier, Machine};
pub(crate) use parse::{parse_function, parse_script};
