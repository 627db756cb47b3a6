//! `tabletide check`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::HumanBytes;
use tabletide_files::escape_controls;
use tabletide_server::{Checked, Lost};

use crate::source::bar;
use crate::{Connection, counted};

/// A file or a table may be damaged in any number of places.
const SHOWN: usize = 50;

#[derive(Args)]
pub(crate) struct Check {
    /// The data folder of a server that is stopped, or a backup. Nothing in it is changed
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Check {
    pub(crate) fn run(self, _: &Connection) -> Result<()> {
        let findings = Findings::of(&self.folder)?;
        let is_sound = findings.0.iter().all(Checked::is_sound);
        let mut lines = findings.details();
        lines.extend(findings.0.iter().flat_map(advice));
        lines.extend(is_sound.then(|| format!("sound: {}", findings.summary())));
        let print = |line: &String| writeln!(io::stdout(), "{}", escape_controls(line));
        // A closed pipe must not make damage pass for success.
        let printed = lines.iter().try_for_each(print);
        ensure!(is_sound, "{} is damaged; nothing has been changed", self.folder.display());
        Ok(printed?)
    }
}

/// What was found in each log of a folder.
pub(crate) struct Findings(Vec<Checked>);

impl Findings {
    pub(crate) fn of(folder: &Path) -> Result<Self> {
        let bar = bar("checking {spinner} {bytes}");
        let checked = tabletide_server::check(folder, &mut |bytes| bar.inc(bytes));
        checked.map(Self).with_context(|| format!("cannot check {}", folder.display()))
    }

    pub(crate) fn has_loss(&self) -> bool {
        self.0.iter().any(Checked::has_loss)
    }

    pub(crate) fn summary(&self) -> String {
        let sum = |part: fn(&Checked) -> u64| self.0.iter().map(part).sum();
        format!(
            "{} and {}, in {} of {}",
            counted(sum(|log| log.tables), "table"),
            counted(sum(|log| log.rows), "row"),
            counted(sum(|log| log.verified.files), "file"),
            HumanBytes(sum(|log| log.verified.bytes)),
        )
    }

    pub(crate) fn details(&self) -> Vec<String> {
        self.0.iter().flat_map(details).collect()
    }
}

fn details(log: &Checked) -> Vec<String> {
    let flaws = log.verified.flaws.iter().map(|flaw| format!("{}: {}", flaw.path, flaw.what));
    let lost = log.lost.iter().map(|Lost { project, subject, offsets }| {
        let (first, last) = (offsets.start, offsets.end - 1);
        format!("table {subject} in project {project}: offsets {first} to {last} cannot be read")
    });
    let torn = log.verified.torn.iter().map(|path| {
        format!("{path} ends in a write that was never acknowledged; a start will set it aside")
    });
    let refusal = log.refusal.iter().map(|error| {
        // Its own advice is for a server that is starting.
        let why = error.message().split("; ").next().unwrap_or_default();
        match log.group {
            Some(group) => format!("Raft group {group} cannot be opened: {why}"),
            None => format!("a start would fail: {why}"),
        }
    });
    first_of(flaws).chain(first_of(lost)).chain(torn).chain(refusal).collect()
}

fn first_of(lines: impl ExactSizeIterator<Item = String>) -> impl Iterator<Item = String> {
    let more = lines.len().saturating_sub(SHOWN);
    lines.take(SHOWN).chain((more > 0).then(|| format!("and {more} more")))
}

fn advice(log: &Checked) -> Vec<String> {
    let (title, steps) = match log.group {
        _ if log.is_sound() => return Vec::new(),
        Some(group) => (format!("To recover Raft group {group}:"), group_steps(log, group)),
        None => ("To recover:".into(), own_steps(log)),
    };
    [title].into_iter().chain(steps.iter().map(|step| format!("- {step}"))).collect()
}

fn group_steps(log: &Checked, group: u32) -> Vec<String> {
    // A start reads only a little of each sealed segment.
    let first = match log.refusal {
        Some(_) => String::new(),
        None => format!("delete the files group{group}-* and "),
    };
    vec![
        format!(
            "If the other nodes are sound and running, {first}start this one. It copies the group \
             from them."
        ),
        "If this is a backup, or the last copy, keep its files and look for an earlier backup."
            .into(),
    ]
}

fn own_steps(log: &Checked) -> Vec<String> {
    let steps = [
        (
            log.refusal.is_some(),
            "Restore a backup: move this folder aside, and put a copy of the backup in its place.",
        ),
        (
            log.can_accept_loss,
            "Or start once with `tabletide serve --accept-loss`, which keeps all that can be read.",
        ),
        (
            !log.lost.is_empty(),
            "If a backup has a damaged or missing segment, of the same name and size, copy it here.",
        ),
        (
            !log.lost.is_empty(),
            "Or do without those rows. The server fails only the reads that meet them: subscribe \
             from the offset after, or `tabletide trim TABLE --before` that offset.",
        ),
        (
            log.has_lost_views,
            "Delete the file `views`, and the server computes its views again. One whose source \
             has been trimmed fails instead: drop it and create it again, or restore a backup.",
        ),
        (!log.has_loss(), "No data is lost, and the server will start and serve all of it."),
        (true, "Find out what did this: the disk may be failing."),
    ];
    steps.into_iter().filter(|(applies, _)| *applies).map(|(_, step)| step.into()).collect()
}
