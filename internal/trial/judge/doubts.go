package judge

import (
	"maps"
	"slices"
	"strings"
	"time"

	"twice/internal/base/stats"
	"twice/internal/packet/queues"
	"twice/internal/results"
)

// ofLoad returns a time as a share of the load's.
func (e *Evidence) ofLoad(d time.Duration) float64 {
	return min(1, d.Seconds()/max(e.Busy.Seconds(), 1e-9))
}

// OfferDoubts lists what was wrong with how the load was offered, whatever
// became of it. tolerance is the share by which the generator may fall behind.
func (e *Evidence) OfferDoubts(tolerance float64) (doubts results.Doubts) {
	if !e.within(tolerance) {
		paced := e.totals(func(s Stream) bool { return s.Intended > 0 })
		doubts.Raise(results.GeneratorLimited, "the generator offered %.1f%% of the load that was asked for",
			100*float64(paced.Offered)/paced.Intended)
	}
	var deviceWaited float64
	if e.Device != nil {
		deviceWaited = e.ofLoad(e.Device.Waited)
	}
	switch waited := e.ofLoad(e.Generator.Waited); {
	// A shaper's timer counts as other work on the device's core, but does not change the rate.
	case deviceWaited > disturbance && (!e.Throttled || deviceWaited > 0.5):
		doubts.Raise(results.BusyCPU, "other work held the device's core for %.0f%% of the load", 100*deviceWaited)
	case waited > 2*disturbance || e.SharedCore && waited > disturbance:
		doubts.Raise(results.BusyCPU, "other work held the generator's core for %.0f%% of the load", 100*waited)
	case e.Stolen > disturbance:
		d := doubts.Raise(results.BusyCPU, "the hypervisor took %.0f%% of the device's CPU time", 100*e.Stolen)
		d.Remedy = "use a virtual machine with cores of its own"
	}
	return doubts
}

// Doubts lists the reasons to distrust the load's numbers.
func (e *Evidence) Doubts() (doubts results.Doubts) {
	l, pass := e.Ledger(), e.Passing()
	if e.KeptPace() && e.Limit() == results.LimitGenerator && !e.Wire() {
		doubts.Raise(results.GeneratorLimited, "the generator did not keep the device busy, so the device may be able to do more")
	}
	doubts.Merge(e.OfferDoubts(paceError)...)

	switch stalled := e.stalledSlices(); {
	case pass.Received == 0:
		doubts.Raise(results.NoTraffic, "none of %d frames arrived", pass.Offered)
	case e.Silence > 0:
		d := doubts.Raise(results.Stall, "the device did not answer for %v under load", e.Silence.Round(100*time.Millisecond))
		d.Remedy = "expect its management and routing daemons to starve under such load"
	case stalled > 0:
		d := doubts.Raise(results.Stall, "the rate fell below a quarter of its median in %d of %d slices", stalled, len(e.Slices))
		d.Remedy = "look at the rate over time in report.html, and at what else ran then"
	case e.ofLoad(e.Stalled) > 2*paceError:
		d := doubts.Raise(results.Stall, "the generator stalled for %.1f%% of the load", 100*e.ofLoad(e.Stalled))
		d.Remedy = results.BusyCPU.Traits().Remedy
	}

	if e.PauseFrames > 0 {
		doubts.Raise(results.PauseFrames, "%d pause frames slowed the link without a drop", e.PauseFrames)
	}
	if _, sink, _ := losses(l); sink > 0 {
		doubts.Raise(results.SinkDrops, "the sink lost %d frames itself", sink)
	}
	if e.queuedAnywhere() {
		d := doubts.Raise(results.TestersUnproved, "frames arrived ever later, and that queue may be the sink's own ring")
		d.Remedy = "offer more or for longer, so that the queue overflows where it is"
	}
	switch n := l.Unexplained; {
	case n > l.Slack() && e.behindClosedBox():
		doubts.Raise(results.TestersUnproved, "%d of %d frames were lost in the device or by a tester: %s", n, l.Offered, e.unproved())
	case n > l.Slack():
		doubts.Raise(results.UnexplainedLoss, "no counter explains the loss of %d of %d frames", n, l.Offered)
	case -n > l.Slack():
		doubts.Raise(results.UnexplainedLoss, "the counters show %d frames more than the %d offered", -n, l.Offered)
	}
	if s := e.State; s.Refused > 0 || s.Limit > 0 && s.Entries >= s.Limit {
		doubts.Raise(results.StateTableFull, "the state table held %d of %d entries and turned %d away", s.Entries, s.Limit, s.Refused)
	}
	if e.OutOfPorts() {
		doubts.Raise(results.NATFull, "NAT had no port left for %d frames that would have opened a connection", e.State.Clashed)
	}
	if message, uneven := queues.Uneven(e.Queues); uneven {
		doubts.Raise(results.UnevenQueues, "%s", message)
	}
	for _, s := range e.Streams {
		if s.Drop && s.Received > 0 {
			doubts.Raise(results.FirewallLeak, "%d of %d frames of the stream %q got through", s.Received, s.Offered, s.Name)
		}
		doubts.Merge(s.deliveryDoubts()...)
	}
	return doubts
}

func (s Stream) deliveryDoubts() (doubts results.Doubts) {
	if n := s.Shapes.Damaged(); n > 0 && !s.Drop {
		doubts.Raise(results.DamagedFrames, "%d of %d inspected frames of the stream %q have %s",
			n, s.Shapes.Inspected, s.Name, strings.Join(slices.Sorted(maps.Keys(s.Shapes.Damage)), " or "))
	}
	if s.Duplicates > 0 {
		doubts.Raise(results.Duplicates, "%d copies came beside the %d frames of the stream %q, which count once",
			s.Duplicates, s.Received, s.Name)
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
			stalled++
			seconds += s.Seconds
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
	case results.AtSource:
		return "they never left the source's port; check that its link is up"
	case results.AtIngress:
		return "they were lost at the device's ingress; check that its port is up and that its MTU is large enough"
	case results.AtDUT:
		return "they went into the device and did not come out; check its forwarding, routes, neighbours and firewall"
	case results.AtEgress:
		return "they were lost at the device's egress; check that its port is up and that its MTU is large enough"
	case results.AtSink:
		return "they were lost at the sink's port; check that it is up and that its MTU is large enough"
	case "":
		if l.Foreign >= l.Offered {
			return "frames came to the sink without their marker; check for a tunnel that is still on them, or a rewritten payload"
		}
		return "they left the source, and no counter saw them dropped; check the cables, the ports' names and the device's MAC address"
	}
	return "they were lost at " + place + "; check the hosts between the device and the sink"
}
