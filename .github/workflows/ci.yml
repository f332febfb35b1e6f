name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  # Compile-fail messages and the API snapshots are those of this version.
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  host:
    name: Everything that needs no GPU
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: sudo apt-get update && sudo apt-get install --yes graphviz
      - run: .ci/run

  minimum-rust:
    name: Published crates on the oldest Rust (${{ matrix.os }})
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 15
    env:
      RUSTUP_TOOLCHAIN: "1.88"
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo check --package cuda-graph
      - run: cargo check --package cuda-graph --no-default-features --features dynamic-loading,tracing

  gpu:
    name: The suite on a GPU
    # A pull request could run any code on the self-hosted machine.
    if: github.event_name != 'pull_request'
    runs-on: [self-hosted, linux, cuda]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo xtask gpu-test
      - run: cargo xtask gpu-test --sanitize
      - run: cargo test --release --manifest-path cuda-graph-candle/Cargo.toml
      - run: cargo xtask consumer --candle
