//! Three NATS servers, with one stream that has a replica on each.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{NODES, eventually, node_folder};
use crate::contestant::Contestant;
use crate::contestants::broker::TOPIC;
use crate::contestants::nats::{self, Nats};
use crate::contestants::packed;
use crate::process::free_address;
use crate::rows::pool;
use crate::workload::Workload;

pub(super) struct JetStream {
    /// The stream's leader is first.
    pub(super) nodes: Vec<Nats>,
}

impl JetStream {
    pub(super) fn start(dir: &Path, workload: &Workload, syncs: bool) -> Result<Self> {
        let (program, addresses) = (Nats::program()?, (0..NODES).map(|_| free_address()));
        let addresses = addresses.collect::<Result<Vec<_>>>()?;
        let routes: Vec<_> = addresses.iter().map(|at| format!("nats://{at}")).collect();
        let start = |(node, address)| {
            let folder = node_folder(dir, node)?;
            let cluster =
                format!("cluster {{ name: c, listen: \"{address}\", routes: {routes:?} }}");
            let settings =
                format!("server_name: n{node}\n{}{cluster}", nats::jetstream(&folder, syncs));
            Ok(Nats::of(nats::serve(&program, &folder, &settings)?, workload))
        };
        let mut nodes = addresses.iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;
        eventually(|| nodes[0].create_stream(NODES))?;
        let leader = eventually(|| {
            let info = nodes[0].call(&format!("STREAM.INFO.{TOPIC}"), "")?;
            ensure!(info.matches(r#""current":true"#).count() == NODES - 1, "a replica is behind");
            (0..NODES).find(|n| info.contains(&format!(r#""leader":"n{n}""#))).context("no leader")
        })?;
        nodes.swap(0, leader);
        Ok(Self { nodes })
    }

    /// From killing the leader to the next acknowledgement, for a client that is already connected
    /// to another server, and tries again as soon as it is refused or has waited a moment.
    pub(super) fn fail_over(mut self) -> Result<Duration> {
        let mut connection = nats::connect(self.nodes[1].process.address(), &["acks"])?;
        let mut publish = || {
            nats::put_message(
                &mut connection,
                &format!("{TOPIC} acks"),
                &packed::named(&pool()[0]),
            );
            connection.flush()?;
            ensure!(connection.has_input()?, "no answer");
            let answer = nats::take_message(&mut connection)?;
            ensure!(answer.is_some_and(nats::is_success), "not stored");
            Ok(())
        };
        publish()?;
        let began = Instant::now();
        drop(self.nodes.remove(0));
        eventually(publish).map(|()| began.elapsed())
    }
}
