//! One table of a graph, and its step in a cycle.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use parking_lot::{Mutex, MutexGuard};
use tabletide_model::{Error, Result, Schema, Shape, ensure};

use super::contents::Contents;
use super::listen::{Listening, Notice, Update};
use super::port::Port;
use super::queue::Item;
use super::{UpdateGraph, contained};
use crate::inlet::Inlet;
use crate::operator::rank::Direction;
use crate::plan::Plan;
use crate::rows::{Delta, Rows};

pub(super) struct Node {
    pub(super) layout: Layout,
    /// A table that never changes has none.
    pub(super) graph: Option<UpdateGraph>,
    port: Option<Arc<Port>>,
    /// It holds its parents, and its graph does not hold it, so what nobody holds is released.
    parents: Vec<Arc<Node>>,
    state: Mutex<State>,
}

pub(super) struct Layout {
    pub(super) schema: Schema,
    pub(super) shape: Shape,
    /// A sorted table keeps its rows as they came, with hidden columns after its own to order them.
    pub(super) order: Vec<Direction>,
    /// Its own columns and the hidden ones.
    pub(super) all: SchemaRef,
}

pub(super) struct State {
    work: Option<Work>,
    pub(super) contents: Contents,
    /// What it did in this cycle, if its rows changed.
    moved: Option<Arc<Delta>>,
    pub(super) failure: Option<Error>,
    /// Whether it failed before it had all its rows for the cycle.
    cut_short: bool,
    pub(super) listeners: Vec<Arc<Listening>>,
}

enum Work {
    Source(Inlet),
    Derived(Plan),
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(port) = &self.port {
            port.close("its table has been released");
        }
    }
}

impl Layout {
    pub(super) fn plain(schema: Schema, shape: Shape) -> Self {
        Self { all: schema.arrow().clone(), schema, shape, order: Vec::new() }
    }
}

impl Node {
    fn new(layout: Layout, work: Option<Work>, rows: Delta) -> Result<Self> {
        let mut contents = Contents::new(layout.shape, &layout.all);
        contents.apply(&rows.into(), &layout.all)?;
        let state = State {
            work,
            contents,
            moved: None,
            failure: None,
            cut_short: false,
            listeners: Vec::new(),
        };
        Ok(Self { layout, graph: None, port: None, parents: Vec::new(), state: state.into() })
    }

    pub(super) fn fixed(schema: Schema, rows: Vec<Rows>) -> Result<Arc<Self>> {
        Self::new(Layout::plain(schema, Shape::Append), None, Delta::adding(rows)).map(Arc::new)
    }

    /// It starts with the rows of `first`.
    pub(super) fn source(
        port: Arc<Port>,
        shape: Shape,
        chunk_rows: usize,
        first: Vec<Item>,
    ) -> Result<Arc<Self>> {
        let (layout, graph) = (Layout::plain(port.schema.clone(), shape), port.graph.clone());
        graph.queue().lock().check_running()?;
        let mut inlet = Inlet::new(layout.all.clone(), shape, chunk_rows);
        let rows = receive(&mut inlet, first, &mut None)?;
        let mut node = Self::new(layout, Some(Work::Source(inlet)), rows)?;
        (node.graph, node.port) = (Some(graph.clone()), Some(port));
        let node = Arc::new(node);
        graph.nodes().push(Arc::downgrade(&node));
        Ok(node)
    }

    /// A table whose plan has a leaf for each parent. With `seed`, it starts from their rows.
    pub(super) fn derived(
        layout: Layout,
        mut plan: Plan,
        parents: Vec<Arc<Self>>,
        seed: bool,
    ) -> Result<Arc<Self>> {
        let mut graphs = parents.iter().filter_map(|parent| parent.graph.clone());
        let graph = graphs.next();
        ensure!(
            graphs.all(|other| Some(other) == graph),
            Invalid,
            "the tables belong to different update graphs; make them in the same one"
        );
        let mut nodes = graph.as_ref().map(UpdateGraph::nodes);
        let rows = |parent: &Arc<Self>| {
            let state = parent.state();
            state.check_working()?;
            if seed { state.contents.rows().map(Delta::adding) } else { Ok(Delta::default()) }
        };
        let leaves = parents.iter().map(rows).collect::<Result<Vec<_>>>()?;
        let rows = plan.step(&leaves.iter().collect::<Vec<_>>())?;
        let mut node = Self::new(layout, graph.is_some().then_some(Work::Derived(plan)), rows)?;
        if graph.is_some() {
            (node.graph, node.parents) = (graph.clone(), parents);
        }
        let node = Arc::new(node);
        nodes.iter_mut().for_each(|nodes| nodes.push(Arc::downgrade(&node)));
        Ok(node)
    }

    pub(super) fn port(&self) -> Option<&Arc<Port>> {
        self.port.as_ref()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Runs its step, and returns what its listeners must be told.
    pub(super) fn advance(&self, items: Vec<Item>) -> Option<Notice> {
        let state = &mut *self.state();
        state.moved = None;
        let mut work = state.work.take()?;
        let mut failure = None;
        let stepped = contained(|| {
            let delta = Arc::new(match &mut work {
                Work::Source(inlet) => receive(inlet, items, &mut failure)?,
                Work::Derived(plan) => self.follow(plan, &mut failure)?,
            });
            let gone = state.contents.apply(&delta, &self.layout.all)?;
            Ok((gone.is_some() || !delta.is_empty()).then_some((delta, gone)))
        });
        state.cut_short = stepped.is_err();
        let moved = stepped.map_err(|error| failure = Some(error)).ok().flatten();
        state.moved = moved.as_ref().map(|(delta, _)| delta.clone());
        state.failure.clone_from(&failure);
        state.work = failure.is_none().then_some(work);
        if failure.is_none() && (moved.is_none() || state.listeners.is_empty()) {
            return None;
        }
        let update = moved.map(|(delta, gone)| Update::new(&self.layout, delta, gone, false));
        Some(Notice {
            update,
            failure,
            listeners: state.listeners.clone(),
            port: self.port.clone(),
        })
    }

    fn follow(&self, plan: &mut Plan, failure: &mut Option<Error>) -> Result<Delta> {
        let mut moved = Vec::with_capacity(self.parents.len());
        for parent in &self.parents {
            let parent = parent.state();
            // Going on with the other parents alone would show a state that never was.
            if parent.cut_short {
                parent.check_working()?;
            }
            *failure = failure.take().or_else(|| parent.failure.clone());
            moved.push(parent.moved.clone());
        }
        let still = Delta::default();
        if moved.iter().all(Option::is_none) {
            return Ok(still);
        }
        plan.step(&moved.iter().map(|delta| delta.as_deref().unwrap_or(&still)).collect::<Vec<_>>())
    }
}

impl State {
    pub(super) fn check_working(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }
}

fn receive(inlet: &mut Inlet, items: Vec<Item>, failure: &mut Option<Error>) -> Result<Delta> {
    let (mut rows, mut reset, mut changes) = (Vec::with_capacity(items.len()), false, Vec::new());
    for item in items {
        match item {
            Item::Rows(more) => rows.push(more),
            Item::Changes(true, all) => (reset, changes) = (true, all),
            Item::Changes(false, more) => changes.extend(more),
            Item::Failure(error) => *failure = Some(error),
        }
    }
    if reset || !changes.is_empty() { inlet.apply(reset, &changes) } else { inlet.append(&rows) }
}
