//! The HTTP door, through `curl`. The console's own tests are in `console/tests`.

mod cluster;
mod curl;
mod metrics;
mod publish;
mod reading;
#[allow(dead_code, reason = "it is the other tests' too")]
#[path = "../api/rig.rs"]
mod rig;
#[allow(dead_code, reason = "it is the other tests' too")]
#[path = "../commands/shell.rs"]
mod shell;
#[allow(dead_code, reason = "it is the other tests' too")]
#[path = "../access/site.rs"]
mod site;
mod sites;
mod users;
