package summary

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/stats"
	"twice/internal/results"
)

// rule is how an experiment compares.
type rule struct {
	margin      float64
	comparisons int
	paired      bool
	pilot       int // 0 for a fixed number of rounds
}

func (r rule) alpha() float64 { return stats.Alpha / float64(max(1, r.comparisons)) }

// Unpaired compares the main metrics of two cases that shared no rounds.
func Unpaired(base, c *Case, margin float64, comparisons int) *Comparison {
	return rule{margin: margin, comparisons: comparisons}.compare(base, c, &base.Metric, &c.Metric)
}

// Paired compares the main metrics of two cases round by round, with one of so
// many equal shares of the 5%.
func Paired(base, c *Case, margin float64, shares int) *Comparison {
	return rule{margin: margin, comparisons: shares, paired: true}.compare(base, c, &base.Metric, &c.Metric)
}

// CompareStored sets a case against one that shared no rounds with it, in all their metrics.
func CompareStored(base, c *Case, margin float64, comparisons int) {
	rule{margin: margin, comparisons: comparisons}.compareCases(base, c)
}

func (r rule) compareCases(base, c *Case) {
	if shared, _ := pairs(&base.Metric, &c.Metric); r.paired && len(shared) < 2 && min(len(base.Samples), len(c.Samples)) >= 2 {
		r.paired = false
		c.Doubts.Raise(results.NotInterleaved, "the case and its baseline were measured at different times, so drift may pose as a change")
	}
	c.Doubts.Merge(Contrast(base, c)...)
	c.Versus = r.compare(base, c, &base.Metric, &c.Metric)
	c.Versus.Functions = profileChange(base.Profile, c.Profile)

	// The further metrics are a family of their own, and share another 5%.
	judged := slices.DeleteFunc(slices.Clone(c.Metrics), func(m *Metric) bool { return m.Better == "" || isCPU(m) && !sameWork(base, c) })
	r.comparisons *= len(judged)
	for _, m := range judged {
		if i := slices.IndexFunc(base.Metrics, m.Alike); i >= 0 {
			m.Versus = r.compare(base, c, base.Metrics[i], m)
		}
	}
}

// sameWork reports whether two cases carried one rate in full, which makes their use of the processor comparable.
func sameWork(a, b *Case) bool {
	const near = 0.01
	held := func(c *Case) bool {
		return c.Unit == results.PPS && c.Median != nil && (c.Limit == results.LimitRate || c.Limit == results.LimitLink)
	}
	return held(a) && held(b) && math.Abs(*a.Median-*b.Median) <= near*(*a.Median)
}

// change is an estimated change, as a fraction of the baseline.
type change struct {
	mid, low, high float64
	rounds         int
	estimated      bool // mid is known
	bounded        bool // so are low and high
	absolute       bool // the baseline is zero, so these are plain differences
}

func (r rule) compare(baseCase, c *Case, base, m *Metric) *Comparison {
	v := &Comparison{Name: baseCase.Name, Verdict: Unclear}
	if len(base.Samples) > 0 && len(m.Samples) > 0 && (base.Unit != m.Unit || base.Better != m.Better) {
		v.Settle = fmt.Sprintf("one measures %s in %s and the other %s in %s, so neither is faster; compare cases that measure the same",
			base.Metric, base.Unit, m.Metric, m.Unit)
		return v
	}
	defer v.heedDoubts(baseCase, c, r.paired)
	ch := r.estimate(base, m)
	if ch.estimated && !ch.absolute {
		v.Percent = new(100 * ch.mid)
	}
	if !ch.bounded {
		v.Settle = "an interval needs at least two rounds in which both cases were measured"
		return v
	}
	if !ch.absolute {
		v.Low, v.High = new(100*ch.low), new(100*ch.high)
	}
	margin := r.margin
	if ch.absolute {
		margin = 0
	}
	switch {
	case ch.low >= -margin && ch.high <= margin:
		v.Verdict = Same
	case ch.low <= 0 && ch.high >= 0:
		if v.Settle = settle(ch, margin); v.TooWide() {
			v.Settle = "the interval is " + TooWideToTell + "; measure more rounds"
		}
	case (ch.mid > 0) == (m.Better != results.Lower):
		v.Verdict = Faster
	default:
		v.Verdict = Slower
	}
	if results.Limited(m.Unit) {
		heedLimits(v, baseCase.Limit, c.Limit)
	}
	return v
}

// Heed withdraws a verdict between two cases that shared no rounds, where their
// limits or their doubts call for that.
func (v *Comparison) Heed(base, c *Case) {
	if results.Limited(c.Unit) {
		heedLimits(v, base.Limit, c.Limit)
	}
	v.heedDoubts(base, c, false)
}

// heedDoubts withdraws a verdict on numbers that are about the wrong packets, or
// that other work lowered on one side alone.
func (v *Comparison) heedDoubts(base, c *Case, paired bool) {
	withdraw := func(c *Case, why string, d results.Doubt) {
		v.Verdict, v.Bound = Unclear, ""
		v.Settle = fmt.Sprintf("in %q %s (%s); %s", c.Name, why, d.Code, d.Remedy)
	}
	// More rounds would not settle that, but a limit comes first.
	alike := v.Verdict == Same || v.Verdict == Unclear && v.Percent != nil && base.Limit == c.Limit && (c.Limit == results.LimitDUT || c.Limit == results.LimitSharedCore)
	for _, side := range []*Case{base, c} {
		for _, d := range side.Doubts {
			if blurs := d.Code.Traits().Blurs; blurs != "" && alike {
				withdraw(side, blurs, d)
			}
			if d.Code.Traits().Drifts && !paired && side.Swamped() {
				withdraw(side, "too few trials were undisturbed", d)
			}
		}
		if d := side.Doubts.Voiding(); d != nil {
			withdraw(side, d.Code.Traits().Voids, *d)
		}
	}
	if d := Contrast(base, c).Voiding(); d != nil {
		withdraw(c, d.Code.Traits().Voids, *d)
	}
}

func (r rule) estimate(base, m *Metric) change {
	before, after := base.Samples, m.Samples
	if r.paired {
		before, after = pairs(base, m)
	} else if !base.Swamped() && !m.Swamped() {
		before, after = base.calm(), m.calm()
	}
	if len(before) == 0 || len(after) == 0 {
		return change{}
	}
	ch := change{estimated: true, rounds: min(len(before), len(after))}
	level := math.Abs(stats.Mean(before))
	if level == 0 {
		ch.absolute, level = true, 1
	}
	before, after, logs := scale(before, after)
	toChange := func(x float64) float64 { return x / level }
	if logs {
		toChange = func(x float64) float64 { return math.Expm1(min(x, 200)) } // JSON has no infinity
	}
	var interval stats.Interval
	if r.paired {
		interval, ch.bounded = stats.PilotInterval(differences(before, after), cmp.Or(r.pilot, len(before)), r.alpha())
	} else {
		interval, ch.bounded = stats.Welch(before, after, r.alpha())
	}
	interval.Mid = stats.Mean(after) - stats.Mean(before)
	ch.mid, ch.low, ch.high = toChange(interval.Mid), toChange(interval.Low()), toChange(interval.High())
	return ch
}

// scale takes logarithms, on which a ratio is a difference and both sides'
// errors count alike. A zero rules them out, and the values stay as they are.
func scale(before, after []float64) (_, _ []float64, logs bool) {
	both := slices.Concat(before, after)
	if len(both) == 0 || slices.Min(both) <= 0 {
		return before, after, false
	}
	for i, x := range both {
		both[i] = math.Log(x)
	}
	return both[:len(before)], both[len(before):], true
}

func differences(before, after []float64) []float64 {
	steps := make([]float64, len(before))
	for i := range before {
		steps[i] = after[i] - before[i]
	}
	return steps
}

// pairs returns the samples of the rounds that both metrics had in one sitting.
func pairs(base, m *Metric) (before, after []float64) {
	at := make(map[[2]int]float64, len(base.Samples))
	for i, x := range base.Samples {
		at[[2]int{base.Rounds[i], base.sittings[i]}] = x
	}
	for i, x := range m.Samples {
		if b, ok := at[[2]int{m.Rounds[i], m.sittings[i]}]; ok {
			before, after = append(before, b), append(after, x)
		}
	}
	return before, after
}

// settle says how many rounds would give a verdict, if the estimate held.
func settle(ch change, margin float64) string {
	// The interval must shrink until it leaves zero, or fits inside the margin.
	room := max(math.Abs(ch.mid), margin-math.Abs(ch.mid))
	factor := math.Pow((ch.high-ch.low)/2/room, 2)
	if needed := 1.2 * factor * float64(ch.rounds); needed < 500 {
		return fmt.Sprintf("the interval includes zero; about %.0f rounds of each should settle it", math.Ceil(needed))
	}
	return "the noise is far above the difference; use longer trials, a quieter machine or a wider measure.margin"
}

// heedLimits withdraws a verdict on rates that are not the device's own.
func heedLimits(v *Comparison, base, limit results.Limit) {
	exact := func(l results.Limit) bool { return l == results.LimitDUT || l == "" }
	// Under a known limit the device carried that rate, doing the same work on the same core.
	bounds := func(l results.Limit) bool { return l != results.LimitUnknown }
	switch {
	case exact(base) && exact(limit), base == results.LimitSharedCore && limit == base:
	case base == results.LimitSharedCore || limit == results.LimitSharedCore:
		v.Verdict, v.Settle = Unclear, unbound[results.LimitSharedCore]
	case exact(base) && bounds(limit) && v.Verdict == Faster, exact(limit) && bounds(base) && v.Verdict == Slower:
		v.Bound = "at least"
	default:
		held := limit
		if exact(held) {
			held = base
		}
		v.Verdict, v.Settle = Unclear, unbound[held]
		if v.Settle == "" {
			v.Settle = "nothing shows that the device held the rate down, so it may be able to do more; measure with its counters or the tester's"
		}
	}
}

var unbound = map[results.Limit]string{
	results.LimitGenerator:  "the generator held the rate down, not the device; give it more CPUs, or the device more work",
	results.LimitSink:       "the sink held the rate down, not the device; give it more CPUs, or let it count with BPF",
	results.LimitLink:       "the link was full, so the device may be able to do more; use smaller frames or a faster link",
	results.LimitPeer:       "another host on the path held the rate down, not the device; use a faster peer",
	results.LimitRate:       `the device carried all that was asked for; raise traffic.rate, or set it to "max"`,
	results.LimitLab:        "the search was stopped short; the doubt stopped-short says what would let it go on",
	results.LimitSharedCore: "a rate on a shared core can't be compared with one under another limit; run as root on two cores, and leave GRO on",
}

// RoundsFor returns the rounds that bring every comparison's half-width, or
// without comparisons every mean's, within precision. s holds the pilot rounds.
func (s *Summary) RoundsFor(precision float64) int {
	var r rule
	for _, c := range s.Cases {
		if c.Versus != nil {
			r.comparisons++
		}
	}
	rounds := results.PilotRounds
	for _, c := range s.Cases {
		if c.Mean == nil || c.Versus == nil && r.comparisons > 0 {
			continue
		}
		values, half := c.Samples, precision*math.Abs(*c.Mean)
		if c.Versus != nil {
			before, after, logs := scale(pairs(&s.Case(c.Versus.Name).Metric, &c.Metric))
			if values = differences(before, after); logs {
				half = math.Log1p(precision)
			}
		}
		rounds = max(rounds, stats.Needed(values[:min(len(values), results.PilotRounds)], half, r.alpha()))
	}
	return rounds
}

// Gate applies --fail-if-slower, and passes the allowed doubts. Its error blames
// fault.Gate where the gate trips, and is a plain one for an incomplete run.
func (s *Summary) Gate(percent float64, allowed ...results.Code) (warnings []string, err error) {
	if !s.Complete {
		return nil, errors.New("the run is incomplete, so the gate can't pass it; finish it with 'twice run --resume'")
	}
	var tripped []string
	compared := false
	for _, c := range s.Cases {
		for _, code := range c.Doubts.Tripping() {
			if !slices.Contains(allowed, code) {
				tripped = append(tripped, fmt.Sprintf("%q %s (%s)", c.Name, code.Traits().Trips, code))
			}
		}
		m := c.Deciding()
		v := m.Versus
		compared = compared || v != nil
		switch {
		case v == nil:
		case v.Verdict == Unclear:
			warnings = append(warnings, fmt.Sprintf("%q against %q is unclear: %s", c.Name, v.Name, v.Settle))
		case v.Verdict == Slower && (v.Percent == nil || math.Abs(*v.Percent) > percent):
			tripped = append(tripped, fmt.Sprintf("%q is %s", c.Name, m.Outcome(fmt.Sprintf(" than %q", v.Name))))
		}
	}
	if !compared {
		warnings = append(warnings, "no case has a baseline, so the gate compared nothing")
	}
	if len(tripped) > 0 {
		return warnings, fault.As(fault.Gate, fmt.Errorf("--fail-if-slower %g%%: %s", percent, strings.Join(tripped, "; ")))
	}
	return warnings, nil
}
