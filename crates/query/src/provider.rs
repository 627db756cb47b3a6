//! A snapshot, as a table of DataFusion's.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use tabletide_engine::{Picks, Snapshot};
use tabletide_model::{OFFSET_COLUMN, Offset, Times};

use crate::errors::carry;

/// Fewer rows are not worth a thread of their own.
const STRETCH_ROWS: u64 = 1 << 16;

pub(crate) struct Stored {
    snapshot: Arc<Snapshot>,
    schema: SchemaRef,
}

impl Stored {
    pub(crate) fn new(snapshot: Arc<Snapshot>, with_offsets: bool) -> Self {
        let table = &snapshot.definition().schema;
        let schema = if with_offsets && snapshot.has_offsets() {
            Picks::all(table)
        } else {
            table.arrow().clone()
        };
        Self { snapshot, schema }
    }

    pub(crate) fn has_offsets(&self) -> bool {
        self.schema.fields().len() > self.snapshot.definition().schema.columns().len()
    }

    /// The offsets and times outside which no row passes `filters`.
    fn bounds(&self, filters: &[Expr]) -> (Range<Offset>, Times) {
        let (mut offsets, mut times) = (self.snapshot.offsets(), Times::ALL);
        let time_column = self.snapshot.definition().time_column.as_ref();
        for (name, operator, value) in filters.iter().filter_map(comparison) {
            let from = matches!(operator, Operator::Eq | Operator::Gt | Operator::GtEq);
            let to = matches!(operator, Operator::Eq | Operator::Lt | Operator::LtEq);
            let same = self
                .schema
                .field_with_name(name)
                .is_ok_and(|f| *f.data_type() == value.data_type());
            if let ScalarValue::UInt64(Some(at)) = *value
                && name == OFFSET_COLUMN
                && self.has_offsets()
            {
                offsets.start = offsets.start.max(if from { at } else { 0 });
                offsets.end = offsets.end.min(if to { at.saturating_add(1) } else { Offset::MAX });
            } else if Some(name) == time_column
                && same
                && let Some(at) = value.to_array().ok().and_then(|v| self.snapshot.moment(&v))
            {
                times.first = times.first.max(if from { at } else { Times::ALL.first });
                times.last = times.last.min(if to { at } else { Times::ALL.last });
            }
        }
        (offsets, times)
    }
}

/// A column, how it is compared, and with what.
fn comparison(filter: &Expr) -> Option<(&String, Operator, &ScalarValue)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
    match (&**left, &**right) {
        (Expr::Column(column), Expr::Literal(value, _)) => Some((&column.name, *op, value)),
        (Expr::Literal(value, _), Expr::Column(column)) => Some((&column.name, op.swap()?, value)),
        _ => None,
    }
}

#[async_trait]
impl TableProvider for Stored {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, all: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let how = |filter: &&Expr| match comparison(filter) {
            Some(_) => TableProviderFilterPushDown::Inexact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(all.iter().map(how).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all: Vec<_> = (0..self.schema.fields().len()).collect();
        let wanted = projection.unwrap_or(&all);
        let table = &self.snapshot.definition().schema;
        let picks = Picks::new(table, wanted.iter().copied()).map_err(carry)?;
        let order = wanted.iter().map(|&at| picks.schema().index_of(self.schema.field(at).name()));
        let order = order.collect::<Result<Vec<_>, _>>()?;

        let (offsets, times) = self.bounds(filters);
        let rows = offsets.end.saturating_sub(offsets.start);
        let most = if limit.is_some() { 1 } else { state.config().target_partitions() as u64 };
        let count = (rows / STRETCH_ROWS).clamp(1, most);
        let stretch = |nth: u64| {
            let [start, end] = [nth, nth + 1].map(|nth| offsets.start + rows * nth / count);
            let (snapshot, picks) = (self.snapshot.clone(), picks.clone());
            Arc::new(Stretch { snapshot, offsets: start..end, times, picks }) as _
        };
        let (schema, stretches) = (picks.schema().clone(), (0..count).map(stretch).collect());
        Ok(Arc::new(StreamingTableExec::try_new(
            schema,
            stretches,
            Some(&order),
            [],
            false,
            limit,
        )?))
    }
}

/// Whether a plan only filters and computes on the rows of one scan.
pub(crate) fn is_in_stretches(plan: &Arc<dyn ExecutionPlan>) -> bool {
    match (plan.name(), &plan.children()[..]) {
        ("StreamingTableExec", []) => true,
        ("FilterExec" | "ProjectionExec" | "CooperativeExec", [only]) => is_in_stretches(only),
        _ => false,
    }
}

/// The rows that one thread reads.
struct Stretch {
    snapshot: Arc<Snapshot>,
    offsets: Range<Offset>,
    times: Times,
    picks: Picks,
}

impl PartitionStream for Stretch {
    fn schema(&self) -> &SchemaRef {
        self.picks.schema()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let scan = self.snapshot.scan(self.offsets.clone(), self.times, self.picks.clone());
        let batches = futures::stream::iter(scan.map(|batch| batch.map_err(carry)));
        Box::pin(RecordBatchStreamAdapter::new(self.schema().clone(), batches))
    }
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offsets {:?}", self.snapshot.offsets())
    }
}

impl fmt::Debug for Stretch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offsets {:?}", self.offsets)
    }
}
