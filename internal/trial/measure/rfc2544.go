package measure

import (
	"fmt"
	"strings"
	"time"

	"twice/internal/base/lists"
	"twice/internal/experiment"
	"twice/internal/results"
)

// What RFC 2544 asks for, in its sections 23, 24 and 26.
const (
	rfcLoad        = 60 * time.Second
	rfcBurstLoad   = 2 * time.Second
	rfcDrain       = 2 * time.Second
	rfcRest        = 5 * time.Second
	rfcLatencyRuns = 20
	rfcBurstRuns   = 50
)

// loadLength is measure.duration, or the RFC's least where that is asked for and longer.
func loadLength(m experiment.Measure, rfc time.Duration) time.Duration {
	if m.RFC2544 {
		return max(m.Duration, rfc)
	}
	return m.Duration
}

// repeats is one trial's share of the repeats that the RFC asks for. The rounds
// share them, as repeats on a restarted device say more.
func repeats(m experiment.Measure, usual, rfc int) int {
	if !m.RFC2544 {
		return usual
	}
	rounds := m.Rounds
	if m.Precision > 0 {
		rounds = results.PilotRounds
	}
	return (rfc + rounds - 1) / rounds
}

// gaps lists the ways in which a trial departs from RFC 2544.
type gaps []string

func (g *gaps) add(found bool, what string) {
	if found {
		*g = append(*g, what)
	}
}

// conform states whether the trial conforms. planned are the kind's gaps that
// follow from the files, and met those that showed while it ran.
func (s *series) conform(planned, met gaps, how string) {
	var all gaps
	all.add(!s.Measure.RFC2544, "its loads and waits are not the RFC's (set measure.rfc2544 = true)")
	all.add(s.Speed == 0, "the link's speed is unknown (give it in the lab file)")
	all = append(all, planned...)
	if len(all) == 0 { // else the reasons would differ from trial to trial, and add nothing
		met.add(s.Doubts.Has(results.PauseFrames), "pause frames slowed the load")
		all = met
		if len(met) > 0 {
			// A report shows the facts of only one trial, and the doubts of all.
			s.Doubts.Raise(results.NotRFC2544, "%s", strings.Join(met, "; "))
		}
	}
	s.Facts["rfc2544"] = "conforms: " + how
	if len(all) > 0 {
		s.Facts["rfc2544"] = "does not conform: " + strings.Join(all, "; ")
	}
}

// protocols names the traffic, which the RFC wants stated with a figure.
func (s *series) protocols() string {
	var names []string
	for _, stream := range s.Streams {
		protocol := "UDP"
		switch {
		case stream.TCP && stream.State == experiment.Established:
			protocol = "established TCP"
		case stream.TCP:
			protocol = "TCP SYN"
		}
		names = lists.AppendNew(names, fmt.Sprintf("%s over IPv%d", protocol, stream.IP))
	}
	return strings.Join(names, " and ")
}

const belowLineRate = "traffic.rate keeps the load under the line rate"
