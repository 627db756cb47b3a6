//! The `tabletide` command, run as its users run it.

mod manage;
mod manual;
mod publish;
mod pushes;
mod replay;
mod serve;
mod shell;
mod subscribe;
