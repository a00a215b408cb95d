#!/usr/bin/env bash
# Usage: store.sh [TAG NAME]...
# Imports /work/images.tar, gives each TAG the NAME that follows it, and makes /work/disk of containerd's store.
set -euo pipefail

printf '%s\n' 'version = 2' 'disabled_plugins = ["io.containerd.grpc.v1.cri"]' >/run/containerd.toml
containerd --config /run/containerd.toml --root /store --log-level error &
until [[ -S /run/containerd/containerd.sock ]]; do
    kill -0 $!
    sleep 0.1
done

export CONTAINERD_NAMESPACE=k8s.io
ctr images import /work/images.tar
rm /work/images.tar
while (($#)); do
    ctr images tag "$1" "$2"
    shift 2
done
kill $!
wait
mke2fs -q -t ext4 -L images -E lazy_itable_init=0 -d /store /work/disk
