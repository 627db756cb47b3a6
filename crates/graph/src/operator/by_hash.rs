//! Finds groups by the hashes of their keys. It is a hash table of our own, because a large one is
//! only fast if slots can be fetched ahead.

use prefetch_index::prefetch_index;

/// A group is in the first slot from its home that was unused when it came.
#[derive(Default)]
pub(super) struct ByHash {
    /// Each hash with one more than its group, or with 0 if the slot is unused. Their number is a
    /// power of two.
    slots: Vec<[u32; 2]>,
    len: usize,
}

impl ByHash {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Homes keep the order of hashes, so growing reads and writes memory in order.
    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline]
    fn after(&self, at: usize) -> usize {
        (at + 1) & (self.slots.len() - 1)
    }

    /// The first slot from a hash's home that is unused or `is_it`.
    #[inline]
    fn search(&self, hash: u32, mut is_it: impl FnMut(u32) -> bool) -> usize {
        let mut at = self.home(hash);
        while let Some(&[its, after]) = self.slots.get(at)
            && after > 0
            && !(its == hash && is_it(after - 1))
        {
            at = self.after(at);
        }
        at
    }

    /// Starts to bring into the processor's cache what a search will need.
    #[inline]
    pub(super) fn fetch(&self, hash: u32) {
        prefetch_index(&self.slots, self.home(hash));
    }

    #[inline]
    pub(super) fn find(&self, hash: u32, is_it: impl FnMut(u32) -> bool) -> Option<u32> {
        self.slots.get(self.search(hash, is_it))?[1].checked_sub(1)
    }

    pub(super) fn insert(&mut self, hash: u32, group: u32) {
        // A small table may as well be so empty that most searches end at the first slot.
        let spare = if self.len < 1 << 12 { 3 * self.len } else { self.len / 2 };
        if self.len + spare >= self.slots.len() {
            let larger = vec![[0; 2]; (2 * self.slots.len()).max(16)];
            let used = std::mem::replace(&mut self.slots, larger).into_iter();
            used.filter(|slot| slot[1] > 0).for_each(|slot| self.place(slot));
        }
        self.place([hash, group + 1]);
        self.len += 1;
    }

    #[inline]
    fn place(&mut self, slot: [u32; 2]) {
        let at = self.search(slot[0], |_| false);
        self.slots[at] = slot;
    }

    /// The group must be there. Those after it move up, so that no search ends before its group.
    pub(super) fn remove(&mut self, hash: u32, group: u32) {
        let mut hole = self.search(hash, |other| other == group);
        let (mut at, last) = (self.after(hole), self.slots.len() - 1);
        while self.slots[at][1] > 0 {
            let behind = |place: usize| at.wrapping_sub(place) & last;
            if behind(self.home(self.slots[at][0])) >= behind(hole) {
                self.slots[hole] = self.slots[at];
                hole = at;
            }
            at = self.after(at);
        }
        (self.slots[hole], self.len) = ([0; 2], self.len - 1);
    }
}
