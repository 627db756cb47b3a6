//! The prompt, with its history and completion.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;

use anyhow::Result;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, Editor, Helper};
use tabletide_client::Subject;

use super::lines::{Lines, Sql};
use super::session::Session;
use super::{help, options};
use crate::say;

const PROMPT: &str = "tabletide> ";
const HISTORY_LINES: usize = 1000;

struct Assistant<'a> {
    session: RefCell<Session<'a>>,
    /// Whether a prompt is about to be drawn.
    is_due: Cell<bool>,
}

pub(super) fn converse(session: Session) -> Result<()> {
    let (screen, interrupt) = (session.screen.clone(), session.interrupt.clone());
    let config = Config::builder().max_history_size(HISTORY_LINES)?;
    let config = config.completion_type(CompletionType::List).history_ignore_space(true);
    let mut editor = Editor::<_, FileHistory>::with_config(config.build())?;
    let assistant = Assistant { session: session.into(), is_due: false.into() };
    editor.set_helper(Some(&assistant));
    // A terminal that cannot move its cursor has none.
    let has_printer = editor.create_external_printer().map(|it| screen.print_with(it)).is_ok();
    let mut history = history_file();
    history.iter().for_each(|file| _ = editor.load_history(file));
    say!("`help` lists the commands, Tab completes, and Ctrl-D leaves.");
    while !assistant.session.borrow().has_quit {
        if has_printer {
            assistant.is_due.set(true)
        } else {
            screen.release()
        }
        let entry = editor.readline(PROMPT);
        screen.hold();
        interrupt.clear();
        let entry = match entry {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            other => other?,
        };
        screen.note_entry();
        editor.add_history_entry(&entry)?;
        if let Some(Err(error)) = history.as_ref().map(|file| editor.append_history(file)) {
            say!("warning: history is not being saved: {error}");
            history = None;
        }
        let done = assistant.session.borrow_mut().run_all(Lines::pasted(entry.as_bytes()));
        if interrupt.has_come() {
            // The terminal has echoed ^C.
            say!("");
        }
        done.unwrap_or_else(|(_, error)| say!("error: {error:#}"));
        interrupt.clear();
    }
    Ok(())
}

fn history_file() -> Option<PathBuf> {
    let at_home = || Some(std::env::home_dir()?.join(".tabletide_history"));
    let file = std::env::var_os("TABLETIDE_HISTORY").map(PathBuf::from).or_else(at_home);
    file.filter(|file| !file.as_os_str().is_empty())
}

impl Assistant<'_> {
    /// What may follow these words, unless it is the name of a file.
    fn choices(&self, before: &[&str], is_absolute: bool) -> Option<Vec<String>> {
        let session = &mut *self.session.borrow_mut();
        let spelled = |subject: &Subject| subject.as_str()[usize::from(!is_absolute)..].to_owned();
        Some(match before {
            [] | ["help"] => help::commands(session.role).into_iter().map(|c| c.0).collect(),
            ["setopt"] => options::NAMES.map(Into::into).into(),
            ["setopt" | "wait", ..] => Vec::new(),
            ["source"] | ["publish" | "send" | "archive", _, ..] => return None,
            ["unsubscribe", ..] => {
                let patterns = session.arrivals.iter().flat_map(|open| open.patterns.list());
                patterns.map(|(pattern, _)| spelled(&pattern)).collect()
            }
            _ => {
                let tables = session.client().ok().and_then(|client| client.tables().ok());
                tables.iter().flatten().map(|table| spelled(&table.subject)).collect()
            }
        })
    }
}

impl Completer for &Assistant<'_> {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        end: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let typed = line[..end].to_ascii_lowercase();
        let (before, word) = typed.rsplit_once([' ', '\n']).unwrap_or(("", &typed));
        let (is_sql, name) = (Sql::of(before).is_some(), word.trim_start_matches('"'));
        let before: Vec<_> = before.split_whitespace().collect();
        let Some(choices) = self.choices(&before, name.starts_with('/')) else {
            return FilenameCompleter::new().complete_path(line, end);
        };
        let fits = |choice: &String| choice.to_ascii_lowercase().starts_with(name);
        let pair = |choice: String| Pair {
            display: tabletide_files::escape_controls(&choice).into(),
            replacement: as_word(&choice, is_sql) + " ",
        };
        Ok((end - word.len(), choices.into_iter().filter(fits).map(pair).collect()))
    }
}

/// Anyone may have named a table, and its name must stay one word.
fn as_word(name: &str, is_sql: bool) -> String {
    let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"/_-.*".contains(&b));
    match (is_sql, is_plain) {
        // Even a plain name may be one of SQL's keywords.
        (true, _) => format!("\"{}\"", name.replace('"', "\"\"")),
        (false, true) => name.into(),
        (false, false) => format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\"")),
    }
}

impl Hinter for &Assistant<'_> {
    type Hint = String;

    /// It is first asked once the editor has the terminal. Rows that were shown before then could
    /// overtake some that the editor still holds from the last prompt.
    fn hint(&self, _: &str, _: usize, _: &Context) -> Option<String> {
        if self.is_due.take() {
            self.session.borrow().screen.release();
        }
        None
    }
}

impl Validator for &Assistant<'_> {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        if context.input().trim_end().ends_with('\\') {
            return Ok(ValidationResult::Incomplete);
        }
        self.session.borrow().screen.hold();
        Ok(ValidationResult::Valid(None))
    }
}

impl Highlighter for &Assistant<'_> {}
impl Helper for &Assistant<'_> {}
