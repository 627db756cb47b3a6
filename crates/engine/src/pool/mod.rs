//! Subscribers that share work. Balanced messages and groups both choose a member here, and both
//! hold what it was given as leases.

mod attention;
mod dead_letters;
mod dispatch;
mod group;
mod holder;
mod leases;
mod member;
mod piece;
mod slots;

pub(crate) use attention::Attention;
pub(crate) use dead_letters::DEAD_LETTERS;
pub(crate) use leases::{Back, Leases};
pub(crate) use member::{Groups, Member, Seat};
use tabletide_model::Balance;

/// A member, as it stands for the next piece of work.
pub(crate) struct Candidate<'a> {
    pub(crate) name: &'a str,
    /// What it has not acknowledged.
    pub(crate) load: usize,
    pub(crate) has_room: bool,
}

/// Which of `count` members is next, unless the work must wait for room. Ties go round.
#[inline]
pub(crate) fn choose<'a>(
    balance: Balance,
    turn: &mut usize,
    count: usize,
    look: impl Fn(usize) -> Candidate<'a>,
) -> Option<usize> {
    let first = turn.checked_rem(count)?;
    let mut with_room = (first..count).chain(0..first).filter(|&nth| look(nth).has_room);
    let chosen = match balance {
        Balance::RoundRobin | Balance::Key => with_room.next(),
        Balance::Weighted => with_room.min_by_key(|&nth| look(nth).load),
        Balance::Sorted => {
            (0..count).min_by_key(|&nth| look(nth).name).filter(|&nth| look(nth).has_room)
        }
    }?;
    *turn = chosen + 1;
    Some(chosen)
}
