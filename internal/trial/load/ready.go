package load

import (
	"context"
	"fmt"
	"slices"
	"time"

	"twice/internal/experiment"
	"twice/internal/lab/traffic"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/plan"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/trial/judge"
)

// Blocked is the error for a stream of which no probe crossed.
type Blocked struct {
	Index  int // of the stream
	Stream path.Stream
	Waited time.Duration
	Ledger results.Ledger
	Cause  string // what became of a traced probe, where that says more than the ledger
}

func (b *Blocked) Error() string {
	lead := fmt.Sprintf("no probe crossed the path within %v: of the stream %q from %s to %s nothing arrived",
		b.Waited, b.Stream.Name, b.Stream.Src, b.Stream.Dst)
	why := ", and " + judge.WhereLost(b.Ledger)
	if b.Cause != "" {
		why = ".\n" + b.Cause
	}
	if b.Stream.VLAN+b.Stream.VLANOut > 0 && 2*b.Ledger.Unexplained > b.Ledger.Offered {
		why += "\nA card may also drop tagged frames itself: " +
			"a virtual function unless it is trusted, and FreeBSD's ix until 'ifconfig PORT -vlanhwfilter'."
	}
	return lead + why
}

// probeFrames is how many flows of each stream are tried first.
const probeFrames = 16

// Probe sends a few frames of each passing stream, until one of each has arrived.
func (t *Traffic) Probe(ctx context.Context) error {
	const gentle = 50_000
	patience := 2 * time.Second
	if source := t.Streams[0].Sender; t.physical(source, source.Port) || traffic.OwnsPort(source.Host) {
		patience = time.Minute // for the link, and a switch's spanning tree
	} else if !t.Own {
		patience = 10 * time.Second
	}
	rates := slices.Clone(t.Rates)
	for i, s := range t.Streams {
		if s.Drop || s.Reply {
			rates[i] = 0
		} else if rates[i] == generator.Max || rates[i] > gentle {
			rates[i] = gentle
		}
	}
	deadline := time.Now().Add(patience)
	crossed := make([]bool, len(t.Streams))
	for count := uint64(probeFrames); ; count = min(4*count, 4096) {
		slice := Slice{Duration: 200 * time.Millisecond, Rates: rates, Count: count, Brief: true}
		if t.Case.Has(experiment.Established) { // no connection is open yet
			slice.step = frame.Opening
		}
		load, err := t.Offer(ctx, 0, slice)
		if err != nil {
			return err
		}
		for i, s := range load.Streams {
			var strays int64
			if t.Outside() { // whose sink may count any frame
				strays = s.Offered / 2
			}
			crossed[i] = crossed[i] || rates[i] == 0 || s.Received > strays
		}
		lost := slices.Index(crossed, false)
		if lost < 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return &Blocked{Index: lost, Stream: t.Streams[lost], Waited: patience, Ledger: load.Ledger()}
		}
	}
}

// Warm is what a short load showed about a device.
type Warm struct {
	Drain    time.Duration // how long it stays busy after the last frame was offered
	Held     bool          // it dropped or kept frames that it had taken in
	Received float64       // packets a second, of the streams that should pass
}

// WarmUp loads the device for at least so long, and makes sure that every flow
// has passed once where the device may keep state for it.
func (t *Traffic) WarmUp(ctx context.Context, d time.Duration) (Warm, error) {
	if err := t.Nodes.SyncClocks(ctx); err != nil {
		return Warm{}, err
	}
	least := t.Info.Timing().Warm
	load, err := t.Offer(ctx, 0, Slice{Duration: max(least, d)})
	if err != nil {
		return Warm{}, err
	}
	warm := Warm{load.Drain, load.Held(), load.Rate()}
	if t.Info.Live > 1 { // a hiccup would pass for a slow drain, so ask twice
		again, err := t.Offer(ctx, 0, Slice{Duration: least / 3})
		if err != nil {
			return warm, err
		}
		warm.Drain = max(min(warm.Drain, again.Drain), min(load.RingTime(), again.RingTime()))
		warm.Held = warm.Held || again.Held() || warm.Drain > 10*least
	}
	if !plan.HoldsState(t.Case) {
		return warm, nil
	}
	for i := range t.Streams {
		if err := t.passFlows(ctx, i, load.Streams[i]); err != nil {
			return warm, err
		}
	}
	return warm, nil
}

// passFlows sends each flow of a stream once, unless the warm-up got so far.
// Under overload any flow may be among the lost, so it stays below capacity.
func (t *Traffic) passFlows(ctx context.Context, stream int, got judge.Stream) error {
	const longest, passes = 5 * time.Minute, 3
	flows, lossless := int64(t.Flows(stream)), got.Received >= got.Offered
	covered := got.Received >= 10*flows || lossless && got.Received >= flows
	if covered || got.Drop || t.Streams[stream].State != experiment.Unreplied {
		return nil
	}
	rates := make([]float64, len(t.Streams))
	rates[stream] = t.Rates[stream]
	if rates[stream] == generator.Max || !lossless {
		rates[stream] = max(got.Rate/2, 1000)
	}
	for range passes {
		pass, err := t.Offer(ctx, 0, Slice{Duration: longest, Rates: rates, Count: uint64(flows)})
		if err != nil || pass.Ledger().Dropped[results.AtIngress] == 0 { // every flow reached the device
			return err
		}
	}
	return nil
}
