//! What TLS and idle subscribers cost.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tabletide_client::{Client, Credentials, Definition, Options, SubscribeOptions, Tls};

use super::{Finding, Setup, finding, rates};
use crate::contestant::Contestant;
use crate::contestants::tabletide::{COLUMNS, TABLE, Tabletide, definition};
use crate::driver;
use crate::process::status_mib;
use crate::workload::{self, Workload};

const USER: &str = "bench";
const IDLE_SUBSCRIBERS: usize = 5000;

/// A server that takes only TLS, with the workload's table and a user who is no admin.
fn secured(program: &Path, workload: &Workload, dir: &Path) -> Result<Tabletide> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let [certificate, key] =
        ["cert.pem", "key.pem"].map(|name| dir.join(name).display().to_string());
    fs::write(&certificate, made.cert.pem())?;
    fs::write(&key, made.signing_key.serialize_pem())?;
    let password = format!("{:x}", fastrand::u128(..));
    let mut add = Command::new(program);
    add.args(["user", "add", USER, "--allow", "publish,subscribe,create", "--deny", "all /hr/..."]);
    fs::write(dir.join("password"), &password)?;
    add.arg("--data").arg(dir.join("data")).stdin(fs::File::open(dir.join("password"))?);
    ensure!(add.stderr(Stdio::null()).status()?.success(), "cannot add a user");
    let flags = ["--tls-cert", &certificate, "--tls-key", &key, "--tls-only"];
    let mut server = Tabletide::serve_with(Command::new(program), &flags, dir)?;
    let options = Options {
        credentials: Some(Credentials::new(USER, password)),
        tls: Tls { ca: Some(certificate.into()), ..Tls::default() },
        ..Options::default()
    };
    server.client = Client::connect_with(&server.process.address().to_string(), options)?;
    server.client.create_table(TABLE, definition(workload)?)?;
    Ok(server)
}

type Start = fn(&Path, &Workload, &Path) -> Result<Tabletide>;

fn rate(setup: &Setup, start: Start, name: &str) -> Result<f64> {
    let (workload, dir) = (workload::named(name)?, setup.limits.folder()?);
    let server = start(&setup.program, &workload, dir.path())?;
    Ok(driver::measure(&server, &workload, setup.limits)?[0].1)
}

pub(super) fn tls(setup: &Setup) -> Result<Option<Finding>> {
    let (mut measured, mut holds) = (Vec::new(), true);
    for name in ["batches-synced", "batches-memory", "rows-memory"] {
        let [with, without] = setup
            .medians(|| Ok([rate(setup, secured, name)?, rate(setup, Tabletide::start, name)?]))?;
        measured.push(format!("{name} {}", rates(with, without)));
        holds &= with >= 0.6 * without;
    }
    finding(measured.join("<br>"), "≥ 0.6× plain, each", holds)
}

/// They have TLS and a user too, and wait on a table that gets no rows.
pub(super) fn idle_subscribers(setup: &Setup) -> Result<Option<Finding>> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let workload = workload::named("batches-memory")?;
    let crowded = || {
        let dir = setup.limits.folder()?;
        let server = secured(&setup.program, &workload, dir.path())?;
        let (client, id) = (&server.client, server.process.id());
        client.create_table("quiet", Definition::parse(COLUMNS)?)?;
        let before = status_mib(id, "RssAnon")?;
        let idle =
            (0..IDLE_SUBSCRIBERS).map(|_| client.subscribe("quiet", SubscribeOptions::default()));
        let mut idle = idle.collect::<Result<Vec<_>, _>>()?;
        idle.iter_mut().try_for_each(|one| one.poll(Duration::ZERO).map(drop))?;
        let mib = status_mib(id, "RssAnon")? - before;
        let rate = driver::measure(&server, &workload, setup.limits)?[0].1;
        let all = client.status()?.subscriptions;
        let left = all.iter().filter(|one| one.subject.as_str() == "/quiet").count();
        ensure!(left == IDLE_SUBSCRIBERS, "only {left} idle subscribers stayed");
        anyhow::Ok((rate, mib))
    };
    let [with, without, mib] = setup.medians(|| {
        let (with, mib) = crowded()?;
        Ok([with, rate(setup, secured, "batches-memory")?, mib])
    })?;
    let measured = format!("{mib:.0} MiB; the others at {}", rates(with, without));
    finding(measured, "under 256 MiB; a tie (≥ 0.77×)", mib < 256.0 && with >= without / 1.3)
}
