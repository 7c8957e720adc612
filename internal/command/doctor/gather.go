package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"twice/internal/base/shell"
	"twice/internal/plan/device"
)

// Shell runs a script under sh on some host, and returns its standard output.
type Shell func(ctx context.Context, script string) (string, error)

// linuxFiles are the patterns of the files that a snapshot holds.
var linuxFiles = []string{
	"proc/cmdline",
	"proc/interrupts",
	"proc/loadavg",
	"proc/irq/*/smp_affinity_list",
	"proc/net/softnet_stat",
	"proc/sys/kernel/ostype",
	"proc/sys/kernel/osrelease",
	"proc/sys/net/core/dev_weight",
	"proc/sys/net/core/netdev_budget",
	"proc/sys/net/ipv4/conf/*/send_redirects",
	"proc/sys/net/netfilter/nf_conntrack_buckets",
	"proc/sys/net/netfilter/nf_conntrack_count",
	"proc/sys/net/netfilter/nf_conntrack_max",
	"sys/class/net/*/operstate",
	"sys/class/net/*/device/numa_node",
	"sys/class/net/*/device/uevent",
	"sys/devices/system/cpu/online",
	"sys/devices/system/cpu/isolated",
	"sys/devices/system/cpu/smt/active",
	"sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list",
	"sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_governor",
	"sys/devices/system/cpu/cpufreq/boost",
	"sys/devices/system/cpu/intel_pstate/no_turbo",
	"sys/devices/system/cpu/vulnerabilities/*",
	"sys/devices/system/node/node[0-9]*/cpulist",
}

// The script prints "/path:line" for each line of a file, and "@name" and then
// "|line" for a command. One grep reads all the files of a pattern, because a
// large host has thousands, and because sh's own read truncates sysctls.
const scriptHead = `LC_ALL=C PATH=$PATH:/sbin:/usr/sbin:/usr/local/sbin
export LC_ALL PATH
files() {
	for f; do
		if [ -e "$f" ] && [ ! -r "$f" ]; then printf '%s.error:permission denied\n' "$f"; fi
	done
	grep -s '' /dev/null "$@"
}
run() {
	name=commands/$1; shift
	if ! command -v "$1" >/dev/null; then out="$1 is not installed" name=$name.error
	else out=$("$@" 2>&1 </dev/null) || name=$name.error
	fi
	printf '@%s\n' "$name"
	printf '%s\n' "$out" | sed 's/^/|/'
}
run uname uname -s
`

const scriptLinux = `
managers() (
` + device.FindManagers + `)
config() {
	for f in /proc/config.gz "/boot/config-$(uname -r)" "/lib/modules/$(uname -r)/config"; do
		[ -r "$f" ] || continue
		case $f in *.gz) gzip -dc "$f";; *) cat "$f";; esac | grep '^CONFIG_.*=y' && return
	done
	echo "neither /proc/config.gz nor /boot/config-$(uname -r) can be read"; return 1
}
irqbalance() {
	[ -r /proc/1/comm ] || { echo "other users' processes are hidden"; return 1; }
	grep -shx irqbalance /proc/[0-9]*/comm; return 0
}
vectors() {
	ls "$1/msi_irqs" 2>/dev/null && return
	case $(readlink "$1") in *virtio*) ls "$1/../msi_irqs" 2>/dev/null;; esac; return 0
}
run kernel-config config
run irqbalance irqbalance
if [ $# = 0 ]; then
	for d in /sys/class/net/*/device; do
		d=${d%/device}; [ -e "$d/device" ] && set -- "$@" "${d##*/}"
	done
fi
run managers managers "$@"
for p; do
	run "$p/channels" ethtool -l "$p"
	run "$p/features" ethtool -k "$p"
	run "$p/rings" ethtool -g "$p"
	run "$p/pause" ethtool -a "$p"
	run "$p/coalesce" ethtool -c "$p"
	run "$p/neighbours" ip neigh show dev "$p"
	run "$p/vectors" vectors "/sys/class/net/$p/device"
done
`

const scriptFreeBSD = `
sysctls() {
	sysctl -i kern.ostype kern.osrelease kern.smp kern.random.harvest kern.features hw.ncpu \
		vm.loadavg vm.ndomains vm.pmap.pti hw.ibrs_active hw.ibrs_disable hw.mds_disable \
		machdep.hyperthreading_allowed debug.witness.watch net.inet.ip.redirect net.inet6.ip6.redirect \
		net.pf net.inet.ip.fw hw.cxgbe hw.ix hw.em dev.cpu.0 dev.hwpstate_intel || return
	for p; do
		driver=$(printf '%s\n' "$p" | sed 's/[0-9]*$//')
		root=dev.$driver.${p#"$driver"}
		sysctl -i "$root"
		parent=$(sysctl -in "$root.%parent" | sed -n 's/^\(t[0-9]nex\)\([0-9]*\)$/dev.\1.\2/p')
		[ -z "$parent" ] || sysctl -i "$parent.%domain" "$parent.toecaps" "$parent.rdmacaps" "$parent.iscsicaps" "$parent.fcoecaps"
	done
	return 0
}
affinities() {
	for irq in $(vmstat -ai | sed -n 's/^irq\([0-9]*\): *[a-z].*/\1/p'); do
		cpuset -g -x "$irq" 2>/dev/null
	done
	return 0
}
domains() {
	d=0
	while [ "$d" -lt "$(sysctl -n vm.ndomains)" ]; do cpuset -g -d "$d" || return; d=$((d + 1)); done
}
[ $# -gt 0 ] || set -- $(ifconfig -l -u ether)
run sysctl sysctls "$@"
run kernel-config sysctl -n kern.conftxt
run ifconfig ifconfig -a
run interrupts vmstat -ai
run affinities affinities
run domains domains
run default-cpuset cpuset -g -s 1
run arp arp -an
if [ -n "$(sysctl -in net.pf.states_hashsize)" ]; then
	run pf-limits pfctl -sm
	run pf-info pfctl -si
fi
`

const lastLine = "end of snapshot"

// script only reads. Without ports it looks at all that have a device.
func script(ports []string) string {
	var b strings.Builder
	b.WriteString(scriptHead)
	fmt.Fprintf(&b, "set -- %s\n", shell.Join(ports...))
	b.WriteString("case $(uname -s) in\nLinux)\n")
	for _, pattern := range linuxFiles {
		fmt.Fprintf(&b, "files /%s\n", pattern)
	}
	b.WriteString(scriptLinux + ";;\nFreeBSD)" + scriptFreeBSD + ";;\nesac\necho " + lastLine + "\n")
	return b.String()
}

// Gather takes a snapshot of a host, and changes nothing there. ports names
// the ports that matter, or is empty for every physical port that is up.
func Gather(ctx context.Context, sh Shell, ports []string) (Snapshot, error) {
	out, err := sh(ctx, script(ports))
	if err != nil {
		return nil, err
	}
	s, err := parseSnapshot(out)
	if err == nil && len(ports) > 0 {
		s[portsFile] = strings.Join(ports, "\n") + "\n"
	}
	return s, err
}

func parseSnapshot(out string) (Snapshot, error) {
	texts := map[string][]byte{}
	command, ended := "", false
	for line := range strings.Lines(out) {
		line = strings.TrimRight(line, "\r\n")
		switch {
		case line == lastLine:
			ended = true
		case strings.HasPrefix(line, "@"):
			command = line[1:]
		case strings.HasPrefix(line, "|"):
			texts[command] = append(texts[command], line[1:]+"\n"...)
		case strings.HasPrefix(line, "/"):
			if name, text, ok := strings.Cut(line[1:], ":"); ok {
				texts[name] = append(texts[name], text+"\n"...)
			}
		}
	}
	if !ended {
		return nil, errors.New("the snapshot was cut short; try again when the host is less busy")
	}
	s := Snapshot{}
	for name, text := range texts {
		if belongs(name) {
			s[name] = string(text)
		}
	}
	return s, nil
}
