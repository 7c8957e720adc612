package load

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"twice/internal/base/clock"
	"twice/internal/base/lists"
	"twice/internal/lab"
	"twice/internal/lab/traffic"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
	"twice/internal/plan/path"
	"twice/internal/trial/judge"
)

// Slice is a short piece of a load, to be sent.
type Slice struct {
	// At is its start within the load. With Follows it comes straight after the
	// slice before it.
	At       time.Duration
	Follows  bool
	Duration time.Duration
	Rates    []float64 // for each of the streams; nil for their own
	Count    uint64    // if set, the frames of each stream; Duration is then a deadline
	Skip     uint64    // the most flows to leave out after each frame
	Probes   int       // latency probes, in the first stream that sends
	// LeadIn keeps it out of the rates. It still counts in the ledger.
	LeadIn bool
	// Linger, on the last slice, is the least wait for its frames.
	Linger time.Duration
	// Brief cuts the wait for lost frames short.
	Brief bool

	// A handshake's slices have a step and its flows, and may have rates for all lanes.
	step  frame.Step
	flows frame.Span
}

// Load is what became of a plan of slices.
type Load struct {
	judge.Evidence
	Start, End clock.Time
	Bits       float64       // received a second, of the streams that should pass
	Drain      time.Duration // the longest from a slice's end to its last arrival
	// Sent has the times at which latency probes were sent, and Arrivals their
	// arrivals in order. Arrival.Seq indexes Sent.
	Sent     []clock.Time
	Arrivals []sink.Arrival
	// Departures is of the last slice with probes.
	Departures generator.Departures
	// CPU has the share of the time for which each of the device's cores worked, or is nil.
	CPU map[int]float64
	// ByHost has the change in each host's counters.
	ByHost map[string]map[string]uint64
}

// offering is a load under way.
type offering struct {
	*Traffic
	Streams     []path.Stream // that take part
	done, until int           // the slices of the present bout
	plan        []Slice
	ids         []uint16
	firstSeq    uint32
	before      reading
	sent        map[string][]generator.Sent // by host
	load        *Load
	work        work
}

// Offer sends slices from the given time, or at once for 0. It then waits for
// the path to drain, and counts.
func (t *Traffic) Offer(ctx context.Context, at clock.Time, plan ...Slice) (*Load, error) {
	loads, err := InTurns(ctx, at, []*Traffic{t}, [][]Slice{plan})
	if err != nil {
		return nil, err
	}
	return loads[0], nil
}

// offerAside is Offer for a load that says nothing of how much the device carries.
func (t *Traffic) offerAside(ctx context.Context, plan ...Slice) (*Load, error) {
	carried := t.carried
	load, err := t.Offer(ctx, 0, plan...)
	t.carried = carried
	return load, err
}

// InTurns is Offer for paths that take turns. The whole schedule is sent ahead,
// and nothing is read until the last slice has ended.
func InTurns(ctx context.Context, at clock.Time, paths []*Traffic, plans [][]Slice) ([]*Load, error) {
	var offerings []*offering
	for i, t := range paths {
		if len(plans[i]) > sink.Slices/2 {
			return nil, fmt.Errorf("%d slices in one load are too many", len(plans[i]))
		}
		if at == 0 && plans[i][0].step == frame.Load {
			if err := t.keepAlive(ctx); err != nil {
				return nil, err
			}
		}
		offerings = append(offerings, t.begin(plans[i]))
	}
	err := lab.All(offerings, func(o *offering) (err error) {
		o.before, err = o.read(ctx, nil, true)
		return err
	})
	if err != nil {
		return nil, err
	}
	for from := nextBout(offerings); from != never; from = nextBout(offerings) {
		if err := sendBout(ctx, offerings, at, from); err != nil {
			return nil, err
		}
	}
	if err := lab.All(offerings, func(o *offering) error { return o.drain(ctx) }); err != nil {
		return nil, err
	}
	addCPU(offerings)
	var loads []*Load
	for _, o := range offerings {
		o.Busy += o.load.Busy
		o.carried = o.load.Rate()
		o.drained, o.lastLoad = o.load.Drain, time.Now()
		if o.load.State.Entries > 0 {
			o.Table = o.load.State
		}
		loads = append(loads, o.load)
		if !o.handshake() {
			if err := o.watch(ctx, o.load); err != nil {
				return nil, err
			}
		}
	}
	return loads, nil
}

// sendBout sends the present bout. The load begins at the time at, and the bout so long after it as from.
func sendBout(ctx context.Context, offerings []*offering, at clock.Time, from time.Duration) error {
	if err := renew(ctx, offerings); err != nil {
		return err
	}
	lead := time.Duration(0)
	for _, o := range offerings {
		if len(offerings) > 1 || len(o.senders()) > 1 {
			lead += 2*time.Millisecond + time.Duration(o.until-o.done)*10*time.Microsecond + 2*o.Nodes.RoundTrip()
		}
	}
	at = max(at, clock.Now().Add(lead-from))
	sending, sendCtx := errgroup.WithContext(ctx)
	for _, o := range offerings {
		for _, name := range o.senders() {
			sending.Go(func() error { return o.send(sendCtx, name, at) })
		}
	}
	if err := sending.Wait(); err != nil {
		return err
	}
	for _, o := range offerings {
		o.learnRates()
	}
	return nil
}

// senders returns the hosts that send in any of the slices.
func (o *offering) senders() (hosts []string) {
	for k, s := range o.Streams {
		if slices.ContainsFunc(o.plan, func(p Slice) bool { return p.Rates[k] != 0 }) {
			hosts = lists.AppendNew(hosts, s.Sender.Name)
		}
	}
	return hosts
}

func (o *offering) handshake() bool { return o.plan[0].step != frame.Load }

// begin numbers a load's slices and probes.
func (t *Traffic) begin(plan []Slice) *offering {
	o := &offering{Traffic: t, plan: slices.Clone(plan), firstSeq: t.nextProbe, sent: map[string][]generator.Sent{}}
	for i, s := range plan {
		if s.Rates == nil {
			o.plan[i].Rates = t.Rates
		}
		o.ids = append(o.ids, t.nextSlice)
		t.nextSlice = (t.nextSlice + 1) % sink.Slices
		t.nextProbe += uint32(s.Probes)
	}
	o.Streams = t.lanes[:len(o.plan[0].Rates)]
	return o
}

// probeSender returns the host that sends a slice's latency probes.
func (o *offering) probeSender(s Slice) string {
	return o.Streams[max(0, slices.IndexFunc(s.Rates, func(r float64) bool { return r != 0 }))].Sender.Name
}

// slicesOf returns the present bout as a host's generator takes it.
func (o *offering) slicesOf(host string, at clock.Time) (plan []generator.Slice) {
	seq := o.firstSeq
	for i, p := range o.plan[:o.until] {
		s := generator.Slice{ID: o.ids[i], Duration: p.Duration, Count: p.Count, Skip: p.Skip, Step: p.step, Flows: p.flows, Seq: seq}
		seq += uint32(p.Probes)
		if i < o.done {
			continue
		}
		if !p.Follows {
			s.Start = at.Add(p.At)
		}
		if o.probeSender(p) == host {
			s.Probes = p.Probes
		}
		rates := append(slices.Clip(p.Rates), make([]float64, len(o.lanes)-len(p.Rates))...)
		for k, lane := range o.lanes {
			if lane.Sender.Name != host {
				continue
			}
			s.Rates = append(s.Rates, rates[k])
			if o.renews() {
				s.Allowed = append(s.Allowed, uint64(o.Allowance(k)))
			}
		}
		plan = append(plan, s)
	}
	return plan
}

func (o *offering) send(ctx context.Context, host string, at clock.Time) (err error) {
	plan := o.slicesOf(host, at)
	if plan == nil {
		return nil
	}
	var sent []generator.Sent
	stream := slices.IndexFunc(o.Streams, func(s path.Stream) bool { return s.Sender.Name == host })
	if timed, ok := o.sinks[o.Streams[stream].Receiver.Name].(traffic.Timed); ok {
		sent, err = timed.Send(ctx, o.sources[host], stream, plan)
	} else {
		sent, err = o.sources[host].Send(ctx, plan)
	}
	if err == nil && len(sent) != len(plan) {
		err = fmt.Errorf("host %s: the generator sent %d of %d slices", host, len(sent), len(plan))
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sent[host] = append(o.sent[host], sent...)
	return err
}
