package search

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// device is a simulated device behind a simulated generator.
type device struct {
	capacity  float64 // packets a second
	buffer    float64 // frames
	noise     float64 // the capacity of each load varies by up to this share
	stalls    float64 // a second, of 2 to 20 ms each
	collapse  float64 // capacity lost for each packet beyond it
	generator float64 // its ceiling, or 0
	hiccups   float64 // the chance that it falls behind in a load

	random  *rand.Rand
	traffic time.Duration
	loads   int
}

func (d device) seeded(seed int) *device {
	d.random = rand.New(rand.NewPCG(uint64(seed), 2544))
	return &d
}

func (d *device) offer(rate float64, length time.Duration) (Outcome, error) {
	d.traffic, d.loads = d.traffic+length, d.loads+1
	sent, seconds := rate, length.Seconds()
	if d.generator > 0 {
		sent = min(sent, d.generator)
	}
	if d.random.Float64() < d.hiccups {
		sent *= 0.85
	}
	capacity := d.capacity * (1 + d.noise*(2*d.random.Float64()-1))
	capacity = max(capacity/10, capacity-d.collapse*max(0, sent-capacity))
	lost := max(0, (sent-capacity)*seconds-d.buffer)
	if d.random.Float64() > math.Exp(-d.stalls*seconds) {
		lost += max(0, sent*(0.002+0.018*d.random.Float64())-d.buffer)
	}
	offered := int64(math.Ceil(sent * seconds))
	return Outcome{Rate: rate, Duration: length, Offered: offered, Received: max(0, offered-int64(lost)), Behind: sent < 0.995*rate}, nil
}

const lineRate = 14_880_952

func goals(losses ...float64) []Goal {
	var list []Goal
	for _, loss := range losses {
		list = append(list, Goal{Loss: loss, Exceed: 0.5, Final: time.Second, Sum: 5 * time.Second, Width: 0.005})
	}
	return list
}

// search starts, as a trial does, from a brief load at the line rate.
func (d *device) search(t *testing.T, goals []Goal) []Bounds {
	t.Helper()
	warm, _ := d.offer(lineRate, 20*time.Millisecond)
	bounds, err := Throughput{Goals: goals, Min: 20, Max: lineRate, Start: warm.Forwarded(), Short: goals[0].Final / 8}.Run(d.offer)
	if err != nil {
		t.Fatal(err)
	}
	return bounds
}

// binarySearch is the plain way: one goal, and full loads until most of five agree.
func (d *device) binarySearch(g Goal) {
	for low, high, rate := 0.0, float64(lineRate), float64(lineRate); high-low > g.Width*high && high > 20; rate = (low + high) / 2 {
		var good, bad int
		for good < 3 && bad < 3 {
			if o, _ := d.offer(rate, g.Final); g.good(o) {
				good++
			} else {
				bad++
			}
		}
		if good > bad {
			low = rate
		} else {
			high = rate
		}
	}
}

func TestClassify(t *testing.T) {
	good, bad := Outcome{Duration: time.Second, Offered: 1000, Received: 995}, Outcome{Duration: time.Second, Offered: 1000, Received: 994}
	short := func(o Outcome) Outcome { o.Duration = 900 * time.Millisecond; return o }
	behind := good
	behind.Behind = true
	median, strict := goals(0.005)[0], Goal{Loss: 0.005, Final: time.Second, Sum: time.Second}
	for name, c := range map[string]struct {
		goal  Goal
		loads []Outcome
		want  class
	}{
		"no loads":                 {median, nil, undecided},
		"two of five":              {median, []Outcome{good, good, bad, bad}, undecided},
		"three good":               {median, []Outcome{good, bad, good, bad, good}, lower},
		"three bad":                {median, []Outcome{bad, good, bad, bad}, upper},
		"short loads never pass":   {strict, []Outcome{short(good), short(good)}, undecided},
		"short loads can fail":     {median, []Outcome{short(bad), short(bad), short(bad)}, upper},
		"good short ones balance":  {median, []Outcome{short(bad), short(bad), short(bad), short(good)}, undecided},
		"the RFC forgives nothing": {strict, []Outcome{good, short(good), short(bad)}, upper},
		"behind proves nothing":    {strict, []Outcome{behind, behind}, undecided},
		"always behind":            {strict, []Outcome{behind, behind, behind}, unreachable},
	} {
		if got := c.goal.classify(c.loads); got != c.want {
			t.Errorf("%s: class %d, want %d", name, got, c.want)
		}
	}
}

func TestConditionalThroughputIsTheMedianLoad(t *testing.T) {
	var loads []Outcome
	for _, received := range []int64{900, 1000, 996, 999, 950} {
		loads = append(loads, Outcome{Rate: 1000, Duration: time.Second, Offered: 1000, Received: received})
	}
	if got := goals(0.005)[0].conditional(loads); got != 996 {
		t.Errorf("got %v, want 996", got)
	}
}

func TestBoundsHoldTheTruthInHalfTheTime(t *testing.T) {
	for name, c := range map[string]struct {
		device
		misses int // of 200 searches
	}{
		"steady":           {device{buffer: 256}, 0},
		"deep buffer":      {device{buffer: 10_000}, 0},
		"collapsing":       {device{buffer: 256, collapse: 0.5}, 0},
		"noise":            {device{buffer: 256, noise: 0.02}, 0},
		"stalls":           {device{buffer: 256, stalls: 0.1}, 2},
		"a busy machine":   {device{buffer: 256, stalls: 0.25, hiccups: 0.15}, 24}, // a stall spoils every fifth load
		"stalls and noise": {device{buffer: 256, stalls: 0.1, noise: 0.02, hiccups: 0.03}, 2},
	} {
		for _, goals := range [][]Goal{goals(0), goals(0.005), goals(0, 0.005)} {
			var ours, plain time.Duration
			misses := 0
			for seed := range 200 {
				c.capacity = 50_000 * math.Pow(200, float64(seed)/200)
				d, rival := c.seeded(seed), c.seeded(seed)
				missed := false
				for i, b := range d.search(t, goals) {
					// The rate at which a full load loses just what the goal allows.
					truth := (c.capacity*(1+c.collapse) + c.buffer) / (1 + c.collapse - goals[i].Loss)
					missed = missed || b.Lower < 0.9*truth || b.Unreachable || b.Lower > truth*(1+c.noise)+2 || b.Upper < truth*(1-c.noise)
					if b.Conditional > b.Lower || b.Conditional < b.Lower*(1-goals[i].Loss) || !b.Settled && c.noise+c.stalls == 0 {
						t.Errorf("%s, seed %d: the throughput is outside its goal: %+v", name, seed, b)
					}
					rival.binarySearch(goals[i])
				}
				if ours, plain = ours+d.traffic, plain+rival.traffic; missed {
					misses++
				}
			}
			ratio := ours.Seconds() / plain.Seconds()
			t.Logf("%s, %d goals to %v: %d of 200 outside, %.1f s a search, %.2f of a binary search", name, len(goals), goals[len(goals)-1].Loss, misses, ours.Seconds()/200, ratio)
			if misses > c.misses || ratio > 0.5 {
				t.Errorf("%s: want at most %d outside, and half the time", name, c.misses)
			}
		}
	}
}

func TestASlowGeneratorGivesNoUpperBound(t *testing.T) {
	for seed := range 50 {
		b := device{capacity: 2e6, generator: 1e6, hiccups: 0.05}.seeded(seed).search(t, goals(0))[0]
		if !b.Unreachable || !b.Settled || b.Conditional > 1e6 || b.Conditional < 0.97e6 {
			t.Errorf("seed %d: %+v", seed, b)
		}
	}
}

func TestTheEndsOfTheRange(t *testing.T) {
	if b := (device{capacity: 2e7}).seeded(1).search(t, goals(0))[0]; b != (Bounds{Lower: lineRate, Conditional: lineRate, Settled: true}) {
		t.Errorf("faster than its link: %+v", b)
	}
	if b := (device{capacity: 1}).seeded(1).search(t, goals(0))[0]; b != (Bounds{Upper: 20, Settled: true}) {
		t.Errorf("always losing: %+v", b)
	}
}

func TestTheRFCGoalNeedsFewFullLoads(t *testing.T) {
	d := device{capacity: 1e6, buffer: 512}.seeded(1)
	b := d.search(t, []Goal{{Final: time.Minute, Sum: time.Minute, Width: 0.005}})[0]
	if !b.Settled || b.Lower > 1e6+10 || b.Upper < 1e6 || d.traffic > 3*time.Minute {
		t.Errorf("%+v after %v", b, d.traffic)
	}
}

func TestAnErraticDeviceEndsTheSearch(t *testing.T) {
	for seed := range 200 {
		d := device{capacity: 1e6, noise: 0.9, stalls: 1, hiccups: 0.4}.seeded(seed)
		for _, b := range d.search(t, goals(0, 0.01, 1)) {
			if d.loads > 1+3*LoadsPerGoal || b.Upper != 0 && b.Lower >= b.Upper || !(b.Conditional <= b.Lower) {
				t.Fatalf("seed %d: %+v after %d loads", seed, b, d.loads)
			}
		}
	}
}

func TestARestlessGeneratorStillGivesALowerBound(t *testing.T) {
	for seed := range 200 {
		if b := (device{capacity: 2e6, generator: 1e6, hiccups: 0.4}).seeded(seed).search(t, goals(0))[0]; b.Lower == 0 || b.Upper != 0 && !b.Unreachable {
			t.Errorf("seed %d: %+v", seed, b)
		}
	}
}

func TestAFailedLoadEndsEverySearch(t *testing.T) {
	broken := errors.New("broken")
	offer := func(float64, time.Duration) (Outcome, error) { return Outcome{}, broken }
	_, throughput := Throughput{Goals: goals(0), Min: 1, Max: 2}.Run(offer)
	_, _, down := Sweep{}.Down(1000, offer)
	_, up := Sweep{}.Up(offer)
	_, _, burst := Burst(1, 2, func(int64) (Outcome, error) { return offer(0, 0) })
	for i, err := range []error{throughput, down, up, burst} {
		if err != broken {
			t.Errorf("search %d: %v", i, err)
		}
	}
}

func TestSweepDown(t *testing.T) {
	sweep := Sweep{Duration: time.Second}
	points, whole, _ := sweep.Down(1e6, device{capacity: 650_000}.seeded(1).offer)
	if !whole || len(points) != 6 || points[0].Loss() != 0.35 || points[5].Rate != 500_000 {
		t.Errorf("whole %v: %+v", whole, points)
	}
	d := device{capacity: 70_000, generator: 250_000}.seeded(1)
	points, whole, _ = sweep.Down(1e6, d.offer)
	if whole || points[0].Rate != 200_000 || points[len(points)-1].Rate != 50_000 || d.loads > 11 {
		t.Errorf("a slow generator: whole %v after %d loads: %+v", whole, d.loads, points)
	}
}

func TestSweepUpShowsCollapse(t *testing.T) {
	d := device{capacity: 300_000, collapse: 0.25, generator: 1.1e6, hiccups: 0.05}.seeded(1)
	points, _ := Sweep{Duration: time.Second, Easy: 100_000, Short: time.Second / 8}.Up(d.offer)
	if last := points[len(points)-1]; len(points) != 20 || last.Rate != 1e6 || last.Forwarded() != 125_000 || points[0].Duration != time.Second/8 {
		t.Errorf("%+v", points)
	}
}

func TestBurst(t *testing.T) {
	const most = 30_000_000
	for _, room := range []int64{0, 1, 99, 256, 5000, 1_234_567, most, 2 * most} {
		for _, guess := range []int64{0, 256, room} {
			sent := 0
			longest, lossy, _ := Burst(guess, most, func(frames int64) (Outcome, error) {
				if sent++; sent%3 == 0 { // a gap lets everything through
					return Outcome{Offered: frames, Received: frames, Behind: true}, nil
				}
				return Outcome{Offered: frames, Received: min(frames, room)}, nil
			})
			want := min(room, most)
			if longest > want || longest < want-want/100 || (lossy == 0) != (room >= most) || sent > BurstLoads/2 {
				t.Errorf("room %d, guess %d: %d and %d after %d bursts", room, guess, longest, lossy, sent)
			}
		}
	}
}

func TestCapacityFindsAnyTable(t *testing.T) {
	// What a device holds of too many: all that it can, or what an eviction policy leaves.
	for name, left := range map[string]func(table int) int{"full": func(n int) int { return n }, "half": func(n int) int { return n / 2 }, "none": func(int) int { return 0 }} {
		for _, table := range []int{0, 1, 999, 1000, 20_000, 64_512, 999_999, 2_000_000} {
			tries := 0
			lower, upper, err := Capacity{Max: 1_000_000, Width: 0.005}.Run(func(n int) (int, bool, error) {
				if tries++; n <= table {
					return n, true, nil
				}
				return left(table), false, nil
			})
			found := lower <= table && upper > table && float64(upper-lower) <= max(1, 0.005*float64(upper))
			if table > 1_000_000 {
				found = lower == 1_000_000 && upper == 0
			}
			if err != nil || !found || tries > 22 || name == "full" && tries > 9 {
				t.Errorf("%s, of %d: %d to %d in %d tries, %v", name, table, lower, upper, tries, err)
			}
		}
	}
}

// A device with a buffer of b frames takes b/(1 - forwarded/rate) of them in a burst.
func TestASlowerBurstIsLongerByItsExcess(t *testing.T) {
	for _, c := range []struct{ rate, forwarded, want float64 }{
		{100, 90, 0},
		{95, 90, 0.9}, // 19 buffers, not 10
		{95, 10, 0.05},
		{95, 100, 0.05},
		{85, 90, math.Inf(1)},
	} {
		if got := Excess(c.rate, 100, c.forwarded); got != c.want && math.Abs(got-c.want) > 1e-9 {
			t.Errorf("%+v: %g", c, got)
		}
	}
}
