package summary

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"twice/internal/results"
)

// vouch gives a closed box its limit where the testers carried clearly more in another case.
func (g *gatherer) vouch(cases []*Case) {
	if g.unproved == 0 || 4*(g.unproved+g.limits[results.LimitDUT]) < 3*len(g.done) {
		return
	}
	i := slices.IndexFunc(cases, func(other *Case) bool { return outruns(other, g.Case) })
	if i < 0 {
		return
	}
	g.Limit = results.LimitDUT
	g.Doubts = slices.DeleteFunc(g.Doubts, func(d results.Doubt) bool { return d.Code == results.TestersUnproved })
	if g.Facts == nil {
		g.Facts = map[string]string{}
	}
	g.Facts["testers"] = fmt.Sprintf("they carried more in %q, so the device was the limit", cases[i].Name)
}

// outruns reports whether every trial of a case was a tenth above every one of another, in packets and in bits.
// Its traffic must be the same but for its sizes, since other flows may load a tester's queues otherwise.
func outruns(fast, slow *Case) bool {
	const clearly = 1.1
	if !fast.Alike(&slow.Metric) || fast.BitsPerSecond == nil || slow.BitsPerSecond == nil {
		return false
	}
	for _, key := range slices.Concat(slices.Collect(maps.Keys(fast.Settings)), slices.Collect(maps.Keys(slow.Settings))) {
		ofTesters := strings.HasPrefix(key, "host.") || strings.HasPrefix(key, "traffic.") && key != "traffic.size"
		if ofTesters && fmt.Sprint(fast.Settings[key]) != fmt.Sprint(slow.Settings[key]) {
			return false
		}
	}
	return slices.Min(fast.Samples) >= clearly*slices.Max(slow.Samples) && *fast.BitsPerSecond >= clearly*(*slow.BitsPerSecond)
}
