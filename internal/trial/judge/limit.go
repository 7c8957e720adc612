package judge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"twice/internal/base/stats"
	"twice/internal/packet/queues"
	"twice/internal/results"
)

// Shares of the offered frames, or of the time under load.
const (
	// overload is the least loss that shows a limit. A short pause of the
	// device's thread overflows a ring, and costs less than this.
	overload    = 0.005
	testerLoss  = 0.001
	paceError   = 0.005
	saturated   = 0.80
	disturbance = 0.05
)

// losses sorts a ledger's loss by who caused it.
func losses(l results.Ledger) (device, sink, others int64) {
	for place, n := range l.Dropped {
		switch {
		case strings.HasPrefix(place, DUT+".") || place == DUT || place == DUTIngress || place == DUTEgress:
			device += n
		case strings.HasPrefix(place, Sink+".") || place == Sink:
			sink += n
		case place != Source && !strings.HasPrefix(place, Source+"."):
			others += n
		}
	}
	return device, sink, others
}

// Rate returns the packets received a second over the undisturbed slices.
func (e *Evidence) Rate() float64 {
	var sum results.Slice
	for _, s := range e.Slices {
		if !s.Disturbed {
			sum.Received += s.Received
			sum.Seconds += s.Seconds
		}
	}
	return sum.Rate()
}

// KeptPace reports whether every paced stream was offered as it was asked for.
func (e *Evidence) KeptPace() bool {
	return !slices.ContainsFunc(e.Streams, func(s Stream) bool {
		// A slice holds a whole number of frames.
		return s.Intended-float64(s.Offered) > paceError*s.Intended+float64(len(e.Slices))
	})
}

func (e *Evidence) paced() bool {
	return !slices.ContainsFunc(e.Streams, func(s Stream) bool { return passes(s) && s.Intended == 0 })
}

// Limit says what held the rate of the passing streams down.
func (e *Evidence) Limit() results.Limit {
	l, pass := e.Ledger(), e.Passing()
	device, sink, others := losses(l)
	share := func(n int64) float64 { return float64(n) / float64(max(1, pass.Offered)) }
	// A ring that overflowed while its thread mostly slept was hit by bursts.
	if d := e.Device; d != nil && (d.Ran+d.Waited).Seconds() < saturated*e.Busy.Seconds() {
		device -= l.Dropped[DUTIngress]
	}
	asked := e.paced() && e.KeptPace()
	switch {
	case pass.Offered == 0 || share(max(l.Unexplained, -l.Unexplained)) > overload:
		return results.LimitUnknown
	case share(sink) > testerLoss:
		return results.LimitSink
	case share(others) > overload:
		return results.LimitPeer
	case e.LineRate > 0 && e.Rate() >= (1-overload)*e.LineRate:
		return results.LimitLink
	case e.SharedCore && !e.Wire && !asked:
		return results.LimitSharedCore
	case share(device-e.Meant()) > overload && !e.Wire:
		return results.LimitDUT
	case asked:
		return results.LimitRate
	}
	return results.LimitGenerator
}

// Doubts lists the reasons to distrust the load's numbers.
func (e *Evidence) Doubts() []results.Doubt {
	var doubts []results.Doubt
	doubt := func(code, remedy, format string, args ...any) {
		doubts = append(doubts, results.Doubt{Code: code, Message: fmt.Sprintf(format, args...), Remedy: remedy})
	}
	l, pass := e.Ledger(), e.Passing()
	ofLoad := func(d time.Duration) float64 { return min(1, d.Seconds()/max(e.Busy.Seconds(), 1e-9)) }

	if !e.KeptPace() {
		paced := e.totals(func(s Stream) bool { return s.Intended > 0 })
		doubt("generator-limited", MoreGenerator, "the generator offered %.1f%% of the load that was asked for", 100*float64(paced.Offered)/paced.Intended)
	} else if e.Limit() == results.LimitGenerator && !e.Wire {
		doubt("generator-limited", MoreGenerator, "the generator did not keep the device busy, so the device may be able to do more")
	}

	const freeCores = "stop other work on this machine, or keep it off the lab's cores"
	switch {
	case e.Device != nil && ofLoad(e.Device.Waited) > disturbance:
		doubt("busy-cpu", freeCores, "other work held the device's core for %.0f%% of the load", 100*ofLoad(e.Device.Waited))
	case ofLoad(e.Generator.Waited) > 2*disturbance || e.SharedCore && ofLoad(e.Generator.Waited) > disturbance:
		doubt("busy-cpu", freeCores, "other work held the generator's core for %.0f%% of the load", 100*ofLoad(e.Generator.Waited))
	case e.Stolen > disturbance:
		doubt("busy-cpu", "use a virtual machine with cores of its own", "the hypervisor took %.0f%% of the device's CPU time", 100*e.Stolen)
	}

	switch stalled := e.stalledSlices(); {
	case pass.Received == 0:
		doubt("no-traffic", "see the ledger for where the frames were lost", "none of %d frames arrived", pass.Offered)
	case stalled > 0:
		doubt("stall", "look at the rate over time in report.html, and at what else ran then",
			"the rate fell below a quarter of its median in %d of %d slices", stalled, len(e.Slices))
	case e.Silence > 0:
		doubt("stall", "expect its management and routing daemons to starve under such load",
			"the device did not answer for %v under load", e.Silence.Round(100*time.Millisecond))
	case ofLoad(e.Stalled) > 2*paceError:
		doubt("stall", freeCores, "the generator stalled for %.1f%% of the load", 100*ofLoad(e.Stalled))
	}

	if e.PauseFrames > 0 {
		doubt("pause-frames", "turn flow control off on every port (nic.pause = false)", "%d pause frames slowed the link without a drop", e.PauseFrames)
	}
	if _, sink, _ := losses(l); sink > 0 {
		doubt("sink-drops", "give the sink more CPUs or larger rings, or run it as root so that it counts in the kernel", "the sink lost %d frames itself", sink)
	}
	if n := l.Unexplained; float64(max(n, -n)) > float64(l.Offered)/10_000 {
		what := "no counter explains the loss of %d of %d frames"
		if n < 0 {
			n, what = -n, "the counters show %d frames more than the %d offered"
		}
		doubt("unexplained-loss", "check cables, switches and other traffic on the path; a counters command in the lab file can add a switch", what, n, l.Offered)
	}
	if s := e.State; s.Refused > 0 || s.Limit > 0 && s.Entries >= s.Limit {
		doubt("state-table-full", "use fewer flows, or raise the table's limit (net.netfilter.nf_conntrack_max on Linux)",
			"the state table held %d of %d entries and turned %d away", s.Entries, s.Limit, s.Refused)
	}
	if message, uneven := queues.Uneven(e.Queues); uneven {
		doubt("uneven-queues", queues.Remedy, "%s", message)
	}
	for _, s := range e.Streams {
		if s.Drop && s.Received > 0 {
			doubt("firewall-leak", "fix the rule set; the rate is not that of a working firewall",
				"%d of %d frames of the stream %q got through", s.Received, s.Offered, s.Name)
		}
	}
	return doubts
}

func (e *Evidence) stalledSlices() int {
	const (
		fewest   = 20   // frames in a slice; below it, an empty one is chance
		shortest = 0.04 // seconds in all; any scheduler takes a CPU away for less
	)
	paced := e.paced()
	judged := slices.DeleteFunc(slices.Clone(e.Slices), func(s results.Slice) bool { return s.Offered < fewest && paced })
	if len(judged) < 2 {
		return 0
	}
	var rates []float64
	for _, s := range judged {
		rates = append(rates, s.Rate())
	}
	usual, stalled, seconds := stats.Median(rates), 0, 0.0
	for _, s := range judged {
		if s.Rate() <= usual/4 {
			stalled, seconds = stalled+1, seconds+s.Seconds
		}
	}
	if seconds < shortest {
		return 0
	}
	return stalled
}

// WhereLost says in words where most of a ledger's frames ended.
func WhereLost(l results.Ledger) string {
	place, most := "", l.Unexplained
	for p, n := range l.Dropped {
		if n > most {
			place, most = p, n
		}
	}
	switch place {
	case Source:
		return "they never left the source's port; check that its link is up"
	case DUTIngress:
		return "they were lost at the device's ingress; check that its port is up and that its MTU is large enough"
	case DUT:
		return "they went into the device and did not come out; check its forwarding, routes, neighbours and firewall"
	case DUTEgress:
		return "they were lost at the device's egress; check that its port is up and that its MTU is large enough"
	case Sink:
		return "they were lost at the sink's port; check that it is up and that its MTU is large enough"
	case "":
		if l.Foreign >= l.Offered {
			return "frames came to the sink without their marker; check for a tunnel that is still on them, or a rewritten payload"
		}
		return "they left the source, and no counter saw them dropped; check the cables, the ports' names and the device's MAC address"
	}
	return "they were lost at " + place + "; check the hosts between the device and the sink"
}

// MoreGenerator is the remedy for a generator that held the rate down.
const MoreGenerator = "give the generator more CPUs or the device fewer, or use a faster generator"
