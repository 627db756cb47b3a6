//! Applies a subscription's `where` and `columns` to its messages.

use std::sync::Arc;

use tabletide_model::{Bundle, Code, Definition, Result, Schema, Selection};

use super::Interest;
use super::condition::Condition;
use super::select::Selector;
use crate::chunk::Chunk;
use crate::engine::Shared;

/// Schemas for which a selector is kept.
const SCHEMAS: usize = 64;

#[derive(Default)]
pub(super) struct Sieve {
    /// Messages that lack a selected column have none, and are passed over.
    selectors: Vec<(Schema, Option<Selector>)>,
    /// The bundle that is being judged.
    bundle: Option<(Bundle, Arc<Chunk>)>,
}

/// Refuses a `where` that would be wrong whatever columns came.
pub(super) async fn check(shared: &Shared, selection: &Selection) -> Result<()> {
    let Some(text) = &selection.where_ else { return Ok(()) };
    shared.sql()?.check(text.clone()).await.map_err(|error| error.within("where"))
}

async fn selector(shared: &Shared, schema: &Schema, selection: &Selection) -> Result<Selector> {
    let subject = schema.columns()[0].name.clone();
    let columns = selection.columns.as_ref().map(|own| [&[subject], &own[..]].concat());
    let chosen = Selection { columns, ..Selection::default() };
    let mut selector = Selector::new(&Definition::from(schema.clone()), &chosen, false)?;
    if let Some(text) = &selection.where_ {
        selector.condition = Some(Condition::new(shared, schema, text).await?);
    }
    Ok(selector)
}

impl Sieve {
    /// What is left of the next bundle, if there is one. If it is cancelled, nothing is lost.
    pub(super) async fn next(&mut self, interest: &Interest) -> Result<Option<Option<Bundle>>> {
        let selection = &interest.each.selection;
        if self.bundle.is_none() {
            let Some(bundle) = interest.mailbox.take()? else { return Ok(None) };
            if bundle.label.control || *selection == Selection::default() {
                return Ok(Some(Some(bundle)));
            }
            let first = Chunk::spare_offsets(bundle.batch.rows());
            let chunk = Arc::new(Chunk::made(first, bundle.batch.clone(), 0));
            self.bundle = Some((bundle, chunk));
        }
        let (Bundle { schema, label, .. }, chunk) = self.bundle.clone().expect("it was just set");
        if !self.selectors.iter().any(|known| known.0 == schema) {
            let made = match selector(&interest.session.shared, &schema, selection).await {
                Err(error) if matches!(error.code(), Code::Sql | Code::Schema) => None,
                other => Some(other?),
            };
            self.selectors.truncate(SCHEMAS);
            self.selectors.insert(0, (schema.clone(), made));
        }
        let known = self.selectors.iter_mut().find(|known| known.0 == schema);
        let Some((_, Some(selector))) = known else { return Ok(self.bundle.take().map(|_| None)) };
        let (verdicts, mut rows) =
            (selector.judge(std::slice::from_ref(&chunk)).await?, Vec::new());
        self.bundle = None;
        selector.choose(&chunk, &chunk.offsets, verdicts.first(), &mut rows)?;
        if let Some((_, error)) = selector.failure.take() {
            return Err(error);
        }
        let batch = (!rows.is_empty()).then(|| selector.form.pick(&chunk, &rows)).transpose()?;
        Ok(Some(batch.map(|batch| Bundle { schema: selector.schema.clone(), batch, label })))
    }
}
