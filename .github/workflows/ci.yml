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
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # The builds, the tools and the images take more than the 14 GB that a runner promises.
      - name: Make room on the runner
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - name: Build the Debian 12 environment
        run: docker build --tag berth-ci - < .github/ci.Dockerfile
      # The tests' containers are the runner's, so both sides need the same paths and the same loopback.
      # .ci/run would pass without Docker, so `docker info` comes first.
      - name: Run .ci/run
        run: |
          mkdir -p "$HOME/.cache/berth"
          docker run --rm --init --privileged --network host \
            --volume /var/run/docker.sock:/var/run/docker.sock \
            --volume /tmp:/tmp \
            --volume "$HOME/.cache/berth:$HOME/.cache/berth" --env XDG_CACHE_HOME="$HOME/.cache" \
            --volume "$PWD:$PWD" --workdir "$PWD" \
            berth-ci sh -c 'docker info && .ci/run'
