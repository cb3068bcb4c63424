name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        script: [ci/lint, ci/test asan, ci/test tsan, ci/test]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ranktest
          key: ${{ matrix.script }}-${{ hashFiles('ci/*.txt') }}
      - run: |
          sudo apt-get update
          sudo apt-get install --yes gdb valgrind
      # ci/env takes the runner's conda.
      - run: ${{ matrix.script }}
