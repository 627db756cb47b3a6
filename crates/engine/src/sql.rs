//! What the engine asks of whatever runs SQL for it.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::SchemaRef;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use tabletide_model::{Result, Schema};

use crate::{Picks, Session};

/// Plans and runs SQL, on threads of its own.
pub trait Sql: Send + Sync {
    /// Compiles a subscription's `where`.
    fn predicate(&self, text: String, schema: Schema) -> BoxFuture<'_, Result<Box<dyn Predicate>>>;

    /// Checks the syntax of a `where` whose columns are not known yet.
    fn check(&self, text: String) -> BoxFuture<'_, Result<()>>;

    /// Plans a query over what `session` may see.
    fn query(
        &self,
        session: Session,
        text: String,
        parameters: Vec<ArrayRef>,
    ) -> BoxFuture<'_, Result<Query>>;

    /// Plans a query whose only table is `given`, which has these rows.
    fn query_on(&self, rows: RecordBatch, text: String) -> BoxFuture<'_, Result<Query>>;

    /// Ends all work, so that nothing holds on to the engine.
    fn stop(&self);
}

/// A test of rows, whose answer depends on nothing but the row.
pub trait Predicate: Send + Sync {
    /// The columns that it looks at.
    fn picks(&self) -> &Picks;

    /// Which rows pass. Null does not.
    fn test(&self, rows: &RecordBatch) -> Result<BooleanBuffer>;
}

/// A planned query. It runs once its rows are asked for, and dropping it cancels it.
pub struct Query {
    schema: SchemaRef,
    parameters: SchemaRef,
    batches: BoxStream<'static, Result<RecordBatch>>,
}

impl Query {
    /// A query whose result is `batches`.
    pub fn new(
        schema: SchemaRef,
        parameters: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
    ) -> Self {
        Self { schema, parameters, batches }
    }

    /// The columns of its result.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// A field for each of `$1`, `$2`…, of the null type where the query does not imply another.
    pub fn parameters(&self) -> SchemaRef {
        self.parameters.clone()
    }

    /// The next rows, or `None` at the end. If it is cancelled, nothing is lost.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.batches.next().await.transpose()
    }
}

impl Session {
    /// Plans a query whose only table is `given`, which has the caller's own rows.
    pub async fn sql_on(&self, rows: RecordBatch, text: &str) -> Result<Query> {
        self.shared.sql()?.query_on(rows, text.into()).await
    }

    /// Compiles a `where` for rows with these columns.
    pub async fn predicate(&self, text: &str, schema: &Schema) -> Result<Box<dyn Predicate>> {
        self.shared.sql()?.predicate(text.into(), schema.clone()).await
    }
}
