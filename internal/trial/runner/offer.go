package runner

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/lab"
	"twice/internal/lab/traffic"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
	"twice/internal/results"
	"twice/internal/trial/judge"
)

// Piece is a slice of traffic, to be sent.
type Piece struct {
	// At is its start within the load. With Follows it comes straight after the
	// piece before it.
	At       time.Duration
	Follows  bool
	Duration time.Duration
	Rates    []float64 // for each of Trial.Streams; nil for their own
	Count    uint64    // if set, the frames of each stream; Duration is then a deadline
	Probes   int       // latency probes, in the first stream that sends
	// LeadIn keeps it out of the rates. It still counts in the ledger.
	LeadIn bool
	// Linger, on the last piece, is the least wait for its frames.
	Linger time.Duration
	// Brief cuts the wait for lost frames short.
	Brief bool
}

// Load is what became of a trial's pieces.
type Load struct {
	judge.Evidence
	Start, End clock.Time
	Bits       float64       // received a second, of the streams that should pass
	Drain      time.Duration // the longest from a piece's end to its last arrival
	// Sent has the times at which latency probes were sent, and Arrivals their
	// arrivals in order. Arrival.Seq indexes Sent.
	Sent     []clock.Time
	Arrivals []sink.Arrival
	// ByHost has the change in each host's counters.
	ByHost map[string]map[string]uint64
}

// offering is a load under way.
type offering struct {
	*Trial
	pieces   []Piece
	ids      []uint16
	firstSeq uint32
	before   reading
	sent     map[*lab.Node][]generator.Sent
	load     *Load
}

// Offer sends pieces from the given time, or at once for 0. It then waits for
// the path to drain, and counts.
func (t *Trial) Offer(ctx context.Context, at clock.Time, pieces ...Piece) (*Load, error) {
	loads, err := Offer(ctx, at, []*Trial{t}, [][]Piece{pieces})
	if err != nil {
		return nil, err
	}
	return loads[0], nil
}

// Offer is Trial.Offer for trials that take turns. The whole schedule is sent
// ahead, and nothing is read until the last piece has ended.
func Offer(ctx context.Context, at clock.Time, trials []*Trial, pieces [][]Piece) ([]*Load, error) {
	var offerings []*offering
	lead := time.Duration(0)
	for i, t := range trials {
		if len(pieces[i]) > sink.Slices/2 {
			return nil, fmt.Errorf("%d slices in one load are too many", len(pieces[i]))
		}
		o := &offering{Trial: t, pieces: pieces[i], firstSeq: t.path.nextProbe, sent: map[*lab.Node][]generator.Sent{}}
		for _, p := range o.pieces {
			o.ids = append(o.ids, t.path.nextSlice)
			t.path.nextSlice = (t.path.nextSlice + 1) % sink.Slices
			t.path.nextProbe += uint32(p.Probes)
		}
		offerings = append(offerings, o)
		if len(trials) > 1 || len(t.path.sources) > 1 {
			lead += 2*time.Millisecond + time.Duration(len(o.pieces))*10*time.Microsecond + 2*t.roundTrip()
		}
	}
	err := all(offerings, func(o *offering) (err error) {
		o.before, err = o.read(ctx, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	at = max(at, clock.Now().Add(lead))
	sending, sendCtx := errgroup.WithContext(ctx)
	for _, o := range offerings {
		for n := range o.path.sources {
			sending.Go(func() error { return o.send(sendCtx, n, at) })
		}
	}
	if err := sending.Wait(); err != nil {
		return nil, err
	}
	if err := all(offerings, func(o *offering) error { return o.drain(ctx) }); err != nil {
		return nil, err
	}
	var loads []*Load
	for _, o := range offerings {
		o.Record.Seconds += o.load.Busy.Seconds()
		loads = append(loads, o.load)
	}
	return loads, nil
}

func (o *offering) rates(p Piece) []float64 {
	if p.Rates != nil {
		return p.Rates
	}
	return o.Rates()
}

// probeSender returns the node that sends a piece's latency probes.
func (o *offering) probeSender(p Piece) *lab.Node {
	return o.Streams[max(0, slices.IndexFunc(o.rates(p), func(r float64) bool { return r != 0 }))].Sender
}

func (o *offering) send(ctx context.Context, n *lab.Node, at clock.Time) error {
	var plan []generator.Slice
	seq, active := o.firstSeq, false
	for i, p := range o.pieces {
		s := generator.Slice{ID: o.ids[i], Duration: p.Duration, Count: p.Count, Seq: seq}
		if !p.Follows {
			s.Start = at.Add(p.At)
		}
		if o.probeSender(p) == n {
			s.Probes = p.Probes
		}
		for k, rate := range o.rates(p) {
			if o.Streams[k].Sender == n {
				s.Rates, active = append(s.Rates, rate), active || rate != 0
			}
		}
		plan, seq = append(plan, s), seq+uint32(p.Probes)
	}
	if !active {
		return nil
	}
	var sent []generator.Sent
	var err error
	stream := slices.IndexFunc(o.Streams, func(s Stream) bool { return s.Sender == n })
	if timed, ok := o.path.sinks[o.Streams[stream].Receiver].(traffic.Timed); ok {
		sent, err = timed.Send(ctx, o.path.sources[n], stream, plan)
	} else {
		sent, err = o.path.sources[n].Send(ctx, plan)
	}
	if err == nil && len(sent) != len(plan) {
		err = fmt.Errorf("host %s: the generator sent %d of %d slices", n.Spec.Name, len(sent), len(plan))
	}
	o.path.mu.Lock()
	defer o.path.mu.Unlock()
	o.sent[n] = sent
	return err
}

// drain reads until the counts have come to rest. Counters that are read while
// frames are in flight would show loss that never happened.
func (o *offering) drain(ctx context.Context) error {
	pause, patience := 2*time.Millisecond, 300*time.Millisecond
	if o.Info.Kind != "local" {
		// Some NICs publish their counters only every two seconds.
		pause, patience = 50*time.Millisecond, 2500*time.Millisecond
	}
	if o.pieces[0].Brief {
		patience = 5 * pause
	}
	if err := clock.Sleep(ctx, o.pieces[len(o.pieces)-1].Linger); err != nil {
		return err
	}
	deadline := time.Now().Add(30 * time.Second)
	changed, received := time.Now(), int64(-1)
	for wait := time.Duration(0); ; wait = min(max(pause, 2*wait), patience/4) {
		if err := clock.Sleep(ctx, wait); err != nil {
			return err
		}
		after, err := o.read(ctx, o.ids)
		if err != nil {
			return err
		}
		if o.load, err = o.count(after); err != nil {
			return fault.Devicef("an impossible sample: %w", err)
		}
		l := o.load.Ledger()
		still := l.Received == received && !after.queued()
		if !still {
			changed, received = time.Now(), l.Received
		}
		// What the device holds looks like what it dropped, so loss there needs a second look.
		inside := l.Offered-l.Received-l.Dropped[judge.DUTIngress] > 0
		if l.Unexplained == 0 && (!inside || still && time.Since(changed) >= 3*pause) || time.Since(changed) > patience || time.Now().After(deadline) {
			break
		}
	}
	return all(slices.Collect(maps.Values(o.path.sinks)), func(k traffic.Sink) error {
		_, err := k.Read(ctx, o.ids, true)
		return err
	})
}

// count turns what was sent and what was read into a Load.
func (o *offering) count(after reading) (*Load, error) {
	load := &Load{}
	load.Streams = make([]judge.Stream, len(o.Streams))
	measured := make([]int64, len(o.Streams))
	var seconds, bytes float64
	for i, p := range o.pieces {
		start, end, last := o.span(i, after)
		if load.End = end; i == 0 {
			load.Start = start
		}
		load.Busy += end.Sub(start)
		slice := results.Slice{At: start.Sub(load.Start).Round(time.Microsecond).Seconds(), Seconds: end.Sub(start).Seconds()}
		if i+1 == len(o.pieces) || !o.pieces[i+1].Follows {
			drain := max(0, last.Sub(end))
			load.Drain = max(load.Drain, drain)
			// A device that started empty also had the time of the drain for these
			// frames. After a lead-in it started as full as it ended.
			if first := o.turnStart(i); !o.pieces[first].LeadIn {
				slice.Seconds = (end.Sub(start) + drain).Seconds()
			}
		}
		position := map[*lab.Node]int{}
		for k, s := range o.Streams {
			var offered int64
			if sent := o.sent[s.Sender]; sent != nil {
				offered = int64(sent[i].Frames[position[s.Sender]])
			}
			position[s.Sender]++
			got := after.sinks[s.Receiver].Slices[i][k]
			counts := &load.Streams[k]
			counts.Name, counts.Drop = s.Name, s.Drop
			counts.Offered, counts.Received = counts.Offered+offered, counts.Received+int64(got.Frames)
			if rate := o.rates(p)[k]; rate > 0 {
				asked := p
				if traffic.Outside(s.Sender.Spec) && o.sent[s.Sender] != nil { // one that is behind takes longer
					asked.Duration = max(p.Duration, o.sent[s.Sender][i].End.Sub(o.sent[s.Sender][i].Start))
				}
				counts.Intended += intended(asked, rate)
			}
			if p.LeadIn {
				continue
			}
			if measured[k] += int64(got.Frames); !s.Drop {
				slice.Offered, slice.Received = slice.Offered+offered, slice.Received+int64(got.Frames)
				bytes += float64(got.Bytes)
			}
		}
		if !p.LeadIn {
			load.Slices, seconds = append(load.Slices, slice), seconds+slice.Seconds
		}
		if sent := o.sent[o.probeSender(p)]; sent != nil && p.Probes > 0 {
			times := make([]clock.Time, p.Probes) // 0 for one that was never sent
			copy(times, sent[i].Probes)
			load.Sent = append(load.Sent, times...)
		}
	}
	if seconds > 0 {
		load.Bits = 8 * bytes / seconds
		for k := range measured {
			load.Streams[k].Rate = float64(measured[k]) / seconds
		}
	}
	for _, sent := range o.sent {
		var waited, stalled time.Duration
		for _, s := range sent {
			waited, stalled = waited+s.Waited, stalled+s.Stalled
		}
		load.Generator.Waited, load.Stalled = max(load.Generator.Waited, waited), max(load.Stalled, stalled)
	}
	for _, counts := range after.sinks {
		for _, a := range counts.Probes {
			if a.Seq -= o.firstSeq; int64(a.Seq) < int64(len(load.Sent)) {
				load.Arrivals = append(load.Arrivals, a)
			}
		}
	}
	return load, o.addCounters(load, o.before, after)
}

func intended(p Piece, rate float64) float64 {
	if p.Count > 0 {
		return min(float64(p.Count), rate*p.Duration.Seconds())
	}
	return rate * p.Duration.Seconds()
}

func (o *offering) turnStart(i int) int {
	for i > 0 && o.pieces[i].Follows {
		i--
	}
	return i
}

// span returns when a piece was sent, and when its last frame arrived.
func (o *offering) span(i int, after reading) (start, end, last clock.Time) {
	for _, sent := range o.sent {
		if start == 0 || sent[i].Start < start {
			start = sent[i].Start
		}
		end = max(end, sent[i].End)
	}
	for _, counts := range after.sinks {
		for _, c := range counts.Slices[i] {
			last = max(last, c.Last)
		}
	}
	return start, end, last
}

// Keep makes a load the trial's result: its ledger, limit, doubts and slices.
// The metrics are the kind's to add.
func (t *Trial) Keep(load *Load) {
	r := t.Record
	r.Ledger, r.Streams, r.Limit = new(load.Ledger()), load.StreamRecords(), load.Limit()
	r.Doubts, r.Slices, r.Counters = append(r.Doubts, load.Doubts()...), load.Slices, load.ByHost
}

// Loaded is a repeated load, as a Prober sees it.
type Loaded struct {
	Start, End clock.Time
	Seconds    float64
	Ledger     results.Ledger
	Streams    []results.Stream
}

// Load offers the case's own traffic once more, for d from the given time.
func (t *Trial) Load(ctx context.Context, at clock.Time, d time.Duration) (Loaded, error) {
	if !t.Measure.SendsFrames() {
		return Loaded{}, fault.Unsupportedf("the kind %q sends no frames that could be followed", t.Measure.Kind)
	}
	if source := t.Streams[0].Sender.Spec; !traffic.Punctual(source) {
		return Loaded{}, fault.Unsupportedf("%s can't start its load at a set time, so a profile would miss it", source.Generator)
	}
	load, err := t.Offer(ctx, at, Piece{Duration: d})
	if err != nil {
		return Loaded{}, err
	}
	return Loaded{load.Start, load.End, load.Slices[0].Seconds, load.Ledger(), load.StreamRecords()}, nil
}
