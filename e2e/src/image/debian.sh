#!/usr/bin/env bash
# Usage: debian.sh DIRECTORY base
#        debian.sh DIRECTORY repository STATUS PACKAGE...
# DIRECTORY/apt holds apt.conf and fresh package lists. Nothing is installed, so this needs no root.
set -euo pipefail
cd "$1"
umask 022

# Usage: download STATUS PACKAGE...
# Fetches into packages/ what a system with this dpkg status lacks.
download() {
    mkdir -p packages/partial
    apt-get --config-file=apt/apt.conf --option="Dir::State::status=$1" --option="Dir::Cache::archives=$PWD/packages" \
        --option=Debug::NoLocking=1 --yes --no-install-recommends --download-only install "${@:2}"
}

# Makes root.tar, a minimal Debian in which apt works, and a copy of its dpkg status.
base() {
    local directory archive name
    download /dev/null '?essential' apt mawk mount passwd usr-is-merged
    mkdir -p root/usr/{bin,sbin,lib,lib64} root/var/lib/dpkg/info
    for directory in bin sbin lib lib64; do ln -s "usr/$directory" "root/$directory"; done
    for archive in packages/*.deb; do
        dpkg-deb --field "$archive" >control
        name=$(sed -n 's/^Package: //p' control)
        if grep -qx 'Multi-Arch: same' control; then name+=:$(sed -n 's/^Architecture: //p' control); fi
        dpkg-deb --fsys-tarfile "$archive" |
            tar --extract --verbose --preserve-permissions --keep-directory-symlink --no-same-owner --directory root \
                --exclude='./usr/share/'{doc,info,locale,man}'/*' |
            sed 's|^\./$|/.|; s|^\.||; s|/$||' >"root/var/lib/dpkg/info/$name.list"
        printf 'Status: install ok installed\n%s\n\n' "$(<control)" >>status
    done
    cp status root/var/lib/dpkg/

    # What the maintainer scripts would have done, as far as installing more packages needs it.
    echo 1 >root/var/lib/dpkg/info/format
    cp root/usr/share/base-passwd/passwd.master root/etc/passwd
    cp root/usr/share/base-passwd/group.master root/etc/group
    cp root/usr/share/libc-bin/nsswitch.conf root/etc/
    for name in account auth password session{,-noninteractive}; do
        echo "${name%-*} required pam_unix.so" >"root/etc/pam.d/common-$name"
    done
    mkdir -p root/usr/local/{bin,etc,lib,sbin,share} root/run/lock root/{mnt,opt,srv}
    rm -rf root/var/{run,lock}
    ln -s /run root/var/run
    ln -s /run/lock root/var/lock
    ln -s mawk root/usr/bin/awk
    ln -s which.debianutils root/usr/bin/which

    # As in Debian's own images: no daemon starts, and no manual is unpacked.
    printf '#!/bin/sh\nexit 101\n' >root/usr/sbin/policy-rc.d
    chmod +x root/usr/sbin/policy-rc.d
    printf '%s\n' force-unsafe-io 'path-exclude /usr/share/'{doc,info,locale,man}'/*' \
        'path-include /usr/share/man/man[0-9]' >root/etc/dpkg/dpkg.cfg.d/container
    echo 'Dir::Cache::pkgcache ""; Dir::Cache::srcpkgcache "";' >root/etc/apt/apt.conf.d/container
    echo 'DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb"; };' >>root/etc/apt/apt.conf.d/container
    # Each build names the server of its packages as the proxy.
    echo 'deb [trusted=yes] http://localhost/ ./' >root/etc/apt/sources.list

    tar --create --owner=0 --group=0 --file root.tar --directory root .
    rm -rf control packages root
}

# Makes packages/ a flat repository.
repository() {
    local archive number=0
    download "$@"
    cd packages
    touch Packages
    shopt -s nullglob
    for archive in *.deb; do
        # The original names have characters that a URL escapes.
        mv "$archive" "$((++number)).deb"
        dpkg-deb --field "$number.deb"
        printf 'Filename: %s\nSize: %s\nSHA256: %.64s\n\n' "$number.deb" "$(stat --format=%s "$number.deb")" \
            "$(sha256sum "$number.deb")"
    done >>Packages
    cd ..
}

"${@:2}"
rm -rf apt
