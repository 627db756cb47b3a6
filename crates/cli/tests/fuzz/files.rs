//! Files, as a new table and for one that exists.

use std::io::{Seek, Write};

use arrow_ipc::CompressionType;
use arrow_ipc::writer::FileWriter;
use clap::Parser;
use parquet::arrow::ArrowWriter;
use parquet::basic::Encoding;
use parquet::file::properties::{WriterProperties, WriterVersion};
use tabletide_client::{Result, Schema};
use tabletide_files::{Format, Import, Input, ReadOptions};
use tempfile::NamedTempFile;

use crate::doors::{arrow_stream, compressed};
use crate::fuzzer::{Case, Target};
use crate::rig::{batch, texts};
use crate::stock::*;
use crate::words::check_round_trip;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    read: ReadOptions,
}

fn saved(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).and(file.rewind()).unwrap();
    file
}

/// A file that passes its check must give all its rows, and they must be sound.
fn import(input: Input, table: Option<&Schema>, options: &ReadOptions, is_text: bool) -> bool {
    let Ok(import) = Import::open(input, table, options, |_, _| ()) else { return false };
    let (schema, promised) = (import.schema().clone(), import.rows());
    let batches = match import.collect::<Result<Vec<_>>>() {
        Err(_) if promised.is_none() => return false,
        batches => batches.unwrap(),
    };
    let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
    assert_eq!(promised.unwrap_or(rows), rows);
    batches.iter().for_each(validate);
    if is_text {
        check_round_trip(&schema, &batches);
    }
    true
}

pub(crate) fn text_files() -> Target {
    let all = written(&every_type(), &[rows(EVERY_TYPE, &every_type())], Format::Csv);
    let wide: Vec<_> =
        "\u{feff}a\tb\r\n1\tż\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let samples: [(&str, &[u8]); 14] = [
        ("new", TRADES.as_bytes()),
        ("new", b"Report of 2027\n\nname;amount;day\r\n\"a;\"\"b\"\"\";1.234,5;31.01.2024\r\nc;-2,25;01.02.2024\r\n"),
        ("new", b"sep=|\nid|at|ok\n007|1/31/2024 1:45 PM|TRUE\n8|2/1/2024 11:05:09 AM|false\nNA||\n"),
        ("new --date-order dmy --zone UTC", b"a\tb\tc\n\"1,234.50\"\t01/02/2024 13:45\t12:00:01\n"),
        ("new", &wide),
        ("new --encoding windows-1252 --skip-lines 1", b"x\ncaf\xe9,b\n\"two\nlines\",1e3\n"),
        ("new", b"{\"a\":1,\"b\":[1.5,null],\"c\":\"2024-01-31\"}\n{\"b\":[],\"d\":{\"e\":\"\\u00e9\"},\"a\":2}\n"),
        ("new", EVERY_TYPE.as_bytes()),
        ("new", &all),
        ("all", EVERY_TYPE.as_bytes()),
        ("all", &all),
        ("pipe", TRADES.as_bytes()),
        ("pipe", b"{\"ts\":\"2027-01-04 14:30:00+01\",\"sym\":\"A\",\"price\":1,\"qty\":null}\n"),
        ("pipe --epoch ms --no-header", b"1700000000123,A,1.5,2\n"),
    ];
    Target::new(samples.map(|(kind, bytes)| Case::new(kind, [bytes])), |case| {
        let (options, file) =
            (Options::parse_from(case.kind.split(' ')).read, saved(&case.parts[0]));
        let (input, table) = match case.kind.split(' ').next() {
            Some("pipe") => (pipe(&case.parts[0]), Some(trades())),
            Some("all") => (Input::Path(file.path().into()), Some(every_type())),
            _ => (Input::Upload(file.reopen().unwrap()), None),
        };
        import(input, table.as_ref(), &options, true)
    })
}

/// Each file is read as a new table, and as the table that it was written from.
fn binary(write: fn(&Schema, &str) -> Vec<Vec<u8>>, input: fn(&NamedTempFile) -> Input) -> Target {
    let tables = [(every_type(), EVERY_TYPE), (trades(), TRADES)];
    let samples = tables.iter().flat_map(|(schema, text)| {
        let kinds = move |file| ["", &schema.to_string()].map(|kind| Case::new(kind, [&file]));
        write(schema, text).into_iter().flat_map(kinds)
    });
    let run = move |case: &Case| {
        let file = saved(&case.parts[0]);
        import(input(&file), case.kind.parse().ok().as_ref(), &ReadOptions::default(), false)
    };
    Target::new(samples, run).catching()
}

fn arrow(schema: &Schema, text: &str) -> Vec<Vec<u8>> {
    let (data, lz4) = (rows(text, schema), compressed(CompressionType::LZ4_FRAME));
    let mut file = FileWriter::try_new_with_options(Vec::new(), &data.schema(), lz4).unwrap();
    file.write(&data).unwrap();
    let file = file.into_inner().unwrap();
    vec![file, arrow_stream(&data), written(schema, &[data], Format::Arrow)]
}

pub(crate) fn arrow_uploads() -> Target {
    binary(arrow, |file| Input::Upload(file.reopen().unwrap()))
}

pub(crate) fn arrow_files() -> Target {
    binary(arrow, |file| Input::Path(file.path().into()))
}

pub(crate) fn parquet_files() -> Target {
    let parquet =
        |schema: &_, text: &_| vec![written(schema, &[rows(text, schema)], Format::Parquet)];
    binary(parquet, |file| Input::Path(file.path().into()))
}

/// Text in one of the encodings that the command itself does not write.
fn delta_parquet(encoding: Encoding, version: WriterVersion) -> Vec<u8> {
    let data = batch([("text", texts((0..40).map(|nth| "ab".repeat(nth % 3))))]);
    let options = WriterProperties::builder().set_dictionary_enabled(false).set_encoding(encoding);
    let options = options.set_writer_version(version).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), data.schema(), Some(options)).unwrap();
    writer.write(&data).and_then(|()| writer.into_inner()).unwrap()
}

/// Every byte in turn begins the largest number that a size can have, so each size is hit.
pub(crate) fn huge_sizes_in_files() -> Target {
    let (varying, fixed) = (&b"\xfe\xff\xff\xff\x0f"[..], &b"\xff\xff\xff\x7f"[..]);
    let samples = [
        [&written(&trades(), &[rows(TRADES, &trades())], Format::Parquet), varying],
        [&delta_parquet(Encoding::DELTA_BYTE_ARRAY, WriterVersion::PARQUET_2_0), varying],
        [&delta_parquet(Encoding::DELTA_LENGTH_BYTE_ARRAY, WriterVersion::PARQUET_1_0), varying],
        [&arrow(&trades(), TRADES)[0], fixed],
    ];
    let reads = |bytes: &[u8]| {
        let file = saved(bytes);
        import(Input::Path(file.path().into()), None, &ReadOptions::default(), false)
    };
    let sweep = move |case: &Case| {
        let [file, huge] = &case.parts[..] else { return false };
        // The file either grows, or keeps its other bytes in their places.
        for (at, replaced) in (0..file.len()).flat_map(|at| [(at, 1), (at, huge.len())]) {
            reads(&[&file[..at], huge, file.get(at + replaced..).unwrap_or_default()].concat());
        }
        reads(file)
    };
    Target::new(samples.map(|parts| Case::new("", parts)), sweep).catching()
}
