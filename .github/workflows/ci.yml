name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    timeout-minutes: ${{ matrix.minutes }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: lint, minutes: 20, command: make --keep-going lint && cargo check --workspace --all-targets --locked}
          - {name: unit, minutes: 20, command: make test-unit}
          - {name: cluster, minutes: 40, command: make test}
          - {name: node, minutes: 60, command: make test-node}
          - {name: bench, minutes: 40, command: make test-bench}
          - {name: deploy, minutes: 60, command: make test-deploy}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # The builds, the tools and the images take more than the 14 GB that a runner promises.
      - name: Make room on the runner
        if: matrix.name == 'deploy'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/berth
            ~/.cache/crates
            target
          key: ${{ matrix.name }}-${{ hashFiles('Cargo.lock', '.ci/tool', '.github/ci.Dockerfile', 'e2e/src/tools.rs') }}
          restore-keys: ${{ matrix.name }}-
      - name: Build the Debian 12 environment
        run: docker build --tag berth-ci - < .github/ci.Dockerfile
      # The tests' containers are the runner's, so both sides need the same paths and the same loopback.
      - name: Run the check
        env:
          COMMAND: ${{ matrix.command }}
        run: |
          mkdir -p "$HOME/.cache/berth" "$HOME/.cache/crates"
          docker run --rm --init --privileged --network host \
            --volume /var/run/docker.sock:/var/run/docker.sock \
            --volume /tmp:/tmp \
            --volume "$HOME/.cache/berth:$HOME/.cache/berth" --env XDG_CACHE_HOME="$HOME/.cache" \
            --volume "$HOME/.cache/crates:/usr/local/cargo/registry" \
            --volume "$PWD:$PWD" --workdir "$PWD" --env CARGO_INCREMENTAL=0 \
            berth-ci sh -c "$COMMAND"
      - name: Let the cache read what root wrote
        run: sudo chown --recursive "$USER" "$HOME/.cache" target
