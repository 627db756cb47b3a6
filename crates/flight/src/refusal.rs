//! Errors as gRPC clients get them.

use std::fmt::Display;

use arrow_flight::error::FlightError;
use arrow_schema::ArrowError;
use tabletide_model::{Code, Error, error};
use tonic::Status;

/// Clients drop a status of over 8 KiB, and escaping can treble its text.
const TEXT_BYTES: usize = 2000;

/// Why a call has failed.
pub(crate) struct Refusal(pub(crate) Status);

impl Refusal {
    /// For a part of Flight that has no counterpart here. Drivers know to do without it.
    pub(crate) fn unsupported(what: impl Display) -> Self {
        Self(Status::unimplemented(shortened(format!("Tabletide does not offer {what}"))))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        use tonic::Code as Grpc;
        let code = match error.code() {
            Code::Invalid | Code::Schema | Code::Value | Code::Protocol => Grpc::InvalidArgument,
            Code::Sql => Grpc::InvalidArgument,
            Code::Limit | Code::DiskFull => Grpc::ResourceExhausted,
            Code::NoSuchTable => Grpc::NotFound,
            Code::TableExists => Grpc::AlreadyExists,
            Code::OffsetTrimmed | Code::Gap => Grpc::OutOfRange,
            Code::Timeout => Grpc::DeadlineExceeded,
            Code::Damaged => Grpc::DataLoss,
            Code::Io => Grpc::Internal,
            Code::Unavailable => Grpc::Unavailable,
            Code::Denied => Grpc::PermissionDenied,
            Code::Unauthenticated => Grpc::Unauthenticated,
            _ => Grpc::FailedPrecondition,
        };
        Self(Status::new(code, shortened(error.to_string())))
    }
}

impl From<ArrowError> for Refusal {
    fn from(error: ArrowError) -> Self {
        Error::from(error).into()
    }
}

impl From<FlightError> for Refusal {
    fn from(error: FlightError) -> Self {
        error!(Invalid, "{error}").into()
    }
}

/// Cuts out the middle, since the outcome and the code are at the end.
fn shortened(text: String) -> String {
    if text.len() <= TEXT_BYTES {
        return text;
    }
    let start = text.floor_char_boundary(TEXT_BYTES / 2);
    let end = text.ceil_char_boundary(text.len() - TEXT_BYTES / 2);
    format!("{} … {}", &text[..start], &text[end..])
}
