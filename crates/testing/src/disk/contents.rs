//! What a simulated disk holds, in its cache and for good, and what a power cut leaves of that.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fastrand::Rng;

/// A write of this much happens whole or not at all.
const SECTOR: usize = 512;

/// Which unsynced sectors, sizes and changes of name outlive a power cut.
#[derive(Clone, Copy, Debug)]
pub enum Keep {
    /// None of them.
    Nothing,
    /// Each, or not, by the disk's seed.
    Random,
    /// All of them, as when only the process is killed.
    Everything,
}

impl Keep {
    fn keeps(self, random: &mut Rng) -> bool {
        match self {
            Self::Nothing => false,
            Self::Random => random.bool(),
            Self::Everything => true,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Inode {
    pub(super) cached: Vec<u8>,
    pub(super) stored: Vec<u8>,
    /// Sectors that the next sync stores.
    pub(super) dirty: BTreeSet<usize>,
    pub(super) unreadable: Range<usize>,
}

impl Inode {
    pub(super) fn write(&mut self, at: usize, bytes: &[u8]) {
        let end = at + bytes.len();
        self.resize(end.max(self.cached.len()));
        self.cached[at..end].copy_from_slice(bytes);
        self.dirty.extend(at / SECTOR..end.div_ceil(SECTOR));
    }

    pub(super) fn resize(&mut self, size: usize) {
        let old = self.cached.len();
        if size != old {
            self.dirty.extend(old.min(size) / SECTOR..old.max(size).div_ceil(SECTOR));
            resize(&mut self.cached, size);
        }
    }

    /// Stores the size and each dirty sector, if `chosen` says so.
    pub(super) fn store(&mut self, mut chosen: impl FnMut() -> bool) {
        if chosen() {
            resize(&mut self.stored, self.cached.len());
        }
        let size = self.stored.len().min(self.cached.len());
        for sector in std::mem::take(&mut self.dirty).into_iter().filter(|_| chosen()) {
            let bytes = (sector * SECTOR).min(size)..((sector + 1) * SECTOR).min(size);
            self.stored[bytes.clone()].copy_from_slice(&self.cached[bytes]);
        }
    }

    /// Drops the sectors that pass for clean, whether or not the disk ever got them.
    pub(super) fn forget_cache(&mut self) {
        let mut reread = self.clone();
        reread.store(|| true);
        self.cached = reread.stored;
    }
}

/// `Vec::resize` goes byte by byte in a debug build.
fn resize(bytes: &mut Vec<u8>, size: usize) {
    bytes.truncate(size);
    bytes.extend_from_slice(&vec![0; size - bytes.len()]);
}

/// An inode loses one name, gains another, or both at one stroke.
#[derive(Clone)]
struct Naming {
    inode: usize,
    from: Option<String>,
    to: Option<String>,
}

impl Naming {
    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        self.from.iter().for_each(|from| _ = names.remove(from));
        names.extend(self.to.clone().map(|to| (to, self.inode)));
    }
}

#[derive(Clone, Default)]
pub(super) struct Contents {
    pub(super) inodes: Vec<Inode>,
    pub(super) names: BTreeMap<String, usize>,
    stored_names: BTreeMap<String, usize>,
    unsynced: Vec<Naming>,
}

impl Contents {
    pub(super) fn name(&mut self, inode: usize, from: Option<&str>, to: Option<&str>) {
        let naming = Naming { inode, from: from.map(Into::into), to: to.map(Into::into) };
        naming.apply(&mut self.names);
        self.unsynced.push(naming);
    }

    pub(super) fn store_names(&mut self, mut chosen: impl FnMut() -> bool) {
        for naming in self.unsynced.drain(..).filter(|_| chosen()) {
            naming.apply(&mut self.stored_names);
        }
    }

    pub(super) fn used(&self) -> usize {
        self.names.values().map(|&inode| self.inodes[inode].cached.len()).sum()
    }

    pub(super) fn cut_power(&mut self, keep: Keep, random: &mut Rng) {
        self.store_names(|| keep.keeps(random));
        self.names = self.stored_names.clone();
        for &inode in self.names.values() {
            let inode = &mut self.inodes[inode];
            inode.store(|| keep.keeps(random));
            inode.cached = inode.stored.clone();
        }
    }
}
