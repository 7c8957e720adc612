package generator

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"twice/internal/base/clock"
	"twice/internal/packet/frame"
	"twice/internal/packet/port/porttest"
)

// simulation is a queue and a timer on a made-up clock.
type simulation struct {
	time    clock.Time
	cost    time.Duration // of sending a frame
	random  *rand.Rand
	stallAt clock.Time // when the thread loses its CPU, for stall
	stall   time.Duration
	pending int
	left    []clock.Time // when each frame left

	// A device that takes so long for a frame stands behind a veth's ring.
	device time.Duration
	idleAt clock.Time
	idle   time.Duration
	drops  uint64
}

func simulate(streams int, cost time.Duration, weights ...float64) (*simulation, func(Slice) Sent) {
	sim := &simulation{cost: cost, random: rand.New(rand.NewPCG(1, 2))}
	w := newWorker(Config{Streams: porttest.Kinds()[:streams], Ease: true, Weights: weights}, sim, 0, 1)
	w.probes.prober = sim
	return sim, func(s Slice) Sent {
		out := emptySent(streams, s.Probes)
		w.send(&s, sim, &out)
		return out
	}
}

func (s *simulation) now() clock.Time {
	s.time += clock.Time(20 + s.random.IntN(200))
	if s.stall > 0 && s.time >= s.stallAt {
		s.time, s.stall = s.time.Add(s.stall), 0
	}
	return s.time
}

func (s *simulation) wait(t clock.Time) { s.time = max(s.time, t) }
func (s *simulation) stopped() bool     { return false }
func (s *simulation) batch() int        { return 512 }
func (s *simulation) drain() error      { return nil }
func (s *simulation) dropped() uint64   { return s.drops }
func (s *simulation) close() error      { return nil }

func (s *simulation) unfinished() (int, error) { return 0, nil }

func (s *simulation) put(_ *frame.Writer, n int) uint64 {
	s.pending += n
	return uint64(64 * n)
}

func (s *simulation) putProbe(w *frame.Writer, _ uint32) uint64 { return s.put(w, 1) }

func (s *simulation) flush() error {
	for ; s.pending > 0; s.pending-- {
		s.time = s.time.Add(s.cost)
		s.left = append(s.left, s.time)
		if s.idleAt.Sub(s.time) > 256*s.device {
			s.drops++
			continue
		}
		s.idle += max(0, s.time.Sub(s.idleAt))
		s.idleAt = max(s.idleAt, s.time).Add(s.device)
	}
	return nil
}

// backlog returns the longest queue at a device that forwards pps.
func (s *simulation) backlog(pps float64) (most float64) {
	queue := 0.0
	for i := 1; i < len(s.left); i++ {
		queue = max(0, queue-s.left[i].Sub(s.left[i-1]).Seconds()*pps) + 1
		most = max(most, queue)
	}
	return most
}

func TestRateIsTheOneAskedFor(t *testing.T) {
	for _, rate := range []float64{7, 1000, 33_333, 500_000, 800_000} {
		sim, send := simulate(1, time.Microsecond)
		var frames uint64
		for range 100 {
			sent := send(Slice{Duration: 10 * time.Millisecond, Rates: []float64{rate}})
			if frames += sent.Frames[0]; sent.Stalls != 0 {
				t.Fatalf("%g pps: %+v", rate, sent)
			}
		}
		if math.Abs(float64(frames)-rate) > 1 || sim.time > 1.001e9 || sim.backlog(rate) > 4 {
			t.Errorf("%g pps: %d frames in %d ns, in bursts of %g", rate, frames, sim.time, sim.backlog(rate))
		}
	}
}

func TestStallsCauseNoBurstAndStayVisible(t *testing.T) {
	const rate = 400_000
	for stall, madeUp := range map[time.Duration]bool{100 * time.Microsecond: true, 5 * time.Millisecond: true, 300 * time.Millisecond: false, 2 * time.Second: false} {
		sim, send := simulate(1, 100*time.Nanosecond)
		sim.stallAt, sim.stall = 2e8, stall
		sent := send(Slice{Duration: time.Second, Rates: []float64{rate}})
		if backlog := sim.backlog(rate * catchUp); backlog > maxBurst+1 {
			t.Errorf("a stall of %v queued %g frames", stall, backlog)
		}
		accounted := float64(sent.Frames[0]) + sent.Stalled.Seconds()*rate
		if (sent.Frames[0] == rate) != madeUp || (sent.Stalls == 0) != madeUp || math.Abs(accounted-rate) > 1 {
			t.Errorf("a stall of %v gave %+v", stall, sent)
		}
	}
}

func TestFallingBehindIsReported(t *testing.T) {
	_, send := simulate(1, time.Microsecond)
	sent := send(Slice{Duration: time.Second, Rates: []float64{2e6}})
	if took := sent.End.Sub(sent.Start); sent.Frames[0] < 990_000 || sent.Stalls != 1 || sent.Stalled < 490*time.Millisecond || took > 1001*time.Millisecond {
		t.Errorf("twice the ceiling gave %+v", sent)
	}
}

func TestPacedStreamsKeepTheirRateBesideMax(t *testing.T) {
	for _, rate := range []float64{1000, 200_000, 800_000} {
		_, send := simulate(4, time.Microsecond)
		sent := send(Slice{Duration: 200 * time.Millisecond, Rates: []float64{Max, rate, 0, Max}})
		f := sent.Frames
		if f[1] != uint64(rate/5) || f[2] != 0 || f[0]+f[1]+f[3] < 195_000 || math.Abs(float64(f[0])/float64(f[3])-1) > 0.01 {
			t.Errorf("%g pps beside two at max: %+v", rate, sent)
		}
	}
}

func TestCountEndsASliceAndDurationIsItsDeadline(t *testing.T) {
	sim, send := simulate(2, time.Microsecond)
	sim.stallAt, sim.stall = 1e6, 100*time.Millisecond
	sent := send(Slice{Duration: time.Hour, Rates: []float64{Max, 1e5}, Count: 5000})
	if !slices.Equal(sent.Frames, []uint64{5000, 5000}) || sent.End.Sub(sent.Start) > 151*time.Millisecond {
		t.Errorf("got %+v", sent)
	}
	sent = send(Slice{Duration: 10 * time.Millisecond, Rates: []float64{Max, 0}, Count: 1e9})
	if took := sent.End.Sub(sent.Start); took < 10*time.Millisecond || took > 10100*time.Microsecond {
		t.Errorf("a slice of 10ms took %v", took)
	}
}

func TestProbesAreSpreadEvenlyAndReplaceLoad(t *testing.T) {
	for _, rate := range []float64{1000, 100_000, Max} {
		_, send := simulate(2, time.Microsecond)
		sent := send(Slice{Duration: 100 * time.Millisecond, Rates: []float64{0, rate}, Probes: 100})
		if len(sent.Probes) != 100 || rate != Max && sent.Frames[1] != uint64(rate/10) {
			t.Fatalf("%g pps: %+v", rate, sent)
		}
		for i, at := range sent.Probes {
			if off := at.Sub(sent.Start) - time.Duration(i)*time.Millisecond; off.Abs() > 50*time.Microsecond {
				t.Errorf("%g pps: probe %d is off by %v", rate, i, off)
			}
		}
	}
}

func TestSlicesEndOnTimeWhateverAFrameCosts(t *testing.T) {
	for _, cost := range []time.Duration{10 * time.Nanosecond, time.Microsecond, 30 * time.Microsecond} {
		for _, rates := range [][]float64{{Max, 0}, {Max, 1000}, {1e9, 0}} {
			sim, send := simulate(2, cost)
			for _, late := range []time.Duration{0, 3 * time.Millisecond} {
				s := Slice{Start: sim.time + 1, Duration: 10 * time.Millisecond, Rates: rates}
				sim.time = s.Start.Add(late)
				sent := send(s)
				if over := sent.End.Sub(s.Start) - s.Duration; over < 0 || over > 100*time.Microsecond || sent.Start < s.Start.Add(late) {
					t.Errorf("%v a frame, rates %v, %v late: ended %v over: %+v", cost, rates, late, over, sent)
				}
			}
		}
	}
}

func TestEasingKeepsTheDeviceBusyAndTheOverloadInSight(t *testing.T) {
	const cost = time.Microsecond
	for device, loss := range map[time.Duration]struct{ least, most float64 }{
		900: {0, 0}, 1030: {0.015, 0.03}, 1300: {0.03, 0.06}, 2000: {0.03, 0.1}, 50_000: {0.5, 1},
	} {
		for _, rates := range [][]float64{{Max, 0}, {Max, Max}} {
			sim, send := simulate(2, cost)
			sim.device = device
			sent := send(Slice{Duration: 100 * time.Millisecond, Rates: rates})
			share := float64(sim.drops) / float64(sent.Frames[0]+sent.Frames[1])
			if share < loss.least || share > loss.most || device > cost && sim.idle > 5*cost {
				t.Errorf("a device of %v at %v lost %.3f, and was idle for %v", device, rates, share, sim.idle)
			}
		}
	}
}

func TestAPauseOfTheThreadDoesNotLengthenItsRest(t *testing.T) {
	for at := clock.Time(2e6); at < 3e6; at += 10_000 {
		sim, send := simulate(1, time.Microsecond)
		sim.device, sim.stallAt, sim.stall = 1500, at, time.Millisecond
		if send(Slice{Duration: 10 * time.Millisecond, Rates: []float64{Max}}); sim.idle > time.Millisecond {
			t.Fatalf("a pause of 1ms at %d left the device idle for %v", at, sim.idle)
		}
	}
}

func TestWeightsShareWhatPacedStreamsLeave(t *testing.T) {
	for _, weights := range [][]float64{{1, 3, 1}, {0.999, 0.001, 1}, {1, 1000, 5}} {
		_, send := simulate(3, time.Microsecond, weights...)
		f := send(Slice{Duration: time.Second, Rates: []float64{Max, Max, 50_000}}).Frames
		if ratio := float64(f[0]) / float64(f[1]) * weights[1] / weights[0]; math.Abs(ratio-1) > 0.01 || f[2] != 50_000 || f[0]+f[1] < 900_000 {
			t.Errorf("the weights %v gave %v", weights, f)
		}
	}
}

func TestAnAllowanceEndsSlicesWithoutAStall(t *testing.T) {
	_, send := simulate(2, time.Microsecond)
	var frames uint64
	for i, spent := range []bool{false, true, true} {
		sent := send(Slice{Duration: 10 * time.Millisecond, Rates: []float64{1e5, Max}, Allowed: []uint64{1500, 0}})
		if frames += sent.Frames[0]; sent.Spent != spent || sent.Stalls > 0 || i == 2 && sent.Frames[1] > 0 {
			t.Errorf("slice %d: %+v", i, sent)
		}
	}
	if frames != 1500 {
		t.Errorf("%d frames", frames)
	}
}
