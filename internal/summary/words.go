package summary

import (
	"fmt"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/results"
)

// TooWideToTell stands for an interval that has no change inside it, and whose ends are fourfold apart.
const TooWideToTell = "too wide to tell"

// TooWide reports whether the interval is one.
func (v *Comparison) TooWide() bool {
	return v.Low != nil && *v.Low <= 0 && *v.High >= 0 && 100+*v.High >= 4*(100+*v.Low)
}

// Interval words it, or returns "" where there is none.
func (v *Comparison) Interval() string {
	switch {
	case v.Low == nil || v.High == nil:
		return ""
	case v.TooWide():
		return TooWideToTell
	}
	return wording.Changes(*v.Low, *v.High)
}

// Size words the change with its interval, as in "-5.1% (-6.0% to -4.2%)", or
// returns "" where there is none.
func (v *Comparison) Size() string {
	if v.Percent == nil || v.Low == nil {
		return ""
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s (%s)", v.Bound, wording.Change(*v.Percent), v.Interval()))
}

// Deciding returns the metric whose verdict is the case's, in every report and for the gate.
// Where it and its baseline carried the same rate in full, that is their use of the processor.
func (c *Case) Deciding() *Metric {
	if cpu := c.CPU(); cpu != nil && cpu.Versus != nil {
		return cpu
	}
	return &c.Metric
}

// Outcome completes "the case is ..." for a verdict of faster or slower, which than follows.
func (m *Metric) Outcome(than string) string {
	v := m.Versus
	verdict := string(v.Verdict) + than
	if v.Percent == nil {
		return verdict
	}
	size := strings.TrimSpace(wording.Printable(v.Bound) + " " + wording.Size(*v.Percent))
	switch {
	case isCPU(m):
		return fmt.Sprintf("%s (at the same rate, its use of the processor is %s %s)", verdict, size, wording.Way(*v.Percent))
	case m.Better == results.Lower: // a time that falls by half is not "50% faster"
		return fmt.Sprintf("%s (%s is %s %s)", verdict, wording.Printable(m.Metric), size, wording.Way(*v.Percent))
	}
	return size + " " + verdict
}
