# For the scripts that build a copy of this checkout: a scratch folder outside it, and settings with
# which the copy reuses its compiled dependencies.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

export CARGO_TARGET_DIR=$PWD/target CARGO_INCREMENTAL=0 PIP_DISABLE_PIP_VERSION_CHECK=1
# A wrapper gives the copy's own crates other file names, so they never pass for the checkout's.
export RUSTC_WORKSPACE_WRAPPER=/usr/bin/env
