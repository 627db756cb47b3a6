//! Bad input: mutations of valid samples for each parser, and input past each limit for each door.
//!
//! `TABLETIDE_FUZZ_SECONDS=600` runs each target for that long, and `TABLETIDE_SEED` gives it other
//! cases. Nothing here may make a server dial, so input that names an address is never sent.

#![cfg(target_os = "linux")]

mod commands;
mod doors;
mod files;
mod folder;
mod frames;
mod fuzzer;
mod limits;
mod mutate;
mod peers;
mod requests;
#[allow(dead_code, reason = "it is the other tests' too")]
#[path = "../api/rig.rs"]
mod rig;
#[allow(dead_code, reason = "it is the other tests' too")]
#[path = "../commands/shell.rs"]
mod shell;
mod stock;
mod words;

/// Makes a test of each target, with the number of cases in one round.
macro_rules! targets {
    ($($module:ident::$name:ident: $cases:literal,)*) => {$(
        #[test]
        fn $name() {
            fuzzer::fuzz(stringify!($name), $cases, $module::$name);
        }
    )*};
}

targets! {
    words::subjects: 5000,
    words::schemas: 3000,
    words::settings: 3000,
    words::values: 1000,
    words::rules: 3000,
    words::users_files: 1000,
    words::control_commands: 3000,
    files::text_files: 500,
    files::arrow_uploads: 500,
    files::arrow_files: 200,
    files::parquet_files: 300,
    files::huge_sizes_in_files: 4,
    frames::native_frames: 500,
    requests::selections: 300,
    requests::queries: 200,
    requests::views: 150,
    requests::flight_calls: 400,
    requests::http_requests: 400,
    peers::link_frames: 300,
    peers::raft_frames: 500,
    folder::damaged_folders: 20,
    folder::resealed_folders: 20,
    commands::shell_lines: 15,
    commands::configurations: 30,
}
