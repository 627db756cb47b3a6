//! What chunks have shown about each column, and what follows from it.

use tabletide_model::Error;

use super::plan::Plan;
use super::reading::Style;
use crate::read::why;

/// An error that names its line.
#[derive(Clone)]
pub(super) struct Fault {
    /// Where the row starts in its chunk.
    pub(super) at: usize,
    pub(super) line: u64,
    pub(super) error: Error,
}

impl Fault {
    /// Whether the cell is a time that its zone's clocks skip or repeat.
    pub(super) fn is_of_clocks(&self) -> bool {
        why(&self.error).starts_with("clocks in that zone")
    }
}

/// What is known about one column. Chunks can be merged in any order.
#[derive(Default)]
pub(super) struct Findings {
    /// The first reading that has not failed.
    pub(super) choice: usize,
    /// Whether a cell rules out the rival style.
    pub(super) is_proved: bool,
    pub(super) doubt: Option<Fault>,
    pub(super) point_doubt: Option<Fault>,
    /// The failure of the reading that came furthest.
    failure: Option<Fault>,
    /// Whether a reading that failed fitted other values.
    pub(super) has_fitted: bool,
}

impl Findings {
    pub(super) fn new(choice: usize) -> Self {
        Self { choice, ..Self::default() }
    }

    /// Moves on to the next reading.
    pub(super) fn fail(&mut self, fault: Fault, has_fitted: bool) {
        self.choice += 1;
        self.has_fitted |= has_fitted;
        self.keep_furthest(fault);
    }

    fn keep_furthest(&mut self, fault: Fault) {
        let reach = |fault: &Fault| (fault.line, fault.is_of_clocks());
        if self.failure.as_ref().is_none_or(|known| reach(known) < reach(&fault)) {
            self.failure = Some(fault);
        }
    }

    pub(super) fn furthest_failure(&self) -> Option<&Fault> {
        self.failure.as_ref()
    }

    pub(super) fn merge(&mut self, other: Self) {
        if other.choice > self.choice {
            (self.is_proved, self.doubt, self.point_doubt) = (false, None, None);
            self.has_fitted |= other.has_fitted || self.choice > 0;
            (self.choice, self.failure) = (other.choice, other.failure);
        }
        if other.choice == self.choice {
            let earlier =
                |a: Option<Fault>, b| a.into_iter().chain(b).min_by_key(|f: &Fault| f.line);
            self.is_proved |= other.is_proved;
            self.doubt = earlier(self.doubt.take(), other.doubt);
            self.point_doubt = earlier(self.point_doubt.take(), other.point_doubt);
        }
    }
}

/// Settles the columns whose own cells could be read either way, by the other columns.
/// Returns those that must change style.
pub(super) fn settle(plan: &Plan, findings: &[Findings]) -> Result<Vec<(usize, Style)>, Fault> {
    let style = |position: usize| plan.readings[position][findings[position].choice].style;
    let proved: Vec<_> =
        (0..findings.len()).filter(|&p| findings[p].is_proved).filter_map(style).collect();
    let mut changes = Vec::new();
    for (position, found) in findings.iter().enumerate().filter(|(_, found)| !found.is_proved) {
        let Some(style) = style(position) else { continue };
        let (agree, disagree) = (proved.contains(&style), proved.contains(&style.rival()));
        // Semicolons go with decimal commas, so only there is 1.234 as likely to be thousands.
        let point_doubt = found.point_doubt.as_ref().filter(|_| match plan.layout.separator {
            Some(b',') | None => false,
            separator => separator == Some(b';') || disagree,
        });
        let Some(doubt) = found.doubt.as_ref().or(point_doubt) else { continue };
        let can_change = found.doubt.is_some() || plan.layout.separator == Some(b';');
        match (agree, disagree) {
            (true, false) => {}
            (false, true) if can_change => changes.push((position, style.rival())),
            _ => return Err(doubt.clone()),
        }
    }
    Ok(changes)
}

impl Plan {
    /// Leaves a column only the readings that do not contradict `style`.
    pub(super) fn fix_style(&mut self, position: usize, style: Style) {
        let mut readings = self.readings[position].to_vec();
        readings.retain(|reading| reading.style != Some(style.rival()));
        readings.iter_mut().for_each(|reading| reading.is_settled |= reading.style == Some(style));
        self.readings[position] = readings.into();
    }
}
