//! The state of a project, with the counts from which the console works out rates.

use std::sync::LazyLock;
use std::time::Instant;

use serde_json::{Value as Json, json};
use tabletide_engine::{Session, User};
use tabletide_files::status_json;
use tabletide_model::TableInfo;

use crate::caller::Caller;
use crate::metrics::resident_bytes;
use crate::refusal::{Answer, answer};
use crate::workers::GLANCES;

/// Rates are by the server's clock, since answers take more and less time to arrive.
static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(super) async fn overview(Caller { session, connection, .. }: Caller) -> Answer {
    let look = move || {
        let (began, status, syncs) = (Instant::now(), session.status(), session.syncs());
        let flow = |TableInfo { subject, .. }: &TableInfo| {
            session.flow(subject).map(|flow| json!([subject, flow.rows, flow.bytes]))
        };
        Ok(answer(&json!({
            "seconds": FIRST.elapsed().as_secs_f64(),
            "flows": status.tables.iter().filter_map(flow).collect::<Json>(),
            "messages": session.messages(),
            "status": status_json(&status),
            "alias": connection.server.options().alias,
            "version": env!("CARGO_PKG_VERSION"),
            "user": session.user().map(User::name),
            "projects": session.projects()?.iter().map(Session::project).collect::<Json>(),
            "connections": session.connections().len(),
            "memory": resident_bytes(&session),
            "syncs": syncs.map(|syncs| syncs.count()),
            "syncSeconds": syncs.map(|syncs| syncs.seconds),
            "ms": began.elapsed().as_secs_f64() * 1e3,
        })))
    };
    Ok(GLANCES.run(look).await?)
}
