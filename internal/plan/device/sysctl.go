package device

import (
	"path"
	"slices"
	"strings"
)

// SysctlPath returns a Linux sysctl's place under /proc/sys, or false for a
// name that could lead anywhere else. As in sysctl.conf, a name whose first
// separator is a dot writes the dots of an interface's name as slashes.
func SysctlPath(name string) (string, bool) {
	if i := strings.IndexAny(name, "./"); i >= 0 && name[i] == '.' {
		name = strings.NewReplacer(".", "/", "/", ".").Replace(name)
	}
	parts := strings.Split(name, "/")
	return name, len(parts) > 1 && !slices.ContainsFunc(parts, func(part string) bool { return !plainName(part) })
}

// plainName reports whether s is one word that no tool takes for an option, a
// pattern or a path.
func plainName(s string) bool {
	const more = "_.+@%-"
	return s != "" && len(s) <= 255 && s[0] != '-' && s[0] != '.' && !strings.ContainsFunc(s, func(r rune) bool {
		return !('a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune(more, r))
	})
}

// sysctlScopes says which sysctls are private to a network namespace. The first
// pattern that matches a path, or a folder above it, decides.
var sysctlScopes = []struct {
	patterns string
	private  bool
}{
	{`net/ipv4/route/flush net/ipv4/route/min_pmtu net/ipv4/route/mtu_expires net/ipv4/route/min_adv_mss
	  net/core/somaxconn net/core/xfrm_* net/core/txrehash net/core/rps_default_mask net/core/optmem_max`, true},
	// Several of these show in every namespace, and some kernels let any of
	// them write the one value that all share.
	{`net/ipv[46]/neigh/default net/ipv4/route net/ipv4/cipso_* net/ipv6/calipso_* net/ipv4/inet_peer_*
	  net/ipv4/tcp_mem net/ipv4/udp_mem net/ipv4/fib_sync_mem net/ipv4/tcp_max_orphans net/ipv4/tcp_low_latency
	  net/ipv4/tcp_allowed_congestion_control net/ipv4/tcp_available_* net/ipv[46]/*frag_secret_interval
	  net/ipv6/mld_* net/netfilter/nf_conntrack_max net/netfilter/nf_conntrack_buckets
	  net/netfilter/nf_conntrack_expect_max net/netfilter/nf_hooks_lwtunnel net/netfilter/nf_log_all_netns
	  net/ipv4/vs`, false},
	{`net/ipv[46] net/netfilter net/bridge net/mptcp net/mpls net/unix`, true},
}

// HostWide reports whether setting a Linux sysctl may reach beyond the network
// namespace that sets it. What is not known to be private counts as host-wide.
func HostWide(sysctl string) bool {
	place, ok := SysctlPath(sysctl)
	if !ok {
		return true
	}
	for _, scope := range sysctlScopes {
		for pattern := range strings.FieldsSeq(scope.patterns) {
			for p := place; p != "."; p = path.Dir(p) {
				if matched, _ := path.Match(pattern, p); matched {
					return !scope.private
				}
			}
		}
	}
	return true
}

// linkSysctl is a Linux setting of one interface, whose name may hold dots.
func linkSysctl(ip, link, name, value string) Change {
	c, _ := linux{}.sysctl("net."+ip+".conf."+strings.ReplaceAll(link, ".", "/")+"."+name, value)
	return c
}

func quiet(c Change) Change {
	c.Quiet = true
	return c
}
