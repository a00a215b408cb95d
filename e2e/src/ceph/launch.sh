#!/bin/sh
# Runs the Ceph program that it is named for, on the libraries and the Python that were unpacked with it.
root=${0%/*/*}
program=$root/usr/bin/${0##*/}
libraries=$root/usr/lib/x86_64-linux-gnu
export PYTHONHOME="$root/usr" PYTHONPATH="$root/usr/lib/python3/dist-packages"
if [ "${0##*/}" = ceph ]; then
    set -- "$program" "$@"
    program=$root/usr/bin/python3
fi
exec "$root/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" \
    --library-path "$root/lib/x86_64-linux-gnu:$libraries:$libraries/ceph" "$program" "$@"
