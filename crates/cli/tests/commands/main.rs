//! The `tabletide` command, run as its users run it.

mod backup;
mod check;
mod completions;
mod folders;
mod following;
mod groups;
mod links;
mod manage;
mod manual;
mod publish;
mod pushes;
mod replay;
mod replicas;
mod scripts;
mod serve;
mod shell;
mod stored;
mod subjects;
mod subscribe;
