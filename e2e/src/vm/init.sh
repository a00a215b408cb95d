#!/usr/bin/env bash
# The guest's first process. It runs the script $home/jobs/ID/script for each ID that the host sends.
set -eu
: "${home:?}"

mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t tmpfs run /run
mount --mkdir -t devpts pts /dev/pts
mount --mkdir -t tmpfs shm /dev/shm
mount --make-rshared /
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mkdir -p /run/lock /usr/local/bin
echo "${home##*/}" >/proc/sys/kernel/hostname
echo 0123456789abcdef0123456789abcdef >/etc/machine-id
# Under emulation, these waits are more than half of the time that an LVM command takes.
echo 1 >/sys/kernel/rcu_expedited
grep -q use_aio /etc/lvm/lvmlocal.conf ||
    echo 'global { use_aio = 0 } backup { backup = 0 archive = 0 }' >>/etc/lvm/lvmlocal.conf
modprobe -a virtio_net virtio_console dm_mod dm_thin_pool overlay loop
for share in berth kubernetes; do
    mount --mkdir -t 9p -o trans=virtio,version=9p2000.L,msize=512000,ro "$share" "/$share"
done

ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
ip route add default via 10.0.2.2

# The host's ports have the same loopback address on both sides, so its kubeconfigs work as they are.
echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
iptables -t nat -A POSTROUTING -d 10.0.2.100 -j SNAT --to-source 10.0.2.15
while read -r port; do
    iptables -t nat -A OUTPUT -d 127.0.0.1 -p tcp --dport "$port" -j DNAT --to-destination 10.0.2.100
done <"$home/ports"

channel=(/dev/vport*p1)
touch "$home/booted"
set +e
while read -r id; do
    job=$home/jobs/$id
    (
        bash -e -o pipefail "$job/script" </dev/null >"$job/stdout" 2>"$job/stderr"
        echo $? >"$job/status"
    ) &
done <"${channel[0]}"
