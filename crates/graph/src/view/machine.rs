//! A view that keeps state, and its checkpoints.

use datafusion::arrow::datatypes::SchemaRef;
use tabletide_engine::{Input, Machine};
use tabletide_model::{Change, Result, RowStore, Schema, Shape, ensure};

use crate::inlet::Inlet;
use crate::operator::Saved;
use crate::operator::small::Number;
use crate::plan::Plan;

const VERSION: u32 = 1;
const CHUNK_ROWS: usize = 4096;

/// One reading of a source, for one of the plan's leaves.
pub(super) struct Scan {
    source: usize,
    pub(super) columns: Vec<usize>,
    inlet: Inlet,
}

impl Scan {
    /// The columns that any scan of a source reads. Each then counts its own among only those.
    pub(super) fn share_columns(scans: &mut [Self], source: usize) -> Vec<usize> {
        let own = scans.iter().filter(|scan| scan.source == source);
        let mut all: Vec<_> = own.flat_map(|scan| scan.columns.iter().copied()).collect();
        all.sort_unstable();
        all.dedup();
        let own = scans.iter_mut().filter(|scan| scan.source == source);
        for column in own.flat_map(|scan| &mut scan.columns) {
            *column = all.partition_point(|other| other < column);
        }
        all
    }

    pub(super) fn new(source: usize, columns: Vec<usize>, leaf: &Plan) -> Self {
        Self { source, columns, inlet: Inlet::new(leaf.schema.clone(), leaf.shape, CHUNK_ROWS) }
    }
}

pub(super) struct Running {
    plan: Plan,
    scans: Vec<Scan>,
    schema: SchemaRef,
    number: Number,
    /// The state that it began with, and its columns. Only a plan that has the same can load its state.
    outline: Vec<u8>,
    memory_bytes: usize,
    /// A horizon moves once a cycle.
    pub(super) has_horizon: bool,
}

impl Running {
    pub(super) fn new(
        plan: Plan,
        scans: Vec<Scan>,
        schema: SchemaRef,
        memory_bytes: usize,
    ) -> Result<Self> {
        let (number, mut outline) = (Number::default(), Vec::new());
        Schema::from_arrow(&schema)?.to_string().save(&mut outline)?;
        let mut running = Self {
            plan,
            scans,
            schema,
            number,
            outline: Vec::new(),
            memory_bytes,
            has_horizon: false,
        };
        running.parts(|part| part.save(&mut outline))?;
        Ok(Self { outline, ..running })
    }

    /// About how much memory its state takes.
    fn bytes(&self) -> usize {
        let stores = self.scans.iter().filter_map(|scan| scan.inlet.current.as_ref());
        let stored: usize = stores.map(RowStore::bytes).sum();
        stored + self.plan.sum(|operator| operator.bytes() as u64) as usize
    }

    /// Visits all that is saved.
    fn parts(&mut self, mut visit: impl FnMut(&mut dyn Saved) -> Result<()>) -> Result<()> {
        let mut stores = self.scans.iter_mut().filter_map(|scan| scan.inlet.current.as_mut());
        stores.try_for_each(|store| visit(&mut store.rows))?;
        self.plan.operators(&mut |operator| visit(operator))?;
        visit(&mut self.number)
    }
}

impl Machine for Running {
    fn step(&mut self, inputs: Vec<Input>) -> Result<Change> {
        let read = |scan: &mut Scan| {
            let Input { reset, changes } = &inputs[scan.source];
            let narrow = |Change { removed, ids, rows }: &Change| {
                Ok(Change {
                    removed: removed.clone(),
                    ids: ids.clone(),
                    rows: rows.project(&scan.columns)?,
                })
            };
            scan.inlet.apply(*reset, &changes.iter().map(narrow).collect::<Result<Vec<_>>>()?)
        };
        let leaves = self.scans.iter_mut().map(read).collect::<Result<Vec<_>>>()?;
        let mut delta = self.plan.step(&leaves.iter().collect::<Vec<_>>())?;
        if self.plan.shape != Shape::Changing {
            self.number.number(&mut delta.added);
        }
        delta.change(&self.schema)
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        // Growing would copy what may be gigabytes, and room that is not used costs nothing.
        let mut saved = Vec::with_capacity(self.bytes());
        (VERSION, self.outline.clone()).save(&mut saved)?;
        self.parts(|part| part.save(&mut saved)).map(|()| saved)
    }

    fn load(&mut self, mut saved: &[u8]) -> Result<()> {
        let mut head = (0, Vec::new());
        head.load(&mut saved)?;
        ensure!(
            head == (VERSION, self.outline.clone()),
            Damaged,
            "the checkpoint is of another view or another version; drop the view and make it again"
        );
        self.parts(|part| part.load(&mut saved))
    }

    fn check_size(&self, row_bytes: usize) -> Result<()> {
        ensure!(
            row_bytes + self.bytes() <= self.memory_bytes,
            Limit,
            "the view needs more than {} MiB; select fewer keys, rows or columns, or give its join \
             a horizon, as in WITH (horizon = '10m')",
            self.memory_bytes >> 20
        );
        Ok(())
    }

    fn counts_cycles(&self) -> bool {
        self.has_horizon
    }

    fn late_rows(&self) -> u64 {
        self.plan.sum(|operator| operator.late_rows())
    }
}
