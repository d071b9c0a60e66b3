name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    # Weekly, so that the course notices when a new torch changes what it teaches.
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  # PyTorch's CPU builds, which are a fraction of the size.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  test:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Allow the sandbox, which Ubuntu restricts by default
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test

  torch:
    name: ${{ matrix.torch }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        # The oldest and the newest that pyproject.toml admits.
        torch: ["torch==2.6.0", "torch"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: echo "${{ matrix.torch }}" > constraints.txt
      - run: make course
