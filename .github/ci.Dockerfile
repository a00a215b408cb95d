# Where the workflow runs its checks. Ceph and the VM's guest are unpacked from the system's packages, and need Debian 12.
FROM docker.io/library/docker:28-cli AS docker
FROM docker.io/mambaorg/micromamba:2 AS micromamba

FROM docker.io/library/rust:1.95-bookworm
COPY --from=docker /usr/local/bin/docker /usr/local/bin/
COPY --from=micromamba /bin/micromamba /usr/local/bin/
# The checkout belongs to the runner's user.
RUN git config --system safe.directory '*'
