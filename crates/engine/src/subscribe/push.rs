//! A push: a subscription that the server keeps on behalf of a receiver, and dials out to deliver.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tabletide_model::{
    Endpoint, Position, PublishTable, Result, Schema, Selection, Subscribe, Subscribed, ensure,
};

use super::select::Selector;
use super::subscribers::{Owner, PushSettings};
use super::tether::locate;
use super::{ActionKey, Reading, Saved, Subscription};
use crate::Session;
use crate::engine::Shared;
use crate::home::save_positions;
use crate::table::Table;

/// How a push reaches its receiver. Part of the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Route {
    /// What the receiver's name stood for when the push was made.
    pub address: SocketAddr,
    /// The address of the client that asked for it.
    pub caller: IpAddr,
}

/// A push that has been recorded. Running it is the server's job.
pub struct Push {
    shared: Arc<Shared>,
    table: Arc<Table>,
    key: ActionKey,
    id: u64,
    settings: PushSettings,
    tenure: Option<u64>,
}

impl Session {
    /// Records a push by `route`, which the caller has found for the receiver and allowed. Returns
    /// the table's columns, and the push for the caller to run unless it already existed.
    pub async fn publish_table(
        &self,
        request: PublishTable,
        route: Route,
    ) -> Result<(Schema, Option<Push>)> {
        let table = self.led_to_read(&request.subject).await?;
        let user = self.user.as_ref().map(|user| user.name().into());
        let push = Push::add(&self.shared, &table, request, route, user).await?;
        Ok((table.definition().schema.clone(), push))
    }
}

impl Push {
    /// `None` if it existed already, and the request allows that.
    async fn add(
        shared: &Arc<Shared>,
        table: &Arc<Table>,
        request: PublishTable,
        route: Route,
        user: Option<String>,
    ) -> Result<Option<Self>> {
        let PublishTable { receiver, action, start, filter, allow_exists, reset_offset, .. } =
            request;
        table.check_published()?;
        let subject = &table.subject;
        ensure!(table.has_history(), Invalid, "{subject} is a blink table, which cannot be pushed");
        let key = ActionKey::push(receiver, action.as_deref())?;
        let settings = PushSettings { filter, reset_offset, route, user };
        let id = shared.random.lock().u64(..);
        let tenure = table.home.tenure();
        let push = Self { shared: shared.clone(), table: table.clone(), key, id, settings, tenure };
        let request = Subscribe { start, ..push.request(None) };
        Selector::new(&table.definition(), &request.selection, false)?;
        {
            let mut subscribers = table.subscribers.lock();
            if subscribers.actions.contains_key(&push.key) {
                ensure!(
                    allow_exists,
                    SubscriptionExists,
                    "{} already has a {}",
                    table.subject,
                    push.key
                );
                return Ok(None);
            }
            subscribers.admit(table, Some(&push.key), id, false)?;
            let position =
                Position { identity: table.identity, offset: locate(table, &request, None)?.0 };
            let saved = Saved {
                position,
                holder: id,
                held: true,
                owner: Owner::Push(push.settings.clone()),
            };
            subscribers.save(push.key.clone(), saved);
        }
        save_positions(vec![table.clone()]).await.inspect_err(|_| {
            let _ = table.subscribers.lock().stop(table, push.key.clone(), true);
        })?;
        Ok(Some(push))
    }

    pub(crate) fn all(shared: &Arc<Shared>, table: &Arc<Table>) -> Vec<Self> {
        let push = |(key, saved): (&ActionKey, &Saved)| {
            let Owner::Push(settings) = saved.owner.clone() else { return None };
            let (shared, table) = (shared.clone(), table.clone());
            let tenure = table.home.tenure();
            Some(Self { shared, table, key: key.clone(), id: saved.holder, settings, tenure })
        };
        table.subscribers.lock().actions.iter().filter_map(push).collect()
    }

    fn request(&self, resume: Option<Position>) -> Subscribe {
        Subscribe {
            action: self.key.action.clone(),
            reset_offset: self.settings.reset_offset,
            selection: Selection { filter: self.settings.filter.clone(), ..Selection::default() },
            subscriber: self.id,
            resume,
            ..self.table.subject.clone().into()
        }
    }

    /// The number by which a receiver knows it when it comes back.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Its action, if it has one.
    pub fn action(&self) -> Option<&str> {
        self.key.action.as_deref()
    }

    /// The receiver, as the caller named it.
    pub fn receiver(&self) -> &Endpoint {
        self.key.receiver.as_ref().expect("the key of a push has one")
    }

    /// Where to dial, and for whom.
    pub fn route(&self) -> Route {
        self.settings.route
    }

    /// Whether it has not been stopped, nor its table dropped, nor left to another leader.
    pub fn exists(&self) -> bool {
        let holder = self.table.subscribers.lock().actions.get(&self.key).map(|saved| saved.holder);
        holder == Some(self.id) && self.tenure.is_some() && self.tenure == self.table.home.tenure()
    }

    /// Ends it, and fails, if its user may no longer read its table.
    fn check_right(&self) -> Result<()> {
        self.shared.check_push(&self.table, self.settings.user.as_deref()).inspect_err(|why| {
            let Self { table, key, .. } = self;
            if self.exists() {
                tracing::warn!("the {key} of {} has ended: {}", table.subject, why.message());
                let _ = table.subscribers.lock().stop(table, key.clone(), true);
                table.home.queue.save_later(table.clone());
            }
        })
    }

    pub(crate) fn review(&self) {
        let _ = self.check_right();
    }

    /// Says in `status` why it is not getting on.
    pub fn set_trouble(&self, trouble: String) {
        let mut subscribers = self.table.subscribers.lock();
        if subscribers.actions.contains_key(&self.key) {
            subscribers.trouble.insert(self.key.clone(), trouble);
        }
    }

    /// Subscribes from where the receiver says it is, or else from the saved position.
    pub async fn subscribe(&self, resume: Option<Position>) -> Result<(Subscription, Subscribed)> {
        self.check_right()?;
        let request = self.request(resume.filter(|resume| resume.identity == self.table.identity));
        let (key, peer) = (Some(self.key.clone()), self.route().address.to_string().into());
        let (reading, opened) =
            Reading::open(&self.shared, &self.table, key, &request, &peer).await?;
        if request.resume.is_none() {
            reading.tether().confirm().await?;
        }
        self.table.subscribers.lock().trouble.remove(&self.key);
        Ok((reading.into(), opened))
    }
}
