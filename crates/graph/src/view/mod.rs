//! `CREATE VIEW`, as a plan that the engine drives.
//!
//! A checkpoint is a version number, a description of the plan, and then the fields of every
//! operator and store in [postcard] encoding. Changing such a field makes a new version.

mod calls;
mod lower;
mod machine;
mod options;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use tabletide_engine::{Planned, Planner, Source, Work};
use tabletide_model::{Result, Schema, Shape, Subject};
use tabletide_query::Select;

use self::lower::Lowering;
use self::machine::{Running, Scan};
use self::options::Options;
use crate::plan::{Plan, types};
use crate::rows::Rows;

/// Plans the views of a server.
#[derive(Clone, Copy, Debug)]
pub struct Views {
    /// Memory for the rows and state of one view. A view that needs more fails.
    pub memory_bytes: usize,
}

impl Default for Views {
    fn default() -> Self {
        Self { memory_bytes: 4 << 30 }
    }
}

impl Planner for Views {
    fn plan(
        &self,
        text: &str,
        find: &mut dyn FnMut(&Subject) -> Result<Source>,
    ) -> Result<Planned> {
        let mut sources: Vec<Source> = Vec::new();
        let select = Select::of_view(text, |subject| {
            if let Some(known) = sources.iter().find(|source| source.subject == *subject) {
                return Ok(known.definition.schema.arrow().clone());
            }
            let source = Source { subject: subject.clone(), ..find(subject)? };
            Ok(sources.push_mut(source).definition.schema.arrow().clone())
        })?;
        let options = Options::new(&select.options)?;
        let has_horizon = options.horizon.is_some() || options.horizon_rows.is_some();
        let mut lowering = Lowering::new(&sources, options);
        let plan = lowering.lower(&select.plan)?;
        let mut scans = lowering.finish()?;
        let read =
            |(nth, source): (usize, Source)| (source.subject, Scan::share_columns(&mut scans, nth));
        let sources: Vec<_> = sources.into_iter().enumerate().map(read).collect();

        let schema = plan.named(select.plan.schema().fields().iter().map(|field| field.name()))?;
        let plan = plan.cast(types(schema.arrow()))?;
        let key =
            plan.key.iter().flatten().map(|part| schema.columns()[part[0]].name.clone()).collect();
        let work = match plan.is_stateless() && plan.shape != Shape::Changing && sources.len() == 1
        {
            true => Work::Map(Box::new(Mapped::new(plan, scans, &schema))),
            false => {
                let (shape, output) = (plan.shape, schema.arrow().clone());
                let mut running = Running::new(plan, scans, output, self.memory_bytes)?;
                running.has_horizon = has_horizon;
                Work::Machine(shape, Box::new(running))
            }
        };
        Ok(Planned { sources, schema, key, work })
    }
}

/// A view that only filters and projects.
struct Mapped {
    columns: Vec<usize>,
    apply: Box<dyn Fn(Rows) -> Result<Rows> + Send + Sync>,
    schema: SchemaRef,
}

impl Mapped {
    fn new(plan: Plan, mut scans: Vec<Scan>, schema: &Schema) -> Self {
        let (columns, schema) = (scans.remove(0).columns, schema.arrow().clone());
        Self { columns, apply: Box::new(plan.into_function()), schema }
    }
}

impl tabletide_engine::Map for Mapped {
    fn apply(&self, rows: &RecordBatch) -> Result<(RecordBatch, Vec<u32>)> {
        let positions = (0..rows.num_rows() as u64).collect();
        let rows = (self.apply)(Rows::new(positions, &rows.project(&self.columns)?))?;
        Ok((rows.batch(&self.schema)?, rows.ids.iter().map(|&id| id as u32).collect()))
    }
}
