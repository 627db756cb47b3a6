//! Text that is safe to show on a terminal.

use std::borrow::Cow;

/// Spells out the characters that a terminal would obey, as `\n` or `\u{1b}`.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(is_obeyed) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_obeyed(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

/// Control characters, and those that break lines or reverse the direction of text.
pub(crate) fn is_obeyed(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The start of a cell, for a message.
pub(crate) fn quoted(text: &str) -> String {
    let end = text.char_indices().nth(60).map_or(text.len(), |(end, _)| end);
    format!("\"{}{}\"", escape_controls(&text[..end]), if end < text.len() { "…" } else { "" })
}
