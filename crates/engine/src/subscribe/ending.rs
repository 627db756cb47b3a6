//! Ending subscriptions and pushes, wherever they run.

use std::sync::Arc;

use tabletide_model::{Code, Endpoint, Release, Result, Subject, error};

use super::ActionKey;
use crate::Session;
use crate::committer::stopping;
use crate::home::{one_home, save_positions};
use crate::table::Table;

impl Session {
    /// Ends the caller's own subscription, and saves where it had got to.
    pub async fn release(&self, release: Release) -> Result<()> {
        let key = ActionKey::named(&release.action)?;
        let table = self.led_to_read(&release.subject).await?;
        table.subscribers.lock().release(&table, key, release.subscriber, release.processed);
        save_positions(vec![table]).await
    }

    /// Ends the subscription or group with this action, or with `None` all that have no action:
    /// those to this very pattern, and those to any table that meets it. Other users'
    /// are left alone, unless the caller is their table's admin.
    pub async fn unsubscribe(
        &self,
        subject: &Subject,
        action: Option<&str>,
        remove_offset: bool,
    ) -> Result<()> {
        let key = action.map(ActionKey::named).transpose()?;
        self.check_pattern(subject)?;
        let _ = self.catch_up().await;
        let (mut tables, mut refusal) = (self.shared.catalog.meeting(&self.project, subject), None);
        // Without an action, a pattern names only the subscriptions that gave it.
        tables.retain(|table| (action.is_some() || !subject.is_pattern()) && self.may_read(table));
        tables.retain(|table| self.is_offered(table));
        let has_it = |table: &&Arc<Table>| {
            key.as_ref().is_some_and(|key| table.subscribers.lock().actions.contains_key(key))
        };
        if let Some(home) = one_home(tables.iter().filter(has_it))? {
            home.lead().await?;
        }
        if !subject.is_pattern() {
            self.check_welcome(subject, tables.iter().any(|table| table.home.group.is_some()))?;
        }
        let mut found = self.router.unsubscribe(self, subject, action);
        for table in &tables {
            let ending =
                table.subscribers.lock().unsubscribe(self, table, key.clone(), remove_offset);
            table.ring();
            found |= ending.is_ok();
            match ending {
                Ok(ending) => ending.wait().await,
                Err(error) if error.code() == Code::Denied || !subject.is_pattern() => {
                    refusal = Some(error);
                }
                Err(_) => {}
            }
        }
        match (found, subject.is_pattern()) {
            (true, _) => save_positions(tables).await,
            (false, true) => Err(refusal.unwrap_or_else(|| {
                error!(NoSuchSubscription, "there is no such subscription to {subject}")
            })),
            (false, false) => Err(refusal.or(self.find(subject).err()).unwrap_or_else(stopping)),
        }
    }

    /// Ends a push.
    pub async fn stop_publish_table(
        &self,
        receiver: Endpoint,
        subject: &Subject,
        action: Option<&str>,
    ) -> Result<()> {
        let table = self.led_to_read(subject).await?;
        let key = ActionKey::push(receiver, action)?;
        let ending = table.subscribers.lock().unsubscribe(self, &table, Some(key), true)?;
        ending.wait().await;
        save_positions(vec![table]).await
    }
}
