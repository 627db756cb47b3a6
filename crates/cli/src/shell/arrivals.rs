//! The shell's one subscription, and the thread that shows what it delivers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use tabletide_client::{
    Client, Closer, Code, Delivery, Offsets, Patterns, SubscribeOptions, Subscription,
};
use tabletide_files::{Format, escape_controls};

use super::screen::Screen;
use crate::deliveries::Deliveries;
use crate::interrupt::PATIENCE;
use crate::is_closed_pipe;
use crate::output::{OutputOptions, Sink, Text};

/// So many rows at most are shown at once, and the keyboard is read between.
const ROWS_AT_ONCE: usize = 256;
/// The longest that the end of a pipe waits for rows to stop coming.
const LINGER: Duration = Duration::from_secs(1);

/// Dropping it ends the subscription.
pub(super) struct Arrivals {
    pub(super) patterns: Patterns,
    closer: Closer,
    flags: Arc<Flags>,
    /// It is cut when the thread ends.
    thread: Receiver<()>,
}

#[derive(Default)]
struct Flags {
    is_finishing: AtomicBool,
    has_lost: AtomicBool,
}

struct Reader {
    subscription: Subscription,
    screen: Arc<Screen>,
    flags: Arc<Flags>,
    output: Deliveries,
    text: Text,
}

fn table(text: &Text) -> Deliveries {
    let format = OutputOptions { format: Some(Format::Table), ..OutputOptions::default() };
    Deliveries::new(Sink::Text(text.clone()), &format, true)
}

impl Arrivals {
    pub(super) fn open(client: &Client, screen: &Arc<Screen>) -> Result<Self> {
        let options = SubscribeOptions::default().auto_ack(false).gather_messages(true);
        let mut subscription = client.subscribe_all(&[""; 0], options)?;
        let shown = screen.clone();
        subscription.on_command(move |command, done| match done {
            Ok(lines) => lines
                .iter()
                .for_each(|line| _ = shown.show(&format!("{}\n", escape_controls(line)))),
            Err(error) => {
                shown.say(&format!("warning: the CONTROL message {command:?} was refused: {error}"))
            }
        });
        let (patterns, closer) = (subscription.patterns(), subscription.closer());
        let (text, flags, (alive, thread)) = (Text::default(), Arc::<Flags>::default(), channel());
        let output = table(&text);
        let reader =
            Reader { subscription, screen: screen.clone(), flags: flags.clone(), output, text };
        std::thread::Builder::new().spawn(move || {
            reader.run();
            drop(alive);
        })?;
        Ok(Self { patterns, closer, flags, thread })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.thread.try_recv() == Err(TryRecvError::Disconnected)
    }

    /// Shows what is on its way, and returns whether nothing was lost.
    pub(super) fn finish(self) -> bool {
        self.flags.is_finishing.store(true, Relaxed);
        if self.thread.recv_timeout(LINGER).is_err() {
            self.closer.stop();
            let _ = self.thread.recv();
        }
        !self.flags.has_lost.load(Relaxed)
    }
}

impl Drop for Arrivals {
    fn drop(&mut self) {
        self.flags.is_finishing.store(true, Relaxed);
        let _ = self.closer.close();
    }
}

impl Reader {
    fn run(mut self) {
        if let Err(error) = self.read()
            && !is_closed_pipe(&error)
        {
            self.warn(&format!("{error:#}; the shell subscribes to nothing now"));
        }
    }

    fn read(&mut self) -> Result<()> {
        let mut was_connected = true;
        loop {
            let is_last = self.flags.is_finishing.load(Relaxed);
            let (deliveries, polled) = self.gather();
            self.show(&deliveries)?;
            match polled {
                Err(error) if error.code() == Code::Gap => self.warn(&error.to_string()),
                Err(_) if self.flags.is_finishing.load(Relaxed) => return Ok(()),
                Ok(()) if is_last && deliveries.is_empty() => return Ok(()),
                other => other?,
            }
            if std::mem::replace(&mut was_connected, self.subscription.is_connected())
                != was_connected
            {
                self.screen.say(if was_connected {
                    "resumed"
                } else {
                    "the connection was lost; trying to resume"
                });
            }
        }
    }

    /// Waits a little for a delivery, and takes those that are right behind it.
    fn gather(&mut self) -> (Vec<Delivery>, tabletide_client::Result<()>) {
        let (mut deliveries, began) = (Vec::new(), Instant::now());
        while deliveries.len() < ROWS_AT_ONCE && began.elapsed() < 2 * PATIENCE {
            match self.subscription.poll(if deliveries.is_empty() {
                PATIENCE
            } else {
                Duration::ZERO
            }) {
                Ok(Some(delivery)) => deliveries.push(delivery),
                other => return (deliveries, other.map(drop)),
            }
        }
        (deliveries, Ok(()))
    }

    fn show(&mut self, deliveries: &[Delivery]) -> Result<()> {
        // Without a new header, rows would seem to be part of what a command has printed.
        if !deliveries.is_empty() && self.screen.wait_for_turn() {
            self.output = table(&self.text);
        }
        let (mut waiting, mut patterns) = (0, None);
        for delivery in deliveries {
            let is_message = matches!((&delivery.offsets, &delivery.ids), (Offsets::None, None));
            for first in (0..delivery.rows()).step_by(ROWS_AT_ONCE) {
                // Millions of a table's rows may be on their way when it is unsubscribed.
                let mut is_wanted = || {
                    let all = patterns.get_or_insert_with(|| self.subscription.patterns().list());
                    all.iter().any(|(pattern, _)| pattern.meets(&delivery.subject))
                };
                if !(is_message || is_wanted()) {
                    break;
                }
                let part = delivery.slice(first..delivery.rows().min(first + ROWS_AT_ONCE));
                self.output.write(&part, part.rows())??;
                waiting += part.rows();
                if waiting >= ROWS_AT_ONCE {
                    self.flush()?;
                    (waiting, patterns) = (0, None);
                }
            }
        }
        self.flush().map(|()| deliveries.iter().for_each(Delivery::ack))
    }

    fn flush(&mut self) -> Result<()> {
        self.output.flush()?;
        let text = self.text.take();
        if text.is_empty() { Ok(()) } else { self.screen.show(&text) }
    }

    fn warn(&self, message: &str) {
        self.flags.has_lost.store(true, Relaxed);
        self.screen.say(&format!("warning: {message}"));
    }
}
