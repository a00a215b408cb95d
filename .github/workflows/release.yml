name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  names:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: names
        name: Check the tag, and name the image
        env:
          IMAGE: ghcr.io/${{ github.repository }}
        run: |
          version=$(make --silent version)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml says $version."
            exit 1
          fi
          printf '%s\n' "version=$version" "image=${IMAGE,,}" >> "$GITHUB_OUTPUT"

  checks:
    needs: names
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yml

  archive:
    needs: names
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The images' Debian, since the programs need a glibc as new as the one that they were built with.
    container: docker.io/library/rust:1.95-bookworm
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      IMAGE: ${{ needs.names.outputs.image }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: azure/setup-helm@v4
      - name: Point the chart at this repository's images
        run: |
          sed -i -E "s#^( *repository: )berth(-node-agent)?\$#\1$IMAGE\2#" deploy/chart/values.yaml
          test "$(grep --count --fixed-strings "repository: $IMAGE" deploy/chart/values.yaml)" = 2
      - run: make dist
      - uses: actions/upload-artifact@v4
        with:
          name: archive-${{ runner.arch }}
          path: target/dist/
          if-no-files-found: error

  plugin:
    needs: names
    strategy:
      matrix:
        include:
          - { platform: linux-amd64, runner: ubuntu-22.04 }
          - { platform: linux-arm64, runner: ubuntu-22.04-arm }
          - { platform: darwin-amd64, runner: macos-15, target: x86_64-apple-darwin }
          - { platform: darwin-arm64, runner: macos-15 }
          - { platform: windows-amd64, runner: windows-2022, suffix: .exe }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      ARCHIVE: kubectl-berth-${{ needs.names.outputs.version }}-${{ matrix.platform }}.tar.gz
      PROGRAM: kubectl-berth${{ matrix.suffix }}
      TRIPLE: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: |
          rustup toolchain install 1.95 --profile minimal ${TRIPLE:+--target "$TRIPLE"}
          cargo +1.95 build --locked --release --package kubectl-berth ${TRIPLE:+--target "$TRIPLE"}
          cp "target/$TRIPLE/release/$PROGRAM" .
          "./$PROGRAM" --version
          tar -czf "$ARCHIVE" "$PROGRAM" LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: archive-plugin-${{ matrix.platform }}
          path: ${{ env.ARCHIVE }}
          if-no-files-found: error

  images:
    needs: [names, checks, archive]
    strategy:
      matrix:
        include:
          - { architecture: amd64, runner: ubuntu-24.04 }
          - { architecture: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: archive-${{ runner.arch }}
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build the images from the archive's programs
        run: |
          archive=berth-$VERSION-linux-$ARCHITECTURE
          tar --extract --file "$archive.tar.gz"
          publish() {
            local target=$1 tag=$2:$VERSION-$ARCHITECTURE
            docker buildx build --file deploy/image/Dockerfile --target "$target" --tag "$tag" --load \
              --build-arg BINARIES=prebuilt --build-context "prebuilt=$archive" \
              --build-arg "VERSION=$VERSION" --build-arg "REVISION=$GITHUB_SHA" \
              --build-arg "SOURCE=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
            docker run --rm "$tag" node-agent --help
            docker push "$tag"
          }
          publish services "$IMAGE"
          publish node-agent "$IMAGE-node-agent"

  publish:
    needs: [names, images, plugin]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: archive-*
          merge-multiple: true
      - uses: azure/setup-helm@v4
      # Helm reads this login too.
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Join the architectures under one tag
        run: |
          for image in "$IMAGE" "$IMAGE-node-agent"; do
            docker buildx imagetools create --tag "$image:$VERSION" "$image:$VERSION"-{amd64,arm64}
          done
      - name: Push the chart
        run: |
          archive=berth-$VERSION-linux-amd64
          tar --extract --file "$archive.tar.gz" --strip-components 1 "$archive/berth-$VERSION.tgz"
          helm push "berth-$VERSION.tgz" "oci://$IMAGE/charts"
      - name: Write the krew manifest
        run: deploy/krew.sh "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$VERSION" kubectl-berth-*.tar.gz > berth.yaml
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes \
            berth-* kubectl-berth-* berth.yaml
