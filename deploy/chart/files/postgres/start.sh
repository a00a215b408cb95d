#!/usr/bin/env bash
# Starts Postgres through its image's entrypoint. That runs roles.sh only on a new database, so this runs it on an
# existing one first, on a server that listens only on its socket. The arguments are the server's.
set -euo pipefail

if [[ -s $PGDATA/PG_VERSION ]]; then
    # The kubelet may have opened the directory to the pod's group, which Postgres refuses.
    chmod 00700 "$PGDATA"
    pg_ctl start --wait --timeout=1800 --options="$(printf '%q ' "$@" -c listen_addresses=)"
    # History matters more than a change of roles, and an administrator needs a running server to mend one.
    bash "$(dirname "$0")/roles.sh" || echo "The roles could not be set up. The next start tries again." >&2
    pg_ctl stop --wait --timeout=1800
fi
exec docker-entrypoint.sh postgres "$@"
