//! The first stage of a `GROUP BY` one symbol column. A symbol's code serves as the number of its
//! group, where DataFusion would hash each row. Its last stage then merges the groups by their text.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, Int32Array, RecordBatch,
};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::Int32Type;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateMode, aggregate_expressions, evaluate_many,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
};
use futures::{StreamExt, stream};
use tabletide_model::ColumnType;

/// Runs after all of DataFusion's own rules.
#[derive(Debug)]
pub(crate) struct Rule;

impl PhysicalOptimizerRule for Rule {
    fn name(&self) -> &str {
        "by_symbol"
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let replace = |plan: Arc<dyn ExecutionPlan>| {
            Ok(match plan.downcast_ref::<AggregateExec>().filter(|stage| suits(stage)) {
                Some(stage) => Transformed::yes(Arc::new(BySymbol(stage.clone().into())) as _),
                None => Transformed::no(plan),
            })
        };
        Ok(plan.transform_up(replace)?.data)
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn suits(stage: &AggregateExec) -> bool {
    let mut aggregates = stage.aggr_expr().iter();
    *stage.mode() == AggregateMode::Partial
        && stage.group_expr().is_single()
        && stage.group_expr().expr().len() == 1
        && *stage.schema().field(0).data_type() == ColumnType::Symbol.arrow()
        && stage.limit_options().is_none()
        && stage.properties().output_ordering().is_none()
        && stage.filter_expr().iter().all(Option::is_none)
        && aggregates.all(|each| each.groups_accumulator_supported() && each.order_bys().is_empty())
}

/// It has the stage that it takes the place of.
#[derive(Debug)]
struct BySymbol(Arc<AggregateExec>);

impl DisplayAs for BySymbol {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl ExecutionPlan for BySymbol {
    fn name(&self) -> &str {
        "BySymbol"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.0.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(visit)
    }

    /// What changes a plan once it is made gets DataFusion's own stage back.
    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        datafusion::physical_plan::execution_plan::replace_children_if_necessary(
            self.0.clone(),
            children,
        )
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut groups = Groups {
            stage: self.0.clone(),
            arguments: aggregate_expressions(self.0.aggr_expr(), self.0.mode(), 0)?,
            dictionary: None,
            accumulators: Vec::new(),
            seen: Vec::new(),
            numbers: Vec::new(),
            memory: MemoryConsumer::new(self.name()).register(context.memory_pool()),
        };
        let input =
            self.0.input().execute(partition, context)?.map(Some).chain(stream::iter([None]));
        let states = input.filter_map(move |rows| {
            let done = match rows {
                Some(rows) => rows.and_then(|rows| groups.add(&rows)),
                None => groups.finish(),
            };
            std::future::ready(done.transpose())
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), states)))
    }
}

/// The groups of the batches that share one dictionary. Null is group 0, and code 0 is group 1.
struct Groups {
    stage: Arc<AggregateExec>,
    arguments: Vec<Vec<Arc<dyn PhysicalExpr>>>,
    dictionary: Option<ArrayRef>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    seen: Vec<bool>,
    numbers: Vec<usize>,
    memory: MemoryReservation,
}

impl Groups {
    /// Returns the groups of the last dictionary, if the rows have another.
    fn add(&mut self, rows: &RecordBatch) -> Result<Option<RecordBatch>> {
        let key =
            self.stage.group_expr().expr()[0].0.evaluate(rows)?.into_array(rows.num_rows())?;
        let (codes, dictionary) =
            (key.as_dictionary::<Int32Type>().keys(), key.as_any_dictionary().values());
        let is_same = self.dictionary.as_ref().is_some_and(|last| Arc::ptr_eq(last, dictionary));
        let finished = if is_same { None } else { self.finish()? };
        if !is_same {
            let each = self.stage.aggr_expr().iter().map(|each| each.create_groups_accumulator());
            (self.accumulators, self.seen) =
                (each.collect::<Result<_>>()?, vec![false; dictionary.len() + 1]);
            self.dictionary = Some(dictionary.clone());
        }
        self.numbers.clear();
        match codes.nulls() {
            None => self.numbers.extend(codes.values().iter().map(|&code| code as usize + 1)),
            Some(_) => self
                .numbers
                .extend(codes.iter().map(|code| code.map_or(0, |code| code as usize + 1))),
        }
        self.numbers.iter().for_each(|&number| self.seen[number] = true);
        for (accumulator, values) in
            self.accumulators.iter_mut().zip(evaluate_many(&self.arguments, rows)?)
        {
            accumulator.update_batch(&values, &self.numbers, None, self.seen.len())?;
        }
        // Too little memory is no reason to fail here: the groups can go on to the last stage.
        let fits =
            self.memory.try_resize(self.accumulators.iter().map(|each| each.size()).sum()).is_ok();
        if fits || finished.is_some() { Ok(finished) } else { self.finish() }
    }

    fn finish(&mut self) -> Result<Option<RecordBatch>> {
        let Some(dictionary) = self.dictionary.take() else { return Ok(None) };
        let numbers = (0..).zip(&self.seen).filter(|(_, seen)| **seen);
        let codes: Int32Array =
            numbers.map(|(number, _)| (number > 0).then(|| number - 1)).collect();
        let mut columns: Vec<ArrayRef> =
            vec![Arc::new(DictionaryArray::try_new(codes, dictionary)?)];
        let seen = BooleanArray::from(std::mem::take(&mut self.seen));
        for mut accumulator in self.accumulators.drain(..) {
            for state in accumulator.state(EmitTo::All)? {
                columns.push(filter(&state, &seen)?);
            }
        }
        self.memory.free();
        Ok(Some(RecordBatch::try_new(self.stage.schema(), columns)?))
    }
}
