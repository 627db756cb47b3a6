//! The RSA key with which some SDKs insist on encrypting a login.
//!
//! Nothing vouches for the key, and an encrypted login can be replayed, so it is no safer than the
//! plain one of the other SDKs. Only TLS protects either.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use num_bigint::BigUint;
use tabletide_model::{Result, error};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

const KEY_BYTES: usize = 256;
const EXPONENT: u32 = 65_537;
/// What DER has before and after the modulus in a public key of that size and exponent.
const BEFORE: &[u8] =
    b"\x30\x82\x01\x22\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00\
                        \x03\x82\x01\x0f\x00\x30\x82\x01\x0a\x02\x82\x01\x01\x00";
const AFTER: &[u8] = b"\x02\x03\x01\x00\x01";

pub(crate) struct LoginKey {
    modulus: BigUint,
    private: BigUint,
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(work).await.map_err(|_| error!(Unavailable, "the server is stopping"))?
}

/// Of half the key's size. For a random number so large, Fermat's test is enough.
fn prime() -> Result<BigUint> {
    loop {
        let mut bytes = [0; KEY_BYTES / 2];
        getrandom::fill(&mut bytes).map_err(|e| error!(Io, "cannot get random bytes: {e}"))?;
        (bytes[0], bytes[KEY_BYTES / 2 - 1]) = (bytes[0] | 0xc0, bytes[KEY_BYTES / 2 - 1] | 1);
        let number = BigUint::from_bytes_be(&bytes);
        let passes = |base: u8| BigUint::from(base).modpow(&(&number - 1u8), &number) == 1u8.into();
        if (3..2000u32).step_by(2).all(|factor| &number % factor != BigUint::ZERO)
            && passes(2)
            && passes(3)
        {
            return Ok(number);
        }
    }
}

impl LoginKey {
    /// The process has one, which is made when it is first asked for.
    pub(crate) async fn get() -> Result<&'static Self> {
        static KEY: OnceCell<LoginKey> = OnceCell::const_new();
        KEY.get_or_try_init(|| blocking(Self::new)).await
    }

    fn new() -> Result<Self> {
        loop {
            let (p, q) = (prime()?, prime()?);
            if let Some(private) = BigUint::from(EXPONENT).modinv(&((&p - 1u8) * (&q - 1u8))) {
                return Ok(Self { modulus: p * q, private });
            }
        }
    }

    /// As PEM.
    pub(crate) fn public(&self) -> String {
        let text = BASE64_STANDARD.encode([BEFORE, &self.modulus.to_bytes_be(), AFTER].concat());
        let lines: Vec<_> = text.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
        format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n", lines.join("\n"))
    }

    /// From base64 of PKCS #1 v1.5. Bad padding gives a wrong name or password, not an error of
    /// its own.
    pub(crate) async fn decrypt(&'static self, texts: [String; 2]) -> Result<[String; 2]> {
        let one = |text: String| {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()?;
            let padded =
                BigUint::from_bytes_be(&bytes).modpow(&self.private, &self.modulus).to_bytes_be();
            let rest = padded.strip_prefix(&[2]).filter(|_| padded.len() == KEY_BYTES - 1)?;
            String::from_utf8(rest.splitn(2, |&byte| byte == 0).nth(1)?.to_vec()).ok()
        };
        blocking(move || Ok(texts.map(|text| one(text).unwrap_or_else(|| "unreadable".into()))))
            .await
    }
}
