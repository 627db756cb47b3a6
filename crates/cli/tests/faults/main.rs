//! What must hold when disks, networks, clocks and processes fail.
//!
//! Random choices follow from one seed, which a failing test prints. Set `TABLETIDE_SEED` to try
//! another.

mod archive;
mod checker;
mod cluster;
mod crashes;
mod crowd;
mod damage;
mod disk_trouble;
mod folder;
mod kills;
mod machine;
mod peers;
mod retention;
mod retries;
mod simulation;
mod soak;
mod workload;

const PROGRAM: &str = env!("CARGO_BIN_EXE_tabletide");
