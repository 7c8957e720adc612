package summary

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"twice/internal/base/stats"
	"twice/internal/packet/ether"
	"twice/internal/results"
)

// Charts can show no more than this.
const (
	maxTraces      = 8
	maxTracePoints = 120
)

// gatherer collects the trials of one case.
type gatherer struct {
	*Case
	baseline    string
	done        map[int]bool // by round
	metrics     []*Metric
	limits      map[results.Limit]int
	doubted     map[results.Code]int // trials
	unproved    int                  // trials whose limit is a closed box's, unless it is a tester's
	cores       map[int][]float64
	streamRates [][]float64
	curves      [][][]float64 // by curve and point
	profiler    profiler
}

func newGatherer(c results.Case) *gatherer {
	if c.Settings == nil {
		c.Settings = map[string]any{}
	}
	return &gatherer{
		Case:     &Case{Name: c.Name, Settings: c.Settings, Doubts: []results.Doubt{}},
		baseline: c.Baseline,
		done:     map[int]bool{}, limits: map[results.Limit]int{}, doubted: map[results.Code]int{}, cores: map[int][]float64{},
	}
}

// place returns the index of the element that matches, adding fresh if none does.
func place[T any](list *[]T, match func(T) bool, fresh func() T) int {
	if i := slices.IndexFunc(*list, match); i >= 0 {
		return i
	}
	*list = append(*list, fresh())
	return len(*list) - 1
}

func (g *gatherer) addSample(round, sitting int, s Sample, further ...results.Metric) {
	g.done[round] = true
	g.limits[s.Limit]++
	if s.Limit == results.LimitUnknown && s.Doubts.Has(results.TestersUnproved) {
		g.unproved++
	}
	if d := s.Delivery; d != nil {
		g.Delivery = cmp.Or(g.Delivery, &results.Delivery{Translation: d.Translation, Hops: d.Hops})
		g.Delivery.Add(d.Streams...)
	}
	for _, m := range append([]results.Metric{s.Metric}, further...) {
		i := place(&g.metrics, func(x *Metric) bool { return x.Metric == m.Name },
			func() *Metric { return &Metric{Metric: m.Name, Unit: m.Unit, Better: m.Better} })
		x := g.metrics[i]
		x.Samples = append(x.Samples, m.Value)
		x.Rounds = append(x.Rounds, round)
		x.sittings = append(x.sittings, sitting)
		x.disturbed = append(x.disturbed, s.Doubts.Drifting())
	}
	g.Doubts.Merge(s.Doubts...)
	for i, d := range s.Doubts {
		if !s.Doubts[:i].Has(d.Code) {
			g.doubted[d.Code]++
		}
	}
}

func (g *gatherer) add(t *results.Trial) {
	g.addSample(t.Round, t.Sitting, SampleOf(t), t.Metrics[1:]...)
	g.Traffic, g.Device = cmp.Or(g.Traffic, t.Traffic), g.Device.Or(t.Device)
	g.Rules = cmp.Or(g.Rules, t.Rules)
	if t.Ledger != nil {
		if g.Ledger == nil {
			g.Ledger = &results.Ledger{}
		}
		g.Ledger.Add(*t.Ledger)
	}
	for _, s := range t.Streams {
		i := place(&g.Streams, func(x results.Stream) bool { return x.Name == s.Name }, func() results.Stream {
			g.streamRates = append(g.streamRates, nil)
			return results.Stream{Name: s.Name, Expect: s.Expect}
		})
		g.Streams[i].Ledger.Add(s.Ledger)
		g.streamRates[i] = append(g.streamRates[i], s.Rate)
	}
	for _, core := range t.Cores {
		g.cores[core.Number] = append(g.cores[core.Number], core.Percent)
	}
	for _, c := range t.Curves {
		g.addCurve(c)
	}
	if len(t.Facts) > 0 && g.Facts == nil {
		g.Facts = map[string]string{}
	}
	maps.Copy(g.Facts, t.Facts)
	if len(t.Slices) > 1 && len(g.Traces) < maxTraces {
		g.Traces = append(g.Traces, trace(t))
	}
}

func (g *gatherer) addCurve(c results.Curve) {
	i := place(&g.Curves, func(x results.Curve) bool { return x.Name == c.Name }, func() results.Curve {
		g.curves = append(g.curves, nil)
		empty := c
		empty.Points = nil
		return empty
	})
	for _, point := range c.Points {
		p := place(&g.Curves[i].Points, func(x [2]float64) bool { return x[0] == point[0] }, func() [2]float64 {
			g.curves[i] = append(g.curves[i], nil)
			return point
		})
		g.curves[i][p] = append(g.curves[i][p], point[1])
	}
}

// trace thins a trial's slices. It keeps the slowest of each group, so that a
// stall stays visible.
func trace(t *results.Trial) Trace {
	tr := Trace{Round: t.Round}
	for group := range slices.Chunk(t.Slices, (len(t.Slices)+maxTracePoints-1)/maxTracePoints) {
		var slowest [2]float64
		for i, s := range group {
			if rate := s.Rate(); i == 0 || rate < slowest[1] {
				slowest = [2]float64{s.At, rate}
			}
		}
		tr.Points = append(tr.Points, slowest)
	}
	return tr
}

func (g *gatherer) finish() *Case {
	c := g.Case
	c.Samples, c.Rounds = []float64{}, []int{}
	if len(g.metrics) == 0 {
		return c
	}
	for i, m := range g.metrics {
		m.describe()
		switch {
		case i == 0:
			c.Metric = *m
		case m.Metric == results.LineRate.Name:
			c.LineRate = m.Median
		default:
			if m.Metric == results.Bits.Name {
				c.BitsPerSecond = m.Median
			}
			c.Metrics = append(c.Metrics, m)
		}
	}
	if c.Unit == results.PPS && *c.Median > 0 {
		c.NsPerPacket = new(1e9 / *c.Median)
	}
	if c.Unit == results.PPS && c.LineRate != nil && *c.LineRate > 0 {
		c.PercentLineRate = new(100 * *c.Median / *c.LineRate)
	}
	c.Limit = prevailing(g.limits, len(g.done))
	if n := len(g.done); n > 1 {
		for i, d := range c.Doubts {
			c.Doubts[i].Message = fmt.Sprintf("%s (%d of %d trials)", d.Message, g.doubted[d.Code], n)
		}
	}
	if low, high, ok := stats.Bands(c.Samples); ok {
		c.Doubts.Raise(results.SeveralModes, "the samples fall into two bands, near %s%s and %s%s",
			ether.Scaled(low), c.Unit, ether.Scaled(high), c.Unit)
	}
	for _, n := range slices.Sorted(maps.Keys(g.cores)) {
		c.Cores = append(c.Cores, results.Core{Number: n, Percent: stats.Median(g.cores[n])})
	}
	for i, rates := range g.streamRates {
		c.Streams[i].Rate = stats.Median(rates)
	}
	for i, points := range g.curves {
		for p, ys := range points {
			c.Curves[i].Points[p][1] = stats.Median(ys)
		}
		slices.SortFunc(c.Curves[i].Points, func(a, b [2]float64) int { return cmp.Compare(a[0], b[0]) })
	}
	c.Profile = g.profiler.profile()
	return c
}

func (m *Metric) describe() {
	m.Median, m.Mean = new(stats.Median(m.Samples)), new(stats.Mean(m.Samples))
	if i, ok := stats.MeanInterval(m.Samples, stats.Alpha); ok {
		m.Low, m.High = new(i.Low()), new(i.High())
	}
}

// prevailing picks the limit of a case from those of its trials. Capacity
// needs three trials in four: the others' samples are only lower bounds.
func prevailing(limits map[results.Limit]int, trials int) results.Limit {
	if 4*limits[results.LimitDUT] >= 3*trials {
		return results.LimitDUT
	}
	best, most := results.LimitUnknown, 0
	for _, l := range slices.Sorted(maps.Keys(limits)) {
		if l != results.LimitDUT && limits[l] > most {
			best, most = l, limits[l]
		}
	}
	return best
}

// label names a router whose packet rate, at the low end of its interval,
// would fill both directions of a link with IMIX.
func label(c *Case, speed float64) {
	mode := c.Facts[results.FactMode]
	if c.Unit != results.PPS || c.Low == nil || mode == "" || mode == "wire" || mode == "receive" || c.Doubts.Voiding() != nil {
		return
	}
	for _, class := range []struct {
		speed float64
		name  string
	}{{1e9, "Gigabit IMIX router"}, {10e9, "10 Gigabit IMIX router"}} {
		if *c.Low >= 2*ether.LineRate(class.speed, ether.IMIX().Mean()) && (speed == 0 || speed >= class.speed) {
			c.Facts["label"] = class.name
		}
	}
}
