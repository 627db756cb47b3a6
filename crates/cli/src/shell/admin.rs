//! The server's own forms of `subscribe` and `unsubscribe`.

use anyhow::{Result, bail};
use tabletide_client::{Client, Subject};

/// Returns the lines that it prints.
pub(super) fn run(
    name: &str,
    words: &[String],
    client: impl FnOnce() -> Result<Client>,
) -> Result<Vec<String>> {
    let is_subscribe = name == "subscribe";
    let (project, subject) = match words {
        [] if is_subscribe => {
            let all = client()?.server_subscriptions()?;
            return Ok(all
                .iter()
                .map(|(project, subject)| format!("{project} {subject}"))
                .collect());
        }
        [project, subject] if !project.starts_with('-') => (project, Subject::pattern(subject)?),
        _ => bail!(
            "the server's {name} takes a project and one subject, as in: {name} default /md/..."
        ),
    };
    let verb = match is_subscribe {
        true => client()?.subscribe_server(project, subject.as_str()).map(|()| "Start"),
        false => client()?.unsubscribe_server(project, subject.as_str()).map(|()| "Stop"),
    }?;
    Ok(vec![format!("{verb} subscribing to subject {subject} in project {project}.")])
}
