//! Runs a plan, and hands its batches to the thread that serves the client.

use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use futures::{StreamExt, stream};
use tabletide_engine::Query;
use tabletide_model::{Error, Result, error};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinSet};
use tokio::time::timeout;

use crate::errors::explain;
use crate::plan::Plan;

/// Batches that a query may be ahead of its client.
const AHEAD: usize = 4;

pub(crate) fn too_long(limit: Duration) -> Error {
    error!(Timeout, "the query ran for more than {limit:?}; narrow it, or raise --query-timeout")
}

/// What became of a task.
pub(crate) fn joined<T>(task: Option<Result<Result<T>, JoinError>>) -> Result<T> {
    match task {
        Some(Ok(result)) => result,
        Some(Err(error)) if error.is_panic() => Err(error!(Sql, "the query failed: {error}")),
        _ => Err(error!(Unavailable, "the server is stopping")),
    }
}

/// Must be called on the threads that are to run it.
pub(crate) fn query(plan: Plan, limit: Duration) -> Query {
    let (schema, parameters, threads) =
        (plan.schema.clone(), plan.parameters.clone(), Handle::current());
    let start = async move {
        let ((sender, receiver), mut task) = (mpsc::channel(AHEAD), JoinSet::new());
        task.spawn_on(run(plan, sender, limit), &threads);
        stream::try_unfold((receiver, task), |(mut receiver, mut task)| async move {
            match receiver.recv().await {
                Some(batch) => Ok(Some((batch, (receiver, task)))),
                None => joined(task.join_next().await).map(|()| None),
            }
        })
    };
    Query::new(schema, parameters, stream::once(start).flatten().boxed())
}

async fn run(plan: Plan, results: mpsc::Sender<RecordBatch>, limit: Duration) -> Result<()> {
    let wanted = plan.parameters.fields().len();
    let physical =
        plan.physical.ok_or_else(|| error!(Sql, "the query needs {wanted} parameters"))?;
    let context = plan.state.task_ctx();
    // Parts that are stretches of one table are read in turn, which keeps its rows in order.
    let in_turn = crate::provider::is_in_stretches(&physical);
    let count = if in_turn { physical.output_partitioning().partition_count() } else { 1 };
    let mut left = limit;
    for nth in 0..count {
        let batches = match in_turn {
            true => physical.execute(nth, context.clone()),
            false => execute_stream(physical.clone(), context.clone()),
        };
        let mut batches = batches.map_err(explain)?;
        loop {
            let began = Instant::now();
            let next = timeout(left, batches.next()).await.map_err(|_| too_long(limit))?;
            left = left.checked_sub(began.elapsed()).ok_or_else(|| too_long(limit))?;
            let Some(batch) = next.transpose().map_err(explain)? else { break };
            if batch.num_rows() > 0
                && !matches!(timeout(limit, results.send(batch)).await, Ok(Ok(())))
            {
                return Err(error!(Timeout, "the result was not read for {limit:?}"));
            }
        }
    }
    Ok(())
}
