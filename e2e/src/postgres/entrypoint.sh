#!/usr/bin/env bash
# Starts Postgres as its official image does: an empty PGDATA is set up from the POSTGRES_* variables, and then by the
# scripts in /docker-entrypoint-initdb.d, on a server that listens only on its socket.
# Outside a container, FIRST_START_SCRIPTS names that directory.
set -euo pipefail

[[ $1 != -* ]] || set -- postgres "$@"

if ((EUID == 0)); then
    install --directory --owner=postgres --group=postgres --mode=700 "$PGDATA"
    exec setpriv --reuid=postgres --regid=postgres --init-groups "$0" "$@"
fi

if [[ ! -s $PGDATA/PG_VERSION ]]; then
    export POSTGRES_USER=${POSTGRES_USER:-postgres}
    export POSTGRES_DB=${POSTGRES_DB:-$POSTGRES_USER}
    initdb --username="$POSTGRES_USER" --pwfile=<(echo "${POSTGRES_PASSWORD:?}") --auth=trust --encoding=UTF8 --no-sync
    echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
    pg_ctl start --wait --options="$(printf '%q ' "${@:2}" -c listen_addresses=)"
    [[ $POSTGRES_DB == postgres ]] || createdb --username="$POSTGRES_USER" -- "$POSTGRES_DB"
    shopt -s nullglob
    for script in "${FIRST_START_SCRIPTS:-/docker-entrypoint-initdb.d}"/*.sh; do
        # shellcheck source=/dev/null
        if [[ -x $script ]]; then "$script"; else source "$script"; fi
    done
    pg_ctl stop --wait
    echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
fi
exec "$@"
