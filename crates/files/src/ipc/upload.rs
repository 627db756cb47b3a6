//! Holds a whole Arrow file to the bounds on messages, since Arrow's own readers believe its sizes.

use std::fs::File;
use std::os::unix::fs::FileExt;

use arrow_ipc::{root_as_footer, root_as_message};
use tabletide_model::{Result, ensure};

use super::{Decoder, MESSAGE_BYTES, check_values, malformed};

/// What may come before a message's length.
const MARKER: i64 = -1;
/// The length of a footer, and the magic after it.
const TRAILER_BYTES: i64 = 10;

struct Upload<'a> {
    file: &'a File,
    size: i64,
    /// The columns that each row will have.
    width: usize,
    decoder: Decoder,
}

pub(crate) fn check_upload(file: &File, size: u64, has_footer: bool, width: usize) -> Result<()> {
    let mut upload = Upload { file, size: size as i64, width, decoder: Decoder::default() };
    if has_footer { upload.blocks() } else { upload.stream() }
}

impl Upload<'_> {
    fn stream(&mut self) -> Result<()> {
        let mut at = 0;
        while at < self.size {
            let (header, body_at) = self.header(at)?;
            if header.is_empty() {
                break;
            }
            let length = root_as_message(&header).map_err(malformed)?.bodyLength();
            self.decode(&header, body_at, length)?;
            at = body_at + length;
        }
        Ok(())
    }

    fn blocks(&mut self) -> Result<()> {
        let length = self.number(self.size - TRAILER_BYTES)?;
        let footer = self.bytes(self.size - TRAILER_BYTES - length, length)?;
        let footer = root_as_footer(&footer).map_err(malformed)?;
        self.decoder.learn(footer.schema().ok_or_else(|| malformed("there is no schema"))?)?;
        for block in [footer.dictionaries(), footer.recordBatches()].into_iter().flatten().flatten()
        {
            let (header, header_end) = self.header(block.offset())?;
            let body_at = block.offset() + i64::from(block.metaDataLength());
            if header.is_empty() || header_end > body_at {
                return Err(malformed("a block has no whole header"));
            }
            self.decode(&header, body_at, block.bodyLength())?;
        }
        Ok(())
    }

    fn decode(&mut self, header: &[u8], body_at: i64, length: i64) -> Result<()> {
        let rows = self.decoder.decode(header, &self.bytes(body_at, length)?.into())?;
        check_values(rows.map_or(0, |rows| rows.num_rows()).saturating_mul(self.width))
    }

    /// The header of the message that begins here, and where that ends.
    fn header(&self, at: i64) -> Result<(Vec<u8>, i64)> {
        let at = if self.number(at)? == MARKER { at + 4 } else { at };
        let length = self.number(at)?;
        Ok((self.bytes(at + 4, length)?, at + 4 + length))
    }

    fn number(&self, at: i64) -> Result<i64> {
        Ok(i32::from_le_bytes(self.bytes(at, 4)?.try_into().expect("four were read")).into())
    }

    fn bytes(&self, at: i64, length: i64) -> Result<Vec<u8>> {
        if at < 0 || length < 0 || length > self.size - at {
            return Err(malformed("the file is cut short"));
        }
        let (length, most) = (length as usize, MESSAGE_BYTES >> 20);
        ensure!(length <= MESSAGE_BYTES, Limit, "a batch may have at most {most} MiB; split it");
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, at as u64).map_err(malformed)?;
        Ok(bytes)
    }
}
