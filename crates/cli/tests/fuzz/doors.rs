//! Clients that check nothing, so that it is the server that must. Each gives a refusal as text
//! that ends with its code.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use arrow_array::RecordBatch;
use arrow_flight::{FlightData, FlightDescriptor};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteOptions, StreamWriter};
use prost::Message as _;
use serde::Serialize;
use tabletide_testing::PATIENCE;
use tabletide_wire::{Inbox, Message, PREAMBLE};

pub(crate) type Answer = Result<(), String>;

/// A native frame's message and payload.
pub(crate) type Frame = [Vec<u8>; 2];

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap()
}

pub(crate) fn said(message: impl Serialize) -> Frame {
    [encode(&message), Vec::new()]
}

pub(crate) fn padded(part: &[u8]) -> Vec<u8> {
    [part, &[0; 8][..part.len().next_multiple_of(8) - part.len()]].concat()
}

/// What a connection carries for these frames, from its start.
pub(crate) fn framed(frames: &[Frame]) -> Vec<u8> {
    let frame = |frame: &Frame| {
        let [message, payload] = frame.each_ref().map(|part| padded(part));
        let lengths = [&message, &payload].map(|part| (part.len() as u32).to_le_bytes());
        [lengths.concat(), message, payload]
    };
    [vec![PREAMBLE.to_vec()], frames.iter().flat_map(frame).collect()].concat().concat()
}

/// Sends bytes, and returns all that comes back. A server that refuses them need not read them all.
fn exchange(address: &str, bytes: &[u8], says_no_more: bool) -> Vec<u8> {
    let (stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE))).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            if (&stream).write_all(bytes).is_ok() && says_no_more {
                let _ = stream.shutdown(Shutdown::Write);
            }
        });
        let ended = (&stream).read_to_end(&mut answer);
        assert!(!ended.is_err_and(|error| error.kind() == ErrorKind::WouldBlock), "it hangs");
    });
    answer
}

pub(crate) fn native_replies(address: &str, bytes: &[u8]) -> Vec<Message> {
    let mut inbox = Inbox::dialling();
    inbox.room().extend_from_slice(&exchange(address, bytes, true));
    std::iter::from_fn(|| inbox.frame().unwrap().map(|frame| frame.message)).collect()
}

pub(crate) fn native(address: &str, bytes: &[u8]) -> Answer {
    native_replies(address, bytes).into_iter().try_for_each(|message| match message {
        Message::End(Some(error)) | Message::Answer(Err(error)) | Message::Ack(Err(error)) => {
            Err(error.to_string())
        }
        _ => Ok(()),
    })
}

/// `start` is the method and the path. The body's length is added, unless `headers` declares one.
pub(crate) fn http(address: &str, start: &[u8], headers: &[u8], body: &[u8]) -> Answer {
    let length = format!("Content-Length: {}\r\n", body.len());
    let length = if headers.starts_with(b"Content-Length") { "" } else { &length };
    let head = [start, b" HTTP/1.1\r\nConnection: close\r\n", length.as_bytes(), headers].concat();
    let answer = exchange(address, &[&head[..], b"\r\n\r\n", body].concat(), false);
    let answer = String::from_utf8_lossy(&answer);
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
    let status = head.split(' ').nth(1).unwrap_or_default();
    assert_ne!(status, "500", "{body}");
    match serde_json::from_str::<serde_json::Value>(body) {
        _ if status.starts_with('2') => Ok(()),
        Ok(json) => Err(format!("{} [{}]", json["error"], json["code"].as_str().unwrap())),
        Err(_) => Err(status.into()),
    }
}

pub(crate) fn grpc_framed(messages: &[Vec<u8>]) -> Vec<u8> {
    let frame = |own: &Vec<u8>| [&[0][..], &(own.len() as u32).to_be_bytes(), own].concat();
    Vec::from_iter(messages.iter().map(frame)).concat()
}

pub(crate) fn flight(address: &str, method: &str, project: &str, body: Vec<u8>) -> Answer {
    let call = async {
        let socket = tokio::net::TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let url = format!("http://{address}/arrow.flight.protocol.FlightService/{method}");
        let request = http::Request::post(url).header("tabletide-project", project);
        let (response, mut stream) = client.send_request(request.body(()).unwrap(), false).unwrap();
        stream.send_data(bytes::Bytes::from(body), true).unwrap();
        let mut answer = response.await.unwrap().into_body();
        while let Some(piece) = answer.data().await {
            answer.flow_control().release_capacity(piece.unwrap().len()).unwrap();
        }
        answer.trailers().await.unwrap().expect("a status comes")
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let status = runtime.block_on(async { tokio::time::timeout(PATIENCE, call).await }).unwrap();
    if status["grpc-status"] == "0" {
        return Ok(());
    }
    let message = status["grpc-message"].to_str().unwrap().replace("%20", " ");
    assert_ne!(status["grpc-status"], "13", "{message}");
    Err(message)
}

pub(crate) fn compressed(codec: CompressionType) -> IpcWriteOptions {
    IpcWriteOptions::default().try_with_compression(Some(codec)).unwrap()
}

pub(crate) fn arrow_stream(data: &RecordBatch) -> Vec<u8> {
    let zstd = compressed(CompressionType::ZSTD);
    let mut stream = StreamWriter::try_new_with_options(Vec::new(), &data.schema(), zstd).unwrap();
    stream.write(data).and_then(|()| stream.into_inner()).unwrap()
}

/// The messages of a `DoPut`, compressed.
pub(crate) fn upload(descriptor: FlightDescriptor, data: &RecordBatch) -> Vec<Vec<u8>> {
    let (options, generator) = (compressed(CompressionType::ZSTD), IpcDataGenerator::default());
    let (mut tracker, schema) = (DictionaryTracker::new(false), data.schema());
    let schema = generator.schema_to_bytes_with_dictionary_tracker(&schema, &mut tracker, &options);
    let (dictionaries, rows) =
        generator.encode(data, &mut tracker, &options, &mut <_>::default()).unwrap();
    let first = FlightData::from(schema).with_descriptor(descriptor);
    let rest = dictionaries.into_iter().chain([rows]).map(FlightData::from);
    [first].into_iter().chain(rest).map(|message| message.encode_to_vec()).collect()
}
