//! Cargo as frames. A project or a table is named only when the turn passes to it.

use std::sync::Arc;

use arrow_buffer::Buffer;
use foldhash::HashMap;
use tabletide_engine::{Cargo, Delivery, Offsets};
use tabletide_model::batch::{Decoder, Encoder};
use tabletide_model::{Identity, Result, Word};
use tabletide_wire::{BundleDecoder, BundleEncoder, Message, Outbox, Peering, take_last};

use crate::frames::{push_delivery, unexpected};

/// Smaller rows are copied, since a mirror that kept them would keep all that was read with them.
const COPY_BYTES: usize = 32 << 10;

/// One end's dictionaries: in each project, `M` for messages and a `T` for each table.
#[derive(Default)]
pub(crate) struct Streams<M, T> {
    project: Option<Arc<str>>,
    table: Option<Identity>,
    projects: HashMap<Arc<str>, (M, HashMap<Identity, T>)>,
}

pub(crate) type Packing = Streams<BundleEncoder, Encoder>;
pub(crate) type Unpacking = Streams<BundleDecoder, Decoder>;

impl Packing {
    pub(crate) fn push(&mut self, outbox: &mut Outbox, project: Arc<str>, cargo: Cargo) {
        if self.project.replace(project.clone()).as_ref() != Some(&project) {
            outbox.push(&Message::Peer(Peering::Project(project.to_string()).into()));
        }
        let (messages, tables) = self.projects.entry(project).or_default();
        match cargo {
            Cargo::Messages(bundle) => messages.push(outbox, &bundle),
            Cargo::Rows(table, delivery) => {
                if self.table.replace(table) != Some(table) {
                    outbox.push(&Message::Turn(table));
                }
                push_delivery(outbox, tables.entry(table).or_default(), &delivery, 0, false);
            }
            Cargo::Word(word) => {
                if let Word::Unfollowed(table, _) = &word {
                    tables.remove(table);
                }
                outbox.push(&Message::Peer(Peering::Word(word).into()));
            }
        }
    }
}

impl Unpacking {
    /// That of the last cargo.
    pub(crate) fn project(&self) -> Result<&Arc<str>> {
        self.project.as_ref().ok_or_else(unexpected)
    }

    fn decoders(&mut self) -> Result<&mut (BundleDecoder, HashMap<Identity, Decoder>)> {
        let project = self.project()?.clone();
        Ok(self.projects.entry(project).or_default())
    }

    pub(crate) fn peering(&mut self, peering: Peering) -> Result<Option<Cargo>> {
        match peering {
            Peering::Project(project) => self.project = Some(project.into()),
            Peering::Word(word) => {
                if let Word::Unfollowed(table, _) = &word {
                    self.decoders()?.1.remove(table);
                }
                return Ok(Some(Cargo::Word(word)));
            }
            _ => return Err(unexpected()),
        }
        Ok(None)
    }

    pub(crate) fn rows(
        &mut self,
        message: Message,
        payload: Option<Buffer>,
    ) -> Result<Option<Cargo>> {
        let rows = match message {
            Message::Bundle(head) => {
                return Ok(Some(Cargo::Messages(self.decoders()?.0.bundle(head, payload)?)));
            }
            Message::Turn(table) => {
                self.table = Some(table);
                return Ok(None);
            }
            Message::Rows(rows) => rows,
            _ => return Err(unexpected()),
        };
        let (table, mut payload) = self.table.zip(payload).ok_or_else(unexpected)?;
        if payload.len() < COPY_BYTES {
            payload = Buffer::from_slice_ref(payload.as_slice());
        }
        let offsets = match rows.first {
            Some(first) => Offsets::From(first),
            None => Offsets::Each(take_last(&mut payload, rows.head.rows as usize)?),
        };
        let batch = self.decoders()?.1.entry(table).or_default().batch(&rows.head, payload)?;
        let delivery = Delivery { batch, offsets, times: None, marks: rows.marks, lease: None };
        Ok(Some(Cargo::Rows(table, delivery)))
    }
}
