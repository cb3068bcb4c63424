# A GitHub Actions workflow for a CMake project that uses ranktest, through add_subdirectory or
# FetchContent. Copy it to .github/workflows/. The GPU job runs only if the repository's variable
# GPU_RUNNER names a runner.
name: Distributed tests

on:
  push:
  pull_request:

permissions:
  contents: read

env:
  CCACHE_DIR: ${{ github.workspace }}/.ccache
  CMAKE_CXX_COMPILER_LAUNCHER: ccache
  CMAKE_GENERATOR: Ninja
  RANKTEST_LOG_DIR: ${{ github.workspace }}/rank-logs
  RANKTEST_TIMEOUT_SCALE: 3

jobs:
  gloo:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [0, 1]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/cache@v4
        with:
          path: |
            .ccache
            ~/.cache/pip
          key: gloo-${{ matrix.shard }}-${{ github.sha }}
          restore-keys: gloo-
      - name: Install
        run: |
          sudo apt-get update
          sudo apt-get install --yes ccache ninja-build libgtest-dev libgmock-dev \
            libboost-dev nlohmann-json3-dev
          pip install torch
      - name: Build
        run: |
          cmake -B build -D CMAKE_CXX_FLAGS=-g1
          cmake --build build
      - name: Test
        env:
          GTEST_SHARD_INDEX: ${{ strategy.job-index }}
          GTEST_TOTAL_SHARDS: ${{ strategy.job-total }}
        run: >
          ctest --test-dir build -L distributed --parallel "$(nproc)" --no-tests=error
          --output-on-failure --output-junit junit.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gloo-${{ matrix.shard }}
          path: |
            build/junit.xml
            rank-logs

  nccl:
    if: vars.GPU_RUNNER != ''
    # It needs the CUDA toolkit, and all that the job above installs.
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: |
          cmake -B build -D CMAKE_CXX_FLAGS=-g1 -D RANKTEST_WITH_NCCL=ON -D EMULATE_GPUS=OFF
          cmake --build build
      - name: Test
        env:
          RANKTEST_BACKEND: nccl
          # Without a GPU the job fails, and one is enough for a case of any size.
          RANKTEST_REQUIRE_GPUS: 1
          RANKTEST_SHARE_GPUS: 1
        run: >
          ctest --test-dir build -L distributed --no-tests=error
          --output-on-failure --output-junit junit.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: nccl
          path: |
            build/junit.xml
            rank-logs
