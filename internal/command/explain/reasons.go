package explain

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"twice/internal/results"
)

// unreported stands for drops that pass no tracepoint, as in XDP or user space.
const unreported = "not reported by the kernel"

// split shares the ledger's place "dut" out among the kernel's reasons, so that
// they add up to it. It also returns how many drops it had to leave out.
func split(ledger results.Ledger, drops []results.Drop) (reasons map[string]int64, excess int64) {
	reasons = map[string]int64{}
	over := -ledger.Dropped[results.AtDUT]
	for _, d := range drops {
		reasons[d.Reason] += d.Packets
		over += d.Packets
	}
	if over < 0 {
		reasons[unreported] = -over
		return reasons, 0
	}
	cut := func(reason string, most int64) int64 {
		n := min(reasons[reason], most, over)
		reasons[reason] -= n
		if reasons[reason] == 0 {
			delete(reasons, reason)
		}
		over -= n
		return n
	}
	rarestFirst := func(a, b string) int { return cmp.Or(cmp.Compare(reasons[a], reasons[b]), cmp.Compare(a, b)) }
	names := slices.SortedFunc(maps.Keys(reasons), rarestFirst)
	// The ledger has a place of its own for what a port's counters show.
	egress, ingress := ledger.Dropped[results.AtEgress], ledger.Dropped[results.AtIngress]
	for _, reason := range names {
		switch {
		case strings.HasPrefix(reason, "QDISC_"), reason == "FULL_RING", reason == "DEV_READY", reason == "NOT_SPECIFIED":
			egress -= cut(reason, egress)
		case reason == "TC_INGRESS":
			cut(reason, ledger.Received) // a device that is the sink ends each frame so
		case reason == "UNHANDLED_PROTO", reason == "CPU_BACKLOG":
			ingress -= cut(reason, ingress)
		}
	}
	// What is still over was not the test's traffic, and is rare beside it.
	excess = over
	for _, reason := range names {
		cut(reason, over)
	}
	return reasons, excess
}
