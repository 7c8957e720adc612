package trend

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/stats"
	"twice/internal/base/wording"
	"twice/internal/results"
	"twice/internal/summary"
)

const (
	// newest is the number of revisions at which the gate looks for a step.
	// After that it is the new level, so that an accepted loss doesn't fail for ever.
	newest = 3
	// remembered is the number of revisions from which the gate takes the level and the noise.
	remembered = 200
)

// Gate applies --fail-if-slower to an analyzed report, and passes the allowed doubts. Its
// error blames fault.Gate where the gate trips, and is a plain one for an incomplete run.
func (r *Report) Gate(percent float64, allowed ...results.Code) (warnings []string, err error) {
	if len(r.incomplete) > 0 {
		return nil, fmt.Errorf("%s: incomplete, so the gate can't pass the series; finish it with 'twice run --resume', or leave it out",
			wording.Some(r.incomplete, 3))
	}
	var tripped []string
	for _, s := range r.Series {
		if s.ended {
			warnings = append(warnings, fmt.Sprintf("%q is not in the newest folder, so the gate did not judge it", s.Name))
			continue
		}
		for _, code := range s.tripping() {
			if !slices.Contains(allowed, code) {
				tripped = append(tripped, fmt.Sprintf("%q %s at %s (%s)", s.Name, code.Traits().Trips, s.last().Revision, code))
			}
		}
		finding, trips := s.judge(percent, r.margin)
		if trips {
			tripped = append(tripped, finding)
		} else if finding != "" {
			warnings = append(warnings, finding)
		}
	}
	if len(tripped) > 0 {
		return warnings, fault.As(fault.Gate, fmt.Errorf("--fail-if-slower %g%%: %s", percent, strings.Join(tripped, "; ")))
	}
	return warnings, nil
}

func (s *Series) last() Point { return s.Points[len(s.Points)-1] }

// tripping returns the newest revision's doubts that trip the gate, also those against the revision before it.
func (s *Series) tripping() []results.Code {
	now := s.last()
	if now.measured == nil || s.Baseline != "" { // the case's own series has them
		return nil
	}
	doubts := results.Doubts(slices.Clone(now.Doubts))
	if n := len(s.Points); n > 1 && s.Points[n-2].measured != nil {
		doubts.Merge(summary.Contrast(s.Points[n-2].measured, now.measured)...)
	}
	return doubts.Tripping()
}

// judge words what the newest revisions have lost, and reports whether that trips the gate.
func (s *Series) judge(percent, margin float64) (finding string, trips bool) {
	if len(s.Points) == 1 {
		return fmt.Sprintf("%q has one revision, so the gate compared nothing", s.Name), false
	}
	l := s.newestLoss(percent, margin)
	if l == nil {
		return "", false
	}
	finding = fmt.Sprintf("%q is slower since %s", s.Name, l.After)
	if l.Percent != nil {
		finding = fmt.Sprintf("%q is %.1f%% slower since %s", s.Name, math.Abs(*l.Percent), l.After)
	}
	switch {
	case s.drifts && l.strength <= 1:
		return "", false
	case s.drifts:
		return finding + ", but the machine may have changed, so the gate judges only changes against a baseline", false
	case l.Settle != "":
		return finding + ", but that is unclear: " + l.Settle, false
	case l.strength <= 1:
		return finding + ", but noise could explain that; measure more revisions or more rounds", false
	}
	return finding, true
}

// loss is a step for the worse that lasts until the newest revision.
type loss struct {
	Change
	strength float64 // its t statistic, as a multiple of what noise can give
}

// newestLoss returns the best founded loss of more than percent, or nil. It asks
// about few places, so it finds smaller steps there than Analyze does.
func (s *Series) newestLoss(percent, margin float64) (best *loss) {
	points := s.Points[max(0, len(s.Points)-remembered):]
	for at := max(1, len(points)-newest); at < len(points); at++ {
		l := s.lossAt(points, at, percent, margin)
		if l != nil && (best == nil || l.strength > best.strength) {
			best = l
		}
	}
	return best
}

// lossAt sets the points from at onwards against the level before them.
func (s *Series) lossAt(points []Point, at int, percent, margin float64) *loss {
	f := newFit(points, margin)
	f.cuts = []int{0, at, len(points)}
	if at >= fewest {
		history := newFit(points[:at], margin)
		history.segment()
		f.cuts = append(history.cuts, len(points))
	}
	levels := f.levels()
	cut := len(levels) - 1
	worse := func(from, to float64) bool {
		lost := from - to
		if s.Better == results.Lower {
			lost = -lost
		}
		return lost > percent/100*math.Abs(from)
	}
	from, to := levels[cut-1], levels[cut]
	switch {
	case !worse(from.Value, to.Value):
		return nil
	case !worse(from.Value, s.last().Median): // a dip that has ended
		return nil
	case cut > 1 && from.First == from.Last && !worse(levels[cut-2].Value, to.Value): // a spike that has
		return nil
	}
	difference, variance := f.step(cut)
	factor, df := f.residual()
	chance := stats.T(1-stats.Alpha/2/newest, df) * math.Sqrt(factor*variance)
	return &loss{s.border(f, cut, points[at-1], points[at]), math.Abs(difference) / chance}
}
