#!/bin/sh
# Usage: janitor.sh PROCESS_GROUP DIRECTORY
# Standard input closes when the sandbox's owner ends, however it ends.
read -r _
kill -s KILL -- "-$1"
# A killed Postgres leaves a shared memory segment, whose id is on the seventh line of this file.
for lock in "$2"/postgres-*/postmaster.pid; do
    ipcrm --shmem-id "$(awk 'NR == 7 { print $2 }' "$lock")"
done
# A dying process may still finish one write.
rm -rf -- "$2" || { sleep 1 && rm -rf -- "$2"; }
