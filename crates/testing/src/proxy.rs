//! A network between clients and a server that can be cut, or can lose what is sent.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

/// Forwards connections from a port of its own to a target on loopback.
pub struct Proxy {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    target: Option<String>,
    /// Whether bytes are lost on their way to the target, and on their way back.
    loses: [bool; 2],
    lost: usize,
    delay: Duration,
    open: Vec<Arc<TcpStream>>,
    stopped: bool,
}

impl Proxy {
    /// Starts forwarding to `target`.
    pub fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { target: Some(target.into()), ..State::default() }));
        let proxy = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.lock().stopped) {
                connect(&state, client);
            }
        });
        proxy
    }

    /// Closes every connection, until it is [pointed](Self::point) somewhere.
    pub fn nowhere() -> Self {
        let proxy = Self::to("");
        proxy.point(None);
        proxy
    }

    /// The address to give clients.
    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// The port of that address.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Cuts every connection, and sends new ones to `target`; with `None` they are closed at once.
    /// Point it nowhere before a server goes, since another test may be given the same port.
    pub fn point(&self, target: Option<&str>) {
        self.state.lock().target = target.map(Into::into);
        self.cut();
    }

    /// Cuts every connection, and stops losing bytes.
    pub fn cut(&self) {
        let mut state = self.state.lock();
        state.open.drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        state.loses = [false; 2];
    }

    /// Until the next [`cut`](Self::cut), silently loses what goes in these directions.
    pub fn lose(&self, to_target: bool, from_target: bool) {
        self.state.lock().loses = [to_target, from_target];
    }

    /// From now on, holds up what it forwards by this long.
    pub fn delay(&self, delay: Duration) {
        self.state.lock().delay = delay;
    }

    /// How many bytes it has lost in all.
    pub fn lost(&self) -> usize {
        self.state.lock().lost
    }
}

fn connect(shared: &Arc<Mutex<State>>, client: TcpStream) {
    let mut state = shared.lock();
    let Some(Ok(server)) = state.target.as_ref().map(TcpStream::connect) else { return };
    let ends = [Arc::new(client), Arc::new(server)];
    state.open.retain(|stream| Arc::strong_count(stream) > 1);
    state.open.extend(ends.clone());
    for direction in 0..2 {
        let (shared, from, to) =
            (shared.clone(), ends[direction].clone(), ends[1 - direction].clone());
        thread::spawn(move || forward(&shared, direction, &from, &to));
    }
}

fn forward(state: &Mutex<State>, direction: usize, mut from: &TcpStream, mut to: &TcpStream) {
    let (mut bytes, mut has_lost) = (vec![0; 64 << 10], false);
    let _ = to.set_nodelay(true);
    while let Ok(read @ 1..) = from.read(&mut bytes) {
        let mut state = state.lock();
        // TCP never delivers what follows a hole.
        has_lost |= state.loses[direction];
        state.lost += if has_lost { read } else { 0 };
        let delay = state.delay;
        drop(state);
        thread::sleep(delay);
        if !has_lost && to.write_all(&bytes[..read]).is_err() {
            break;
        }
    }
    if !has_lost && !state.lock().loses[direction] {
        let _ = to.shutdown(Shutdown::Both);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.point(None);
        self.state.lock().stopped = true;
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}
