#!/usr/bin/env bash
# Usage: build.sh DIRECTORY
# Unpacks QEMU and makes the guest's kernel, initramfs and disk. DIRECTORY/apt holds apt.conf and fresh package lists.
# Nothing is installed and no maintainer script runs, so this needs no root.
set -euo pipefail
cd "$1"
umask 022

# Usage: unpack TREE PACKAGE...
unpack() {
    local tree=$1 directory archive
    shift
    mkdir -p "apt/$tree/partial" "$tree"/usr/{bin,sbin,lib,lib64}
    for directory in bin sbin lib lib64; do ln -s "usr/$directory" "$tree/$directory"; done
    apt-get --config-file=apt/apt.conf --option=Dir::State::status=/dev/null --option="Dir::Cache::archives=$PWD/apt/$tree" \
        --option=Debug::NoLocking=1 --yes --no-install-recommends --download-only install "$@"
    for archive in "apt/$tree"/*.deb; do
        dpkg-deb --fsys-tarfile "$archive" | tar --extract --keep-directory-symlink --no-same-owner --directory "$tree" \
            --exclude=./usr/share/{doc,man,locale} --exclude='*/kernel/sound' \
            --exclude='*/kernel/drivers/'{gpu,media,scsi,usb,infiniband,staging,net/ethernet,net/wireless}
    done
    # The files belong to whoever builds them, who must not take root's place in the guest.
    chmod -R ug-s "$tree"
}

in_root() {
    local libraries=root/usr/lib/x86_64-linux-gnu
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --argv0 "$1" "root/usr/$2" "${@:3}"
}

unpack qemu qemu-system-x86 busybox-static &
unpacking_qemu=$!
unpack root base-files bash dash coreutils util-linux mount grep sed findutils mawk libc-bin kmod udev busybox-static \
    lvm2 thin-provisioning-tools e2fsprogs xfsprogs quota containerd runc iptables iproute2 ceph-common fio \
    containernetworking-plugins tinyproxy-bin linux-image-amd64
wait "$unpacking_qemu"

version=$(basename root/lib/modules/*)
mv "root/boot/vmlinuz-$version" vmlinuz
in_root depmod bin/kmod --basedir root "$version"

mkdir -p initramfs/{dev,root,modules}
cp root/bin/busybox initramfs/
order=10
for module in virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk crc32c_generic \
    jbd2 mbcache crc16 ext4; do
    find root/lib/modules/ -name "$module.ko" -exec cp {} "initramfs/modules/$((order++))-$module.ko" ';'
done
cat >initramfs/init <<'END'
#!/busybox sh
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /root
/busybox mount --move /dev /root/dev
exec /busybox switch_root /root /init
END
# The kernel's command line sets $sandbox and $home.
cat >root/init <<'END'
#!/bin/bash -e
export PATH=/usr/local/bin:/usr/sbin:/usr/bin
mount -t proc proc /proc
modprobe -a 9pnet_virtio 9p
mount --mkdir -t 9p -o trans=virtio,version=9p2000.L,msize=512000 sandbox "$sandbox"
exec bash "$home/init.sh"
END
chmod +x {initramfs,root}/init
(cd initramfs && find . | ./busybox cpio -o -H newc) >initrd

echo 'root:x:0:0::/root:/bin/bash' >root/etc/passwd
echo 'root:x:0:' >root/etc/group
echo '127.0.0.1 localhost' >root/etc/hosts
touch root/etc/resolv.conf
ln -s /proc/mounts root/etc/mtab
ln -s mawk root/usr/bin/awk
for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "root/usr/sbin/$name"; done
# The guest runs no udevd.
cat >root/etc/lvm/lvmlocal.conf <<'END'
activation { udev_sync = 0 udev_rules = 0 monitoring = 0 }
devices { obtain_device_list_from_udev = 0 }
END

# One container image, of busybox alone, which is also the pods' pause image.
mkdir -p image/layer/{bin,tmp}
cp root/bin/busybox image/layer/bin/
root/bin/busybox --list | grep -vx busybox | while read -r applet; do ln -s busybox "image/layer/bin/$applet"; done
tar --create --owner=0 --group=0 --file image/layer.tar --directory image/layer .
read -r digest _ < <(sha256sum image/layer.tar)
cat >image/config.json <<END
{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]},
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM INT; sleep 2147483647 & wait"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:test"], "Layers": ["layer.tar"]}]' >image/manifest.json
tar --create --file root/busybox.tar --directory image manifest.json config.json layer.tar

MKE2FS_CONFIG=root/etc/mke2fs.conf in_root mke2fs sbin/mke2fs -q -t ext4 -d root root.img 8G
rm -rf apt image initramfs root
