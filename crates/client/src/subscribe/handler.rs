//! A subscription whose deliveries go to a function, on a thread of their own.

use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tabletide_model::limits::HELD_DELIVERIES;
use tabletide_model::{Code, Offset, Result, error};

use super::{Control, Delivery, Patterns, Subscription};

/// How often rows that are due look whether a lost link is back.
const RECHECK: Duration = Duration::from_millis(50);

type Failure = Box<dyn std::error::Error + Send + Sync>;
type OnDelivery = Box<dyn FnMut(&Delivery) -> Result<(), Failure> + Send>;

/// A function for deliveries, and when to call it.
pub struct Handler {
    on_delivery: OnDelivery,
    on_gap: Option<Box<dyn FnMut(Range<Offset>) + Send>>,
    batch_size: usize,
    throttle: Duration,
}

impl Handler {
    /// If the function fails, the subscription ends, and that delivery counts as a failed attempt.
    pub fn new(function: impl FnMut(&Delivery) -> Result<(), Failure> + Send + 'static) -> Self {
        let (on_delivery, throttle) = (Box::new(function), Duration::from_secs(1));
        Self { on_delivery, on_gap: None, batch_size: 0, throttle }
    }

    /// Waits for at least so many rows before each call. It is a threshold, not a cap.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Calls with fewer rows once this long has passed since the last call: a second by default.
    pub fn throttle(self, throttle: Duration) -> Self {
        Self { throttle, ..self }
    }

    /// Is told of rows that were trimmed before they were delivered, and with an empty range of
    /// any other gap. Without it, a gap ends the subscription with an error.
    pub fn on_gap(self, function: impl FnMut(Range<Offset>) + Send + 'static) -> Self {
        Self { on_gap: Some(Box::new(function)), ..self }
    }

    pub(crate) fn start(self, mut subscription: Subscription) -> Result<Handling> {
        let (control, start_offset) = (subscription.control().clone(), subscription.start_offset());
        let topic = subscription.topic().to_owned();
        let work = move || self.run(&mut subscription).and(subscription.close());
        let thread = Some(crate::keeper::spawn("handler", work)?);
        Ok(Handling { control, thread, start_offset, topic })
    }

    /// Handles a subscription's deliveries on this thread, until it ends.
    pub fn run(mut self, subscription: &mut Subscription) -> Result<()> {
        let auto_ack = std::mem::replace(&mut subscription.auto_ack, false);
        let control = subscription.control().clone();
        let (mut parts, mut rows, mut last_call) = (Vec::new(), 0, Instant::now());
        let mut call = |parts: &mut Vec<Delivery>| {
            let delivery = Delivery::join(std::mem::take(parts))?;
            let handled = control.handle(|| {
                (self.on_delivery)(&delivery).inspect_err(|_| delivery.nack())?;
                auto_ack.then(|| delivery.ack());
                Ok::<_, Failure>(())
            });
            handled.transpose().map_err(|e| error!(Handler, "the handler failed: {e}"))?;
            Ok::<_, tabletide_model::Error>((0, Instant::now()))
        };
        loop {
            let due = last_call.checked_add(self.throttle);
            let again = (!subscription.is_connected()).then(|| Instant::now() + RECHECK);
            let error = match subscription.receive(again.or(due).filter(|_| !parts.is_empty())) {
                Ok(Some(delivery)) => {
                    if parts.last().is_some_and(|last| !delivery.joins(last)) {
                        (rows, last_call) = call(&mut parts)?;
                    }
                    rows += delivery.rows();
                    parts.push(delivery);
                    None
                }
                other => other.err(),
            };
            // A group sends no more until some are acknowledged.
            let is_full = parts.len() >= HELD_DELIVERIES && control.request.group.is_some();
            let is_due =
                is_full || rows >= self.batch_size || due.is_some_and(|due| Instant::now() >= due);
            // A lost link may turn out to be an unsubscribe, which drops the rows held here.
            if !parts.is_empty() && (is_due || error.is_some()) && subscription.is_connected() {
                (rows, last_call) = call(&mut parts)?;
            }
            let Some(error) = error else { continue };
            match (error.code(), error.offsets(), &mut self.on_gap) {
                (Code::Gap, offsets, Some(on_gap)) => {
                    control.handle(|| on_gap(offsets.unwrap_or_default())).unwrap_or_default()
                }
                (Code::Closed, ..) => return Ok(()),
                _ => return Err(error),
            }
        }
    }
}

/// A handler at work. Dropping this stops it, and keeps its saved position.
#[must_use = "dropping it stops the handler"]
pub struct Handling {
    control: Arc<Control>,
    thread: Option<JoinHandle<Result<()>>>,
    start_offset: Offset,
    topic: String,
}

impl Handling {
    /// Where the subscription really started.
    pub fn start_offset(&self) -> Offset {
        self.start_offset
    }

    /// The subscription's name: `host:port:alias/table/action`.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// A way to change its patterns.
    pub fn patterns(&self) -> Patterns {
        Patterns(self.control.clone())
    }

    /// Whether it has ended, so that [`wait`](Self::wait) will return at once.
    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits until the subscription ends, and says why if that was a failure.
    pub fn wait(mut self) -> Result<()> {
        let joined = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        joined.unwrap_or_else(|_| Err(error!(Handler, "the handler panicked")))
    }

    /// Stops it, and waits for any call of the handler to return and its position to be saved.
    pub fn close(self) -> Result<()> {
        self.control.stop();
        self.wait()
    }
}

impl Drop for Handling {
    fn drop(&mut self) {
        if self.control.stop() {
            let _ = self.control.release();
        }
    }
}
