#!/usr/bin/env bash
# Runs the tests in modules named `in_guest` on a real Linux kernel with three NUMA nodes, under QEMU:
# two sockets of two CPUs each, and a node with memory alone. It needs no virtualisation support.
set -euo pipefail
cd "$(dirname "$0")/.."

built=$(cargo test --workspace --exclude crosslane-cluster --test numa --test command --no-run --message-format=json-render-diagnostics)
kernel=${GUEST_KERNEL:-$(printf '%s\n' /boot/vmlinuz-*-cloud-amd64 | sort -V | tail -n 1)}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

root=$work/root
mkdir -p "$root"/{bin,dev,proc,sys,tmp}
for program in numa command crosslane; do
    strip -o "$root/bin/$program" "$(sed -n "s/.*\"executable\":\"\([^\"]*\/$program[-0-9a-f]*\)\".*/\1/p" <<<"$built")"
done
cp "$(command -v busybox)" "$root/bin"
{ ldd "$root"/bin/* 2>/dev/null || true; } | grep -o '/[^ ]*\.so[^ ]*' | sort -u | xargs cp --parents -L -t "$root"
cat >"$root/init" <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
# The kernel has unpacked the programs onto whichever node it ran on, and the tests need the two small nodes empty.
mkdir /programs && mount -t tmpfs -o mpol=bind:2 none /programs
mv /bin/numa /bin/command /bin/crosslane /programs
echo '+cpuset +memory +hugetlb' >/sys/fs/cgroup/cgroup.subtree_control
echo 8 >/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages
export CROSSLANE_BIN=/programs/crosslane
run() { /programs/$1 --ignored --test-threads=1 --color=never in_guest; }
run numa && run command && echo 'guest: passed'
poweroff -f
INIT
chmod +x "$root/init"
(cd "$root" && find . | cpio --quiet -o -H newc) >"$work/initramfs"

nodes=()
for node in 0:1G 1:1G 2:3G; do
    id=${node%:*}
    nodes+=(-object "memory-backend-ram,id=memory$id,size=${node#*:}" -numa "node,nodeid=$id,memdev=memory$id")
done
timeout 600 qemu-system-x86_64 -accel tcg -cpu max -nic none -nographic -no-reboot -m 5G \
    -smp 4,sockets=2,cores=2 "${nodes[@]}" \
    -numa cpu,node-id=0,socket-id=0 -numa cpu,node-id=1,socket-id=1 \
    -numa dist,src=0,dst=1,val=21 -numa dist,src=0,dst=2,val=40 -numa dist,src=1,dst=2,val=30 \
    -kernel "$kernel" -initrd "$work/initramfs" \
    -append 'console=ttyS0 quiet panic=-1 transparent_hugepage=madvise hugepagesz=1G hugepages=2:1' \
    </dev/null | tr -d '\r\033' | sed -n '/^running/,$p' | tee "$work/log"
grep -q '^guest: passed' "$work/log"
