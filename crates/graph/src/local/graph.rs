//! The graph itself: its tables, in an order in which each follows its parents, and its cycles.

use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tabletide_model::{Result, ensure, error};
use tabletide_query::STACK_BYTES;

use super::node::Node;
use super::queue::{Hold, IN_CYCLE, Item, Queue};
use crate::Map;

/// How an [`UpdateGraph`] runs.
#[derive(Clone, Copy, Debug)]
pub struct GraphOptions {
    /// Whether only [`UpdateGraph::step`] runs cycles. Otherwise one starts as soon as rows wait.
    pub manual: bool,
    /// The time from one cycle to the next while no rows come.
    pub interval: Duration,
    /// When so many bytes of rows wait for a cycle, adding more waits too.
    pub pending_bytes: usize,
}

impl Default for GraphOptions {
    fn default() -> Self {
        Self { manual: false, interval: Duration::from_millis(100), pending_bytes: 64 << 20 }
    }
}

/// Tables that move together, each at most once in a cycle and after its parents.
///
/// Clones are the same graph. Its thread ends when no clone, table or publisher of it is left.
#[derive(Clone)]
pub struct UpdateGraph(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    manual: bool,
}

struct Shared {
    queue: Arc<Queue>,
    /// Locked while tables step, so that nobody sees some moved and others not.
    nodes: Mutex<Vec<Weak<Node>>>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.queue.stop();
    }
}

impl PartialEq for UpdateGraph {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl UpdateGraph {
    /// A graph with no tables yet.
    pub fn new(options: GraphOptions) -> Result<Self> {
        let GraphOptions { manual, interval, pending_bytes } = options;
        ensure!(!interval.is_zero(), Invalid, "interval must be more than zero");
        ensure!(pending_bytes > 0, Invalid, "pending_bytes must be more than zero");
        let shared =
            Arc::new(Shared { queue: Queue::new(pending_bytes).into(), nodes: Mutex::default() });
        if !manual {
            let thread = std::thread::Builder::new().name("graph".into()).stack_size(STACK_BYTES);
            let shared = shared.clone();
            let started = thread.spawn(move || shared.run(interval));
            started.map_err(|e| error!(Io, "cannot start the update graph's thread: {e}"))?;
        }
        Ok(Self(Arc::new(Owner { shared, manual })))
    }

    /// A graph whose cycles only [`step`](Self::step) runs.
    pub fn manual() -> Self {
        Self::new(GraphOptions { manual: true, ..GraphOptions::default() })
            .expect("it has no thread")
    }

    /// The process's own graph, which starts when it is first needed.
    pub fn default_graph() -> Result<Self> {
        static GRAPH: LazyLock<Result<UpdateGraph>> =
            LazyLock::new(|| UpdateGraph::new(GraphOptions::default()));
        GRAPH.clone()
    }

    /// Runs one cycle on this thread. When it returns, every earlier add has been seen by all.
    pub fn step(&self) -> Result<()> {
        ensure!(!IN_CYCLE.get(), Invalid, "a callback cannot run a cycle");
        let _turn = self.hold()?;
        self.queue().lock().check_running()?;
        self.0.shared.cycle();
        Ok(())
    }

    /// Waits for the cycle that is running, and keeps other threads from starting the next.
    pub fn hold(&self) -> Result<Hold> {
        self.0.shared.queue.hold()
    }

    /// Delivers the rows that wait, unless it is manual, and then shuts down every source for good.
    pub fn stop(&self) -> Result<()> {
        let waiting = self.queue().stop();
        let _turn = self.hold()?;
        if waiting && !self.0.manual && !IN_CYCLE.get() {
            self.0.shared.cycle();
        }
        let nodes = self.0.shared.live_nodes();
        nodes
            .iter()
            .filter_map(|node| node.port())
            .for_each(|port| port.close("its graph has been stopped"));
        Ok(())
    }

    pub(super) fn is_manual(&self) -> bool {
        self.0.manual
    }

    pub(super) fn queue(&self) -> &Queue {
        &self.0.shared.queue
    }

    /// No table moves while the guard lasts. No callback may be called, nor any node dropped.
    pub(super) fn nodes(&self) -> MutexGuard<'_, Vec<Weak<Node>>> {
        self.0.shared.nodes.lock()
    }
}

impl Shared {
    fn run(&self, interval: Duration) {
        while self.queue.wait_for_rows(interval)
            && let Ok(_turn) = self.queue.hold()
        {
            self.cycle();
        }
    }

    fn live_nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn cycle(&self) {
        IN_CYCLE.set(true);
        self.live_nodes().iter().filter_map(|node| node.port()).for_each(|port| port.flush());

        let mut registered = self.nodes.lock();
        let mut items: Map<u64, Vec<Item>> = Map::default();
        for (source, item) in self.queue.take() {
            items.entry(source).or_default().push(item);
        }
        registered.retain(|node| node.strong_count() > 0);
        let nodes: Vec<_> = registered.iter().filter_map(Weak::upgrade).collect();
        let advance = |node: &Arc<Node>| {
            node.advance(node.port().and_then(|port| items.remove(&port.id)).unwrap_or_default())
        };
        let notices: Vec<_> = nodes.iter().filter_map(advance).collect();
        drop(registered);

        notices.into_iter().for_each(|notice| notice.deliver());
        drop(nodes);
        IN_CYCLE.set(false);
    }
}
