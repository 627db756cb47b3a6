//! Checks passwords and tokens.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use ring::hmac;
use ring::rand::SystemRandom;
use tabletide_model::{Credentials, Error, Result, Secret, error};
use tokio::sync::{Mutex, Semaphore};

use super::attempts::{Attempts, origin};
use super::{User, Users};

/// Passwords that are hashed at once. Each takes 19 MiB and a core.
const HASHES: usize = 2;
const LINES: usize = 256;

pub(super) struct Gate {
    /// These last as long as the process, and are never stored.
    password_key: hmac::Key,
    token_key: hmac::Key,
    /// An address's logins wait in one line, so that none is judged before the last is counted.
    lines: Vec<Arc<Mutex<Attempts>>>,
    hasher: RandomState,
    hashing: Arc<Semaphore>,
}

impl Gate {
    pub(super) fn new() -> Result<Self> {
        let key = || {
            hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new())
                .map_err(|_| error!(Io, "the system gives no random numbers"))
        };
        Ok(Self {
            password_key: key()?,
            token_key: key()?,
            lines: std::iter::repeat_with(Arc::default).take(LINES).collect(),
            hasher: RandomState::new(),
            hashing: Semaphore::new(HASHES).into(),
        })
    }
}

/// What a caller shows, to be taken for a user.
#[derive(Clone, Debug)]
pub enum Proof {
    /// A name and a password.
    Password(Credentials),
    /// What [`Users::token`] gave.
    Token(Secret),
}

impl From<Credentials> for Proof {
    fn from(credentials: Credentials) -> Self {
        Self::Password(credentials)
    }
}

impl Proof {
    /// Reads the value of an `Authorization` header: `Basic …` or `Bearer …`.
    pub fn from_header(value: &str) -> Result<Self> {
        let basic = |encoded: &str| {
            // Go's Flight client leaves the padding out.
            let text = BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok()?;
            let (user, password) = str::from_utf8(&text).ok()?.split_once(':')?;
            Some(Self::Password(Credentials::new(user, password)))
        };
        let proof = value.trim().split_once(' ').and_then(|(scheme, rest)| {
            match scheme.to_ascii_lowercase().as_str() {
                "basic" => basic(rest.trim()),
                "bearer" => Some(Self::Token(rest.trim().into())),
                _ => None,
            }
        });
        proof.ok_or_else(|| {
            error!(Unauthenticated, "the authorization header must be Basic or Bearer")
        })
    }
}

fn wrong() -> Error {
    error!(Unauthenticated, "the user's name or password is wrong")
}

fn signed(user: &User) -> String {
    format!("{} {}", user.0.hash, user.name())
}

impl Users {
    /// The user that a caller at `ip` has shown themselves to be.
    pub async fn login(self: &Arc<Self>, proof: &Proof, ip: IpAddr) -> Result<User> {
        match proof {
            Proof::Password(credentials) => self.verify(credentials, ip).await,
            Proof::Token(token) => self.redeem(token.reveal()).ok_or_else(|| {
                error!(Unauthenticated, "the token is not valid, or is no longer; log in again")
            }),
        }
    }

    /// Only a password's first use is slow. A remembered one is limited like any other, or a
    /// caller could tell it from wrong ones by its not being refused.
    async fn verify(self: &Arc<Self>, credentials: &Credentials, ip: IpAddr) -> Result<User> {
        credentials.check()?;
        let (gate, origin) = (&self.gate, origin(ip));
        let line = &gate.lines[gate.hasher.hash_one(origin) as usize % LINES];
        let mut attempts = line.clone().lock_owned().await;
        attempts.check(origin, &credentials.user, Instant::now())?;
        if let Some(user) = self.recall(credentials) {
            return Ok(user);
        }
        let (users, credentials) = (self.clone(), credentials.clone());
        // A task of its own, so that a caller who hangs up is counted all the same.
        let judged = tokio::spawn(async move {
            let turn = users.gate.hashing.clone().acquire_owned().await;
            let hashed = tokio::task::spawn_blocking(move || {
                let (user, _turn) = (users.hash(&credentials), turn);
                if user.is_none() {
                    attempts.fail(origin, &credentials.user, Instant::now());
                    // Any other name may be a password that was typed in the wrong place.
                    let user = users.named(&credentials.user);
                    tracing::warn!(user = user.as_ref().map(User::name), from = %ip, "a login failed");
                }
                user
            });
            hashed.await
        });
        let user = judged.await.flatten();
        user.map_err(|_| error!(Unavailable, "the server is stopping"))?.ok_or_else(wrong)
    }

    fn recall(&self, Credentials { user, password }: &Credentials) -> Option<User> {
        let user = self.named(user)?;
        let digest = (*user.0.verified.lock())?;
        let key = &self.gate.password_key;
        hmac::verify(key, password.reveal().as_bytes(), digest.as_ref()).ok().map(|()| user)
    }

    /// It blocks, and as long for a name that is unknown.
    fn hash(&self, Credentials { user, password }: &Credentials) -> Option<User> {
        // The user may have been added a moment ago.
        self.refresh();
        let password = password.reveal().as_bytes();
        let Some(user) = self.named(user) else {
            drop(std::hint::black_box(Argon2::default().hash_password(password)));
            return None;
        };
        Argon2::default().verify_password(password, user.0.hash.as_str()).ok()?;
        *user.0.verified.lock() = Some(hmac::sign(&self.gate.password_key, password));
        Some(user)
    }

    /// Stands for a user's password, until that is changed or the server stops.
    pub fn token(&self, user: &User) -> Secret {
        let signature = hmac::sign(&self.gate.token_key, signed(user).as_bytes());
        let parts = [user.name().as_bytes(), signature.as_ref()];
        parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".").into()
    }

    fn redeem(&self, token: &str) -> Option<User> {
        let (name, signature) = token.split_once('.')?;
        let [name, signature] = [name, signature].map(|part| BASE64_URL_SAFE_NO_PAD.decode(part));
        let user = self.named(str::from_utf8(&name.ok()?).ok()?)?;
        hmac::verify(&self.gate.token_key, signed(&user).as_bytes(), &signature.ok()?).ok()?;
        Some(user)
    }
}
