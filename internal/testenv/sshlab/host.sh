# The life of one host, in namespaces of its own. It ends with its stdin.
# $1: path, the lab's folder. $2: string, the host's name.
# $3: int, seconds by which its clock is ahead.
set -e
dir=$1 name=$2

if [ "$4" = boot ]; then
	mount -t tmpfs tmpfs /run
	mkdir /run/sshd
	cat /proc/sys/kernel/random/uuid >/run/boot_id
	mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
	trap 'kill -TERM -1; sleep 0.1; exit' USR1
	"$SSHD" -D -e -f "$dir/sshd_config" &
	wait $! || :
	exit
fi

mount --make-rprivate /
mount -t proc proc /proc
mount -t tmpfs tmpfs /var/tmp
hostname "$name"
ip link set lo up
shifted=
[ "$3" = 0 ] || shifted="--time --monotonic $3"
echo ready
while :; do
	unshare --pid --mount --fork --mount-proc $shifted sh "$0" "$dir" "$name" "$3" boot || :
	# What a reboot forgets.
	nft flush ruleset || :
	sysctl -qw net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0
	for port in $(ip -o link | sed 's/^[0-9]*: \([^:@]*\).*/\1/'); do
		case $port in lo | mgmt) ;; *) ip address flush dev "$port" && ip neighbour flush dev "$port" nud all ;; esac
	done
	while [ -e "$dir/$name.off" ]; do sleep 0.1; done
done </dev/null >&2 &
exec 3<&0
sh -c 'read -r _' "$0" <&3 &
wait $! # which also reaps orphans
