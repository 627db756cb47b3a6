//! Builds the console with npm, in a copy of its source, so that nothing is written beside that.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const SOURCES: [&str; 5] =
    ["src", "build.js", "package.json", "package-lock.json", "tsconfig.json"];
/// The lock file of the packages that are installed.
const INSTALLED: &str = "node_modules/installed.json";

fn main() -> io::Result<()> {
    let source = Path::new("../../console");
    let work = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("console");
    for made in ["src", "dist"].map(|name| work.join(name)) {
        let _ = fs::remove_dir_all(&made);
        fs::create_dir_all(&made)?;
    }
    for name in SOURCES {
        println!("cargo::rerun-if-changed={}", source.join(name).display());
        copy(&source.join(name), &work.join(name))?;
    }
    if let Err(error) = build(&work) {
        println!("cargo::rerun-if-env-changed=PATH");
        println!("cargo::warning=the console is left out; it needs Node.js and npm");
        error.to_string().lines().for_each(|line| println!("cargo::warning={line}"));
    }
    Ok(())
}

fn build(work: &Path) -> io::Result<()> {
    let wanted = fs::read(work.join("package-lock.json"))?;
    if fs::read(work.join(INSTALLED)).ok().as_ref() != Some(&wanted) {
        npm(work, &["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"])?;
        fs::write(work.join(INSTALLED), wanted)?;
    }
    npm(work, &["run", "build"])
}

fn npm(work: &Path, arguments: &[&str]) -> io::Result<()> {
    let failed = |why: String| io::Error::other(format!("npm {}: {why}", arguments[0]));
    let ended = Command::new("npm").args(arguments).current_dir(work).output();
    let ended = ended.map_err(|error| failed(error.to_string()))?;
    let said = || failed(String::from_utf8_lossy(&ended.stderr).into());
    ended.status.success().then_some(()).ok_or_else(said)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    let copy_entry = |entry: fs::DirEntry| copy(&entry.path(), &to.join(entry.file_name()));
    fs::read_dir(from)?.try_for_each(|entry| copy_entry(entry?))
}
