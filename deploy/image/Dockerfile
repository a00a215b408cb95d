# Build from the repository's root, with BuildKit. The targets are services (the default), node-agent and playground.

ARG RUST_IMAGE=docker.io/library/rust:1.95-slim-bookworm
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim
# The stage, image or named context that has the programs in /bin.
ARG BINARIES=compiled

FROM ${RUST_IMAGE} AS compiled
ARG RUST_IMAGE TARGETARCH
WORKDIR /source
COPY . .
# The sources are touched because Cargo goes by their times, and the cache may hold a later build of other sources.
RUN --mount=type=cache,id=berth-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=berth-target-${TARGETARCH}-${RUST_IMAGE},target=/source/target,sharing=locked \
    find . -path ./target -prune -o -type f -exec touch {} + \
    && sed 's/^/--bin=/' deploy/programs.txt | xargs cargo build --release --locked --workspace \
    && sed 's|^|target/release/|' deploy/programs.txt | xargs cp --target-directory=/bin

FROM ${BINARIES} AS binaries

# The provisioner, the broker, the collector and the agent all run Ceph's programs.
FROM ${BASE_IMAGE} AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates ceph-common \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 berth \
    && useradd --uid 65532 --gid 65532 --no-log-init --home-dir /nonexistent --shell /usr/sbin/nologin berth
COPY LICENSE /usr/share/doc/berth/LICENSE

FROM runtime AS storage-tools
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        coreutils e2fsprogs kmod lvm2 mount thin-provisioning-tools util-linux xfsprogs \
    && rm -rf /var/lib/apt/lists/*
COPY deploy/image/lvm.conf /etc/lvm/lvm.conf
# For commands typed in the container when the host's configuration is mounted over that one.
ENV DM_DISABLE_UDEV=1

FROM storage-tools AS node-agent
COPY --from=binaries /bin/node-agent /usr/local/bin/
ARG VERSION REVISION SOURCE
LABEL org.opencontainers.image.title="berth-node-agent" \
    org.opencontainers.image.description="Berth's node agent, with the tools that make and mount volumes" \
    org.opencontainers.image.licenses="Apache-2.0" \
    org.opencontainers.image.version="${VERSION}" \
    org.opencontainers.image.revision="${REVISION}" \
    org.opencontainers.image.source="${SOURCE}"
CMD ["node-agent"]

FROM runtime AS programs
COPY --from=binaries /bin/admission-webhook /bin/attach-broker /bin/berth-setup /bin/capacity-collector \
    /bin/extender-gateway /bin/kubectl-berth /bin/node-agent /bin/placement-ranker /bin/provisioner /usr/local/bin/
ARG VERSION REVISION SOURCE
LABEL org.opencontainers.image.title="berth" \
    org.opencontainers.image.description="Storage-aware scheduling for Kubernetes" \
    org.opencontainers.image.licenses="Apache-2.0" \
    org.opencontainers.image.version="${VERSION}" \
    org.opencontainers.image.revision="${REVISION}" \
    org.opencontainers.image.source="${SOURCE}"

FROM ${BASE_IMAGE} AS busybox
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends busybox-static

FROM programs AS playground
# It is static, so it also serves as the health check of images that have no shell.
COPY --from=busybox /bin/busybox /usr/local/bin/
COPY --from=binaries /bin/berth-e2e /usr/local/bin/
LABEL org.opencontainers.image.title="berth-playground" \
    org.opencontainers.image.description="Berth's services and a simulated cluster, for Docker Compose"
USER 65532:65532

FROM programs AS services
# The kubelet can only verify runAsNonRoot against a number.
USER 65532:65532
