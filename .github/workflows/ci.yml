name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make test test-wheel

  check:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        targets: [lint docs, test-lowest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make ${{ matrix.targets }}

  integration:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm # The test Slurm runs as root.
    steps:
      - uses: actions/checkout@v4
      - run: .ci/system-packages
      - run: make test-integration
