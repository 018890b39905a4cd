# The first process of one node, in process, mount, network and cgroup namespaces of its own.
# Arguments: the node's folder, name and address.
#
# A kubelet changes machine-wide settings and cgroups. Before it starts, every such file is made
# read-only, hidden, or replaced by a plain file that already holds what the kubelet wants.

set -eu
(($$ == 1)) # never outside such namespaces
folder=$1 name=$2 address=$3

hostname "$name"
mount -t tmpfs tmpfs /run
mount -t tmpfs -o mode=755 tmpfs /var/lib # in memory, images unpack and vanish much sooner
mkdir /var/lib/volume
mount --bind "$folder/log" /var/log

# Never omit `bind` from a remount: without it, the remount is for the whole machine.
for settings in /proc/sys/kernel /proc/sys/vm /proc/sys/fs; do
  mount --bind "$settings" "$settings"
  mount -o remount,bind,ro "$settings"
done
mount -o remount,bind,ro /sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  echo "${setting#*=}" >"/run/${setting##*/}"
  mount --bind "/run/${setting##*/}" "/proc/sys/${setting%=*}"
done

# Only the node's own subtree of each hierarchy stays mounted, and it looks like the root.
mkdir /run/cgroup
mount -t tmpfs tmpfs /run/cgroup
for subtree in "$folder"/cgroups/*; do
  mkdir "/run/cgroup/${subtree##*/}"
  mount --bind "$subtree" "/run/cgroup/${subtree##*/}"
done
umount --recursive /sys/fs/cgroup
mount --move /run/cgroup /sys/fs/cgroup
mount --make-rshared /

containerd --config "$folder/containerd.toml" &>"$folder/containerd.log" &
until [[ -S $folder/containerd.sock ]]; do
  kill -0 $!
  sleep 0.1
done
kubelet --config "$folder/kubelet.json" --kubeconfig "$folder/kubeconfig" \
  --hostname-override "$name" --node-ip "$address" &
wait -n
