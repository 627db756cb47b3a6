//! The `tabletide` command, run as its users run it.

mod following;
mod groups;
mod links;
mod manage;
mod manual;
mod publish;
mod pushes;
mod replay;
mod scripts;
mod serve;
mod shell;
mod subjects;
mod subscribe;
