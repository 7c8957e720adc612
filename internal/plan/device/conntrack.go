package device

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"twice/internal/base/shell"
	"twice/internal/packet/ether"
	"twice/internal/plan/ruleset"
)

// tracker is Linux's table of connections, which its firewalls share.
type tracker struct{}

const trackerEntries = "/proc/sys/net/netfilter/nf_conntrack_count"

// track sizes Linux's state table, and keeps its entries for the trial.
func (t tracker) track(p *plan) {
	asked := p.Device.Stateful || p.Device.NAT
	if !asked && p.Device.Ruleset == "" {
		return
	}
	atLeast := func(key string, n int) {
		c := p.sysctl("net.netfilter.nf_conntrack_"+key, strconv.Itoa(n))
		c.AtLeast, c.Optional, c.Quiet = true, true, !asked
		p.add(c)
	}
	timeouts := []string{"udp_timeout", "udp_timeout_stream", "tcp_timeout_syn_sent"}
	if p.Answered {
		timeouts = append(timeouts, "tcp_timeout_syn_recv", "tcp_timeout_unacknowledged", "tcp_timeout_max_retrans")
	}
	for _, key := range timeouts {
		atLeast(key, ruleset.IdleSeconds)
	}
	if entries := 2*p.Flows + 1000; !p.Namespace && !p.Fills {
		atLeast("buckets", ether.PowerOfTwo(entries))
		atLeast("max", entries)
	}
	if p.Disposable {
		return
	}
	// An entry from an earlier trial would spare this one its NAT, or give it one.
	forget := forgetQuietly(t, p.traffic())
	first := slices.IndexFunc(p.changes, func(c Change) bool { return c.Stdin != nil })
	p.changes = slices.Insert(p.changes, first, Change{Kind: Command, Name: "clear the traffic's old state",
		Script: need("conntrack") + forget, Save: "printf '%s' " + shell.Quote(forget), Quiet: !asked})
}

func (tracker) forget(sources []netip.Prefix) string {
	// conntrack takes it for a failure that there was nothing to delete.
	const each = `said=$(conntrack -D -f ipv%d -s %s 2>&1 >/dev/null) || ` +
		`case $said in *' 0 flow entries'*) ;; *) refuse "$said" ;; esac` + "\n"
	// Without a tracker conntrack would fail, or load one only to find it empty.
	script := need("conntrack") + "[ -e " + trackerEntries + " ] || absent 'the kernel tracks no connections'\n"
	for _, prefix := range sources {
		script += fmt.Sprintf(each, Family(prefix.Addr()), prefix)
	}
	return script
}

func (tracker) askState(q *query) {
	q.add("entries", "cat "+trackerEntries)
	q.add("limit", "cat /proc/sys/net/netfilter/nf_conntrack_max")
	q.add("conntrack", "cat /proc/net/stat/nf_conntrack || conntrack -S")
	q.add("slabs", "grep '^nf_conntrack ' /proc/slabinfo")
}

func (tracker) readState(c Counters, s map[string]string) {
	c.AddConntrack(s["entries"], s["limit"], s["conntrack"], s["slabs"])
}
