//! TLS settings, for the end that dials and for the end that listens.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{CipherSuite, ClientConfig, RootCertStore, ServerConfig};
use tabletide_model::{Error, Result, ensure, error};

/// When the end that dials uses TLS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TlsMode {
    /// Beyond loopback, and on it too if certificate authorities are named.
    #[default]
    Auto,
    /// Always.
    On,
    /// Never, so that passwords and rows cross the network as they are.
    Off,
}

impl FromStr for TlsMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "auto" => Ok(Self::Auto),
            "on" => Ok(Self::On),
            "off" => Ok(Self::Off),
            _ => Err(error!(Invalid, "{text:?} is not a TLS mode; use auto, on or off")),
        }
    }
}

/// How the end that dials protects its connections.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// When it does.
    pub mode: TlsMode,
    /// A PEM file of the certificate authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The name that a server's certificate must have, if not the host that is dialled.
    pub server_name: Option<String>,
}

/// [`Tls`] settings that are ready for use.
pub struct Connector {
    tls: Tls,
    /// The system's authorities take a while to read, and most clients on loopback need none.
    config: OnceLock<Result<Arc<ClientConfig>>>,
}

impl Connector {
    /// Reads the authorities, if they are named.
    pub fn new(tls: Tls) -> Result<Self> {
        let connector = Self { tls, config: OnceLock::new() };
        if connector.tls.ca.is_some() {
            connector.config()?;
        }
        Ok(connector)
    }

    fn config(&self) -> Result<Arc<ClientConfig>> {
        self.config.get_or_init(|| client_config(self.tls.ca.as_deref())).clone()
    }

    /// What a connection to `host`, which has turned out to be at `ip`, needs if it is to use TLS.
    pub fn for_host(
        &self,
        host: &str,
        ip: IpAddr,
    ) -> Result<Option<(Arc<ClientConfig>, ServerName<'static>)>> {
        let Tls { mode, ca, server_name } = &self.tls;
        let is_local = ca.is_none() && ip.to_canonical().is_loopback();
        if *mode == TlsMode::Off || (*mode == TlsMode::Auto && is_local) {
            return Ok(None);
        }
        let name = server_name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| error!(Invalid, "no certificate can have the name {name:?}"))?;
        Ok(Some((self.config()?, name)))
    }

    /// Why a handshake with `host` has failed, and what to do.
    pub fn explain(host: &str, cause: &rustls::Error) -> Error {
        let advice = match cause {
            rustls::Error::InvalidCertificate(_) => {
                "its certificate must name that host, and come from an authority that is trusted here"
            }
            _ => "has the server been given a certificate?",
        };
        error!(Denied, "TLS with {host} failed: {cause}; {advice}")
    }
}

/// AES-128 is as safe as the rest of the handshake, and the fastest where processors have AES.
fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "it lacks only post-quantum key exchange")]
    let mut provider = ring::default_provider();
    let suites = &mut provider.cipher_suites;
    suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider.into()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let all = all.map_err(|e| error!(Invalid, "cannot read {}: {e}", path.display()))?;
    ensure!(!all.is_empty(), Invalid, "{} has no certificate in PEM form", path.display());
    Ok(all)
}

fn client_config(ca: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let system = || Ok(rustls_native_certs::load_native_certs().certs);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(ca.map_or_else(system, certificates)?);
    ensure!(!roots.is_empty(), Invalid, "there is no certificate authority to trust; name one");
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the provider has their suites");
    Ok(config.with_root_certificates(roots).with_no_client_auth().into())
}

/// For the end that listens: its certificate, followed by any between that and the authority, and
/// its private key, in PEM files.
pub fn server_config(certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>> {
    let (chain, [own, secret]) =
        (certificates(certificate)?, [certificate, key].map(Path::display));
    // The parser's own errors quote lines of the file.
    let key = std::fs::read(key).map_err(|e| error!(Invalid, "cannot read {secret}: {e}"))?;
    let key = PrivateKeyDer::from_pem_slice(&key)
        .map_err(|_| error!(Invalid, "{secret} has no unencrypted private key in PEM form"))?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the provider has their suites")
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .map_err(|e| error!(Invalid, "cannot use {own} with the key in {secret}: {e}"))?;
    // A browser offers both, and must get the first: HTTP/2 is Flight's door.
    config.alpn_protocols = vec![b"http/1.1".into(), b"h2".into()];
    // A client would take a ticket on an idle connection for the server closing it.
    config.send_tls13_tickets = 0;
    Ok(config.into())
}
