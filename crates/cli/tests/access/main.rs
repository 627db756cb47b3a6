//! Users, rights, TLS and the configuration, on loopback.

mod command;
mod login;
mod peers;
mod revoking;
#[allow(dead_code, reason = "it is the other tests' too")]
#[path = "../api/rig.rs"]
mod rig;
mod rights;
#[allow(dead_code, reason = "it is the other tests' too")]
#[path = "../commands/shell.rs"]
mod shell;
mod site;
mod stopping;
mod tls;
