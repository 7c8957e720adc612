package summary

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"twice/internal/base/stats"
	"twice/internal/results"
	"twice/internal/results/profile"
)

// Path is the calls that lead from ingress to egress.
type Path struct {
	// Method is "tracepoints", "DTrace" or, where neither saw a packet leave, "samples".
	Method string `json:"method"`
	// Percent is the share of the packets seen, or of the samples, that took it.
	Percent float64    `json:"percent"`
	Steps   []PathStep `json:"steps"`
}

// PathStep is a function on the path. Its time is its own and that of its
// calls off the path, and Calls has the largest parts of those.
type PathStep struct {
	Name        string     `json:"name"`
	NsPerPacket float64    `json:"ns_per_packet"`
	Calls       []Function `json:"calls,omitempty"`
}

// TimeInDevice is how long packets took from ingress to egress, in nanoseconds.
type TimeInDevice struct {
	Packets int64                `json:"packets"` // that were timed
	Median  float64              `json:"median"`
	P99     float64              `json:"p99"`
	Buckets []results.TimeBucket `json:"buckets"`
}

// ProbeCost is the percentage of the rate that a probe took, with its 95% interval.
type ProbeCost struct {
	Percent float64  `json:"percent"`
	Low     *float64 `json:"low"`
	High    *float64 `json:"high"`
}

func appendRatio(logs []float64, probed, unprobed results.ProbedLoad) []float64 {
	rate := func(l results.ProbedLoad) float64 { return float64(l.Received+l.Dropped) / l.Seconds }
	if ratio := rate(probed) / rate(unprobed); ratio > 1e-9 && ratio < 1e9 {
		return append(logs, math.Log(ratio))
	}
	return logs
}

func probeCost(logs []float64) *ProbeCost {
	if len(logs) == 0 {
		return nil
	}
	percent := func(log float64) float64 { return -100 * math.Expm1(log) }
	cost := &ProbeCost{Percent: percent(stats.Mean(logs))}
	if interval, ok := stats.MeanInterval(logs, stats.Alpha); ok {
		cost.Low, cost.High = new(percent(interval.High())), new(percent(interval.Low()))
	}
	return cost
}

// traces sums the tracing of a case's trials.
type traces struct {
	method string
	paths  profile.Stacks
	times  map[[2]int64]int64
	drops  map[[2]string]int64
}

func (t *traces) add(tr *results.Tracing) {
	if t.paths == nil {
		t.paths, t.times, t.drops = profile.Stacks{}, map[[2]int64]int64{}, map[[2]string]int64{}
	}
	t.method = tr.Method
	for key, packets := range tr.Paths {
		if frames := profile.Frames(key); packets > 0 && len(frames) <= profile.MaxDepth {
			t.paths.Add(frames, packets)
		}
	}
	for _, b := range tr.Times {
		if b.Packets > 0 && b.Low >= 0 && b.High > b.Low {
			t.times[[2]int64{b.Low, b.High}] += b.Packets
		}
	}
	for _, d := range tr.Drops {
		t.drops[[2]string{d.Reason, d.Function}] += d.Packets
	}
}

func (t *traces) path(sampled profile.Stacks) *Path {
	method, stacks := t.method, t.paths
	if len(stacks) == 0 {
		method, stacks = "samples", sampled.Transmitting()
	}
	names, share := profile.CommonPath(stacks)
	if names == nil {
		return nil
	}
	path := &Path{Method: method, Percent: 100 * share}
	for _, step := range sampled.Along(names) {
		path.Steps = append(path.Steps, PathStep{step.Name, step.Weight, timedFunctions(step.Calls[:min(3, len(step.Calls))])})
	}
	return path
}

func (t *traces) time() *TimeInDevice {
	if len(t.times) == 0 {
		return nil
	}
	out := new(TimeInDevice)
	for _, ends := range slices.SortedFunc(maps.Keys(t.times), func(a, b [2]int64) int { return slices.Compare(a[:], b[:]) }) {
		out.Buckets = append(out.Buckets, results.TimeBucket{Low: ends[0], High: ends[1], Packets: t.times[ends]})
		out.Packets += t.times[ends]
	}
	out.Median, out.P99 = out.quantile(0.5), out.quantile(0.99)
	return out
}

// quantile takes the packets of a bucket as evenly spread.
func (t *TimeInDevice) quantile(q float64) float64 {
	rank := q * float64(t.Packets)
	for _, b := range t.Buckets {
		if n := float64(b.Packets); rank <= n {
			return float64(b.Low) + float64(b.High-b.Low)*rank/n
		}
		rank -= float64(b.Packets)
	}
	return float64(t.Buckets[len(t.Buckets)-1].High)
}

func (t *traces) dropList() (list []results.Drop) {
	for key, packets := range t.drops {
		list = append(list, results.Drop{Reason: key[0], Function: key[1], Packets: packets})
	}
	slices.SortFunc(list, func(a, b results.Drop) int {
		return cmp.Or(cmp.Compare(b.Packets, a.Packets), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Function, b.Function))
	})
	return list
}
