#!/usr/bin/env bash
# Prints the plugin's krew manifest. Usage: krew.sh REPOSITORY_URL VERSION kubectl-berth-VERSION-OS-ARCH.tar.gz...
set -euo pipefail
repository=$1 version=$2
shift 2

cat <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: berth
spec:
  version: v$version
  homepage: $repository
  shortDescription: Explain and plan pods' local storage
  description: |
    Says why a pod waits for its volumes, whether a workload would fit, and
    what a node's reboot or removal would do. The cluster must run Berth.
  platforms:
END
for archive in "$@"; do
    name=${archive##*/}
    platform=${name#"kubectl-berth-$version-"}
    platform=${platform%.tar.gz}
    program=kubectl-berth
    [[ $platform != windows-* ]] || program+=.exe
    checksum=$(sha256sum <"$archive")
    cat <<END
    - selector:
        matchLabels: {os: ${platform%-*}, arch: ${platform#*-}}
      uri: $repository/releases/download/v$version/$name
      sha256: "${checksum%% *}"
      bin: $program
END
done
