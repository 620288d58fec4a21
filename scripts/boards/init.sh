#!/usr/bin/busybox sh
# A board's start-up. /settings gives SHARE, AGENT_PORT and SERVER_PORTS.
set -e
export PATH=/usr/bin
. /settings

case ${1-} in
"")
    /usr/bin/busybox --install -s /usr/bin
    # A container engine cannot pivot away from the kernel's first root, so make another.
    mkdir /new
    mount --bind / /new
    cd /new
    mount --move . /
    exec chroot . /init devices
    ;;
devices)
    mkdir -p /proc /sys /dev /run /var/tmp "$SHARE"
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mount -t cgroup2 cgroup /sys/fs/cgroup
    mount -t devtmpfs dev /dev
    mkdir /dev/pts /dev/shm
    mount -t devpts devpts /dev/pts
    mount -t tmpfs shm /dev/shm
    ln -s /proc/self/fd /dev/fd
    chmod 1777 /tmp
    for module in /modules/*; do insmod "$module"; done

    echo "127.0.0.1 localhost" >/etc/hosts
    echo "root:x:0:0::/tmp:/bin/sh" >/etc/passwd
    echo "root:x:0:" >/etc/group
    ip link set lo up
    ip link set eth0 up
    ip address add 10.0.2.15/24 dev eth0
    ip route add default via 10.0.2.2
    # A server that asks for port 0 gets one that the host forwards, under the same number.
    echo "$SERVER_PORTS" >/proc/sys/net/ipv4/ip_local_port_range
    echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets

    mount -t 9p -o trans=virtio,msize=262144 share "$SHARE"
    # Commands take their pids from the host, so keep them apart from the kernel's threads.
    echo 4194304 >/proc/sys/kernel/pid_max
    exec unshare --pid --fork --mount-proc /init agent
    ;;
agent)
    echo 4000000 >/proc/sys/kernel/ns_last_pid
    cd /tmp
    exec /agent "$AGENT_PORT"
    ;;
esac
