name: ci
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", torch: "2.6.0" }
          - { python: "3.13", torch: "2.16.0" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run
        env:
          TORCH_VERSION: ${{ matrix.torch }}
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
