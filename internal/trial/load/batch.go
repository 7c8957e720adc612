package load

import (
	"context"
	"time"

	"twice/internal/lab/traffic"
	"twice/internal/packet/frame"
	"twice/internal/plan/device"
	"twice/internal/trial/judge"
)

// Batch is flows of one stream that go through their handshake together: each
// step is sent for all of them before the next.
type Batch struct {
	// Open is how many have come through every step so far.
	Open int
	// Shortage is what first kept some from that, or "".
	Shortage judge.Shortage
	// Loads are those from the source, and Last is the latest in either direction.
	Loads []*Load
	Last  *Load
	// Others is the entries that the emptied table of a NewBatch still had.
	Others int

	t            *Traffic
	stream, back int // lanes
	flows        frame.Span
	example      frame.Flow // as the far side got it
}

func (t *Traffic) batch(ctx context.Context, stream int, flows frame.Span) (*Batch, error) {
	b := &Batch{Open: int(flows.Count), t: t, stream: stream, back: t.Replies(stream), flows: flows}
	_, err := b.call(ctx, stream, frame.RollCall{Erase: true})
	return b, err
}

// MostOpen returns the most connections of a NewBatch.
func (t *Traffic) MostOpen() int { return min(t.frames[0].Flows, t.Room()) }

// NewBatch empties the device's table, and takes the next flows of the main stream.
func (t *Traffic) NewBatch(ctx context.Context, n int) (*Batch, error) {
	if t.nextFlow+n > t.frames[0].Flows {
		t.nextFlow = 0
	}
	flows := frame.Span{First: uint64(t.nextFlow), Count: uint64(n)}
	t.nextFlow += n
	if err := t.Forget(ctx); err != nil {
		return nil, err
	}
	b, err := t.batch(ctx, 0, flows)
	if err != nil || t.dut() == nil || !t.Kind.Fills {
		return b, err
	}
	counters, err := t.counters(ctx, t.dut(), true)
	b.Others = int(counters[device.StateEntries])
	return b, err
}

func (b *Batch) call(ctx context.Context, lane int, c frame.RollCall) (frame.Roll, error) {
	c.Stream, c.Flows = lane, b.flows
	return traffic.Call(ctx, b.t.Nodes.Named(b.t.lanes[lane].Receiver.Name), c)
}

// Opening returns a slice that opens each flow at most once, at a rate.
func (b *Batch) Opening(rate float64, d time.Duration) Slice {
	return b.slice(b.stream, frame.Opening, b.flows, rate, d)
}

func (b *Batch) slice(lane int, step frame.Step, flows frame.Span, rate float64, d time.Duration) Slice {
	s := Slice{Duration: d, Rates: make([]float64, len(b.t.Streams)), step: step, flows: flows}
	if lane >= len(s.Rates) {
		s.Rates = make([]float64, len(b.t.lanes))
	}
	s.Rates[lane] = rate
	return s
}

// Answer has the far side answer the flows that an Opening brought to it.
func (b *Batch) Answer(ctx context.Context) error {
	roll, err := b.call(ctx, b.stream, frame.RollCall{})
	b.Open = int(roll.Present)
	if err != nil {
		return err
	}
	return b.pass(ctx, b.back, frame.Opening)
}

// Shake opens the flows, answers them, and acknowledges that. It stops once some fall short.
func (b *Batch) Shake(ctx context.Context) error {
	for _, step := range []struct {
		lane int
		frame.Step
	}{{b.stream, frame.Opening}, {b.back, frame.Opening}, {b.stream, frame.Following}} {
		if err := b.pass(ctx, step.lane, step.Step); err != nil || !b.Whole() {
			return err
		}
	}
	return nil
}

// Prove has the far side send once more on each connection.
func (b *Batch) Prove(ctx context.Context) error { return b.pass(ctx, b.back, frame.Following) }

// Whole reports whether all the flows are open. A few may be missing, such as one whose port a rule happens to name.
func (b *Batch) Whole() bool {
	const strays = 0.002
	full := b.Shortage == judge.NoEntries || b.Shortage == judge.NoPorts
	return !full && float64(b.Open) >= (1-strays)*float64(b.flows.Count)
}

// The frames a second of a handshake. It slows down to what the device takes.
const fastestPace, slowestPace = 200_000, 1000

// pass sends a step of each flow, and again for those that did not arrive, while that helps.
func (b *Batch) pass(ctx context.Context, lane int, step frame.Step) error {
	// After so long, only a pass that brings half of the missing flows earns another.
	const fruitless, patience = 2, 20 * time.Second
	start := time.Now()
	roll, err := b.call(ctx, lane, frame.RollCall{Restart: true})
	var shortage judge.Shortage
	for idle := 0; err == nil && int(roll.Present) < b.Open && idle < fruitless && shortage != judge.NoEntries; {
		if err := b.send(ctx, lane, step, roll.Absent); err != nil {
			return err
		}
		before := int(roll.Present)
		roll, err = b.call(ctx, lane, frame.RollCall{})
		gained := int(roll.Present) - before
		idle++
		if gained > 0 && (time.Since(start) < patience || 2*gained >= b.Open-before) {
			idle = 0
		}
		shortage = b.Last.Shortage()
	}
	// A full table may make room by dropping older connections, and then all arrive.
	if b.Shortage == "" && (int(roll.Present) < b.Open || shortage == judge.NoEntries) {
		b.Shortage = shortage
		if lane == b.back && shortage != judge.NoEntries {
			b.Shortage = judge.NoAnswers
		}
	}
	b.Open = min(b.Open, int(roll.Present))
	if lane == b.stream {
		b.example = roll.Example
	}
	return err
}

func (b *Batch) send(ctx context.Context, lane int, step frame.Step, spans []frame.Span) (err error) {
	t := b.t
	rate := t.withinAsked(b.stream, t.pace[lane])
	var plan []Slice
	for i, span := range spans {
		limit := 20*time.Second + time.Duration(2*float64(span.Count)/rate*float64(time.Second))
		s := b.slice(lane, step, span, rate, limit)
		s.Count, s.Follows = span.Count, i > 0
		plan = append(plan, s)
	}
	if b.Last, err = t.offerAside(ctx, plan...); err != nil {
		return err
	}
	if lane == b.stream {
		b.Loads = append(b.Loads, b.Last)
	}
	got, shortage := b.Last.Streams[lane], b.Last.Shortage()
	tooFast := shortage == judge.NoTime || shortage == judge.NoLeave
	if tooFast && got.Received > 0 && 20*got.Received < 19*got.Offered {
		t.pace[lane] = max(0.8*got.Rate, slowestPace)
	}
	return nil
}
