//! The optional arguments of a subscription.

use tabletide_model::{Filter, Group, Selection, Start, Stop, Subject, Subscribe, Time};

/// What to subscribe to, and how. By default: every new row and column, with no saved position.
#[derive(Clone, Debug, Default)]
pub struct SubscribeOptions {
    pub(super) action: Option<String>,
    pub(super) start: Option<Start>,
    pub(super) stop: Stop,
    pub(super) reset_offset: bool,
    pub(super) selection: Selection,
    pub(super) with_times: bool,
    pub(super) manual_ack: bool,
    pub(super) no_reconnect: bool,
    pub(super) group: Option<Group>,
    pub(super) conflate: bool,
    pub(super) no_load_balancing: bool,
    pub(super) gather_messages: bool,
}

impl From<Start> for SubscribeOptions {
    fn from(start: Start) -> Self {
        Self::default().start(start)
    }
}

impl SubscribeOptions {
    /// Saves the position under this name of letters, digits and underscores. A saved position
    /// wins over the start, and one subscriber has it at a time.
    pub fn action(self, action: &str) -> Self {
        Self { action: Some(action.into()), ..self }
    }

    /// Where to start. Without it, a subscription that has a stop, `since` or `until` starts at the
    /// earliest row, and any other at the next new one.
    pub fn start(self, start: impl Into<Start>) -> Self {
        Self { start: Some(start.into()), ..self }
    }

    /// Where to end.
    pub fn stop(self, stop: Stop) -> Self {
        Self { stop, ..self }
    }

    /// If the start is no longer there, starts at the next new row rather than fail.
    pub fn reset_offset(self, reset_offset: bool) -> Self {
        Self { reset_offset, ..self }
    }

    /// Only rows whose filter column passes.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.selection.filter = Some(filter);
        self
    }

    /// Only rows for which this SQL expression is true.
    pub fn where_(mut self, expression: impl Into<String>) -> Self {
        self.selection.where_ = Some(expression.into());
        self
    }

    /// Only these columns, in this order.
    pub fn columns(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.selection.columns = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Only rows of this time or later, by the table's time column or else by commit time.
    pub fn since(mut self, since: impl Into<Time>) -> Self {
        self.selection.since = Some(since.into());
        self
    }

    /// Only rows earlier than this. It ends once it has caught up and the clock has passed it.
    pub fn until(mut self, until: impl Into<Time>) -> Self {
        self.selection.until = Some(until.into());
        self
    }

    /// Gives each row's time in [`Delivery::times`](crate::Delivery::times). A null time is the
    /// least `i64`, and passes `until`.
    pub fn with_times(self) -> Self {
        Self { with_times: true, ..self }
    }

    /// Whether the next poll, or the handler's return, acknowledges a delivery. It does by default.
    pub fn auto_ack(self, auto_ack: bool) -> Self {
        Self { manual_ack: !auto_ack, ..self }
    }

    /// Whether a lost connection is made again, and the rows go on from where they were. It is by
    /// default.
    pub fn reconnect(self, reconnect: bool) -> Self {
        Self { no_reconnect: !reconnect, ..self }
    }

    /// Shares each table's rows with the other members of a group, over one saved position. Give
    /// its name, or a [`Group`] with settings.
    pub fn group(self, group: impl Into<Group>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// On a view that has a key, gives each row's latest value rather than every change.
    pub fn conflate(self, conflate: bool) -> Self {
        Self { conflate, ..self }
    }

    /// Whether it is in the pool for balanced messages, as it is by default. If not, it gets every
    /// one, besides the member that is chosen.
    pub fn load_balancing(self, load_balancing: bool) -> Self {
        Self { no_load_balancing: !load_balancing, ..self }
    }

    /// Gives one-row messages that arrive together as one delivery, which costs far less for each.
    /// [`Delivery::subjects`](crate::Delivery::subjects) then has each row's subject.
    pub fn gather_messages(self, gather_messages: bool) -> Self {
        Self { gather_messages, ..self }
    }

    pub(super) fn request(&self, subject: Subject, name: &str) -> Subscribe {
        let Self { action, stop, reset_offset, selection, with_times, group, conflate, .. } =
            self.clone();
        let (start, name) = (self.real_start(), name.into());
        Subscribe {
            action,
            start,
            stop,
            reset_offset,
            selection,
            with_times,
            name,
            group,
            conflate,
            ..subject.into()
        }
    }

    fn real_start(&self) -> Start {
        let Selection { since, until, .. } = &self.selection;
        let of_the_past = self.stop != Stop::Never || since.is_some() || until.is_some();
        self.start.unwrap_or(if of_the_past { Start::Earliest } else { Start::Latest })
    }
}
