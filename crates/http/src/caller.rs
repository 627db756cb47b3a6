//! Finds the session that a request is for.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, Parser};
use tabletide_engine::{Proof, Session};
use tabletide_model::{Result, error};

use crate::Connection;
use crate::refusal::Refusal;

const PROJECT: &str = "project";
const PROJECT_HEADER: &str = "tabletide-project";

/// Who is asking, and in which project.
pub(crate) struct Caller {
    pub(crate) session: Session,
    pub(crate) connection: Arc<Connection>,
    /// The parameters of the URL, but for the project.
    parameters: Vec<(String, String)>,
}

impl FromRequestParts<()> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, (): &()) -> Result<Self, Refusal> {
        let connection: &Arc<Connection> = parts.extensions.get().expect("every request has one");
        let Query(mut parameters) = Query::<Vec<(String, String)>>::try_from_uri(&parts.uri)?;
        let named = parameters.extract_if(.., |(name, _)| name == PROJECT).last();
        let header = |name| parts.headers.get(name).map(|v| String::from_utf8_lossy(v.as_bytes()));
        let usual = header(PROJECT_HEADER).unwrap_or("default".into());
        let project = named.map_or(usual.into(), |(_, project)| project);
        let proof =
            header(AUTHORIZATION.as_str()).as_deref().map(Proof::from_header).transpose()?;
        let session =
            connection.server.session(&project, proof).await.map_err(Refusal::of_login)?;
        *connection.session.lock() = Some(session.clone());
        Ok(Self { session, connection: connection.clone(), parameters })
    }
}

impl Caller {
    /// Reads the URL's parameters as the command reads its options: `a_b=c` is `--a-b=c`.
    pub(crate) fn options<T: Parser>(&self) -> Result<T> {
        let option = |(name, value): &(String, String)| match value.is_empty() {
            true => format!("--{}", name.replace('_', "-")),
            false => format!("--{}={value}", name.replace('_', "-")),
        };
        let command = T::command().no_binary_name(true).disable_help_flag(true);
        let given = command.try_get_matches_from(self.parameters.iter().map(option));
        given.and_then(|given| T::from_arg_matches(&given)).map_err(|refusal| {
            // Its guess at what was meant is often far off, so every choice is given instead.
            if let Some(name) = refusal
                .get(ContextKind::InvalidArg)
                .filter(|_| refusal.kind() == ErrorKind::UnknownArgument)
            {
                let (all, spell) =
                    (T::command(), |name: &str| name.trim_start_matches('-').replace('-', "_"));
                let known = Vec::from_iter(
                    all.get_arguments().filter_map(Arg::get_long).chain([PROJECT]).map(spell),
                );
                let (name, known) = (spell(&name.to_string()), known.join(", "));
                return error!(Invalid, "the URL: {name:?} is not a parameter; there are {known}");
            }
            let text = refusal.to_string();
            let said = text.split("Usage:").next().unwrap_or_default().trim_start_matches("error:");
            error!(Invalid, "the URL: {}", Vec::from_iter(said.split_whitespace()).join(" "))
        })
    }
}
