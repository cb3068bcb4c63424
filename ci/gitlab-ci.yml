# A GitLab pipeline for a CMake project that uses ranktest, through add_subdirectory or FetchContent.
# Copy it to .gitlab-ci.yml. The GPU job runs only if the variable GPU_RUNNER names a runner's tag.
variables:
  CCACHE_DIR: $CI_PROJECT_DIR/.ccache
  CMAKE_CXX_COMPILER_LAUNCHER: ccache
  CMAKE_GENERATOR: Ninja
  PIP_CACHE_DIR: $CI_PROJECT_DIR/.pip
  RANKTEST_LOG_DIR: $CI_PROJECT_DIR/rank-logs
  RANKTEST_TIMEOUT_SCALE: "3"

.distributed:
  timeout: 1h
  cache:
    key: $CI_JOB_NAME_SLUG
    paths: [.ccache, .pip]
  script:
    - cmake -B build -D CMAKE_CXX_FLAGS=-g1 $CMAKE_OPTIONS
    - cmake --build build
    - export GTEST_TOTAL_SHARDS=${CI_NODE_TOTAL:-1} GTEST_SHARD_INDEX=$((${CI_NODE_INDEX:-1} - 1))
    - ctest --test-dir build -L distributed --parallel "$(nproc)" --no-tests=error
      --output-on-failure --output-junit junit.xml
  artifacts:
    when: always
    paths: [rank-logs]
    reports:
      junit: build/junit.xml

gloo:
  extends: .distributed
  image: debian:12
  parallel: 2
  before_script:
    - apt-get update
    - apt-get install --yes g++ cmake ninja-build ccache git python3-venv libgtest-dev libgmock-dev
      libboost1.81-dev nlohmann-json3-dev
    - python3 -m venv /opt/venv
    - . /opt/venv/bin/activate
    - pip install torch

# Its runner needs the CUDA toolkit, and all that the job above installs.
nccl:
  extends: .distributed
  rules:
    - if: $GPU_RUNNER
  tags: [$GPU_RUNNER]
  variables:
    CMAKE_OPTIONS: -D RANKTEST_WITH_NCCL=ON -D EMULATE_GPUS=OFF
    RANKTEST_BACKEND: nccl
    # Without a GPU the job fails, and one is enough for a case of any size.
    RANKTEST_REQUIRE_GPUS: "1"
    RANKTEST_SHARE_GPUS: "1"
