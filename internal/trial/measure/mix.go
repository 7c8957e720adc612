package measure

import (
	"math"
	"slices"

	"twice/internal/experiment"
	"twice/internal/packet/ether"
	"twice/internal/plan/path"
	"twice/internal/results"
)

// noCeiling stands for a stream's top rate where only the generator sets one.
const noCeiling = 1e9

// mix shares a rate out among a trial's streams. The passing streams whose rate
// is "max" vary, and the others keep their own. Where none is "max", all
// passing streams vary, up to their own rates.
type mix struct {
	tops   []float64 // by stream: its rate, or its highest if it varies
	varies []bool
	// floor is the sum of the passing streams that don't vary, and top that of all.
	floor, top float64
	// ceiling is what sets top: the link, the streams' rates or the generator.
	ceiling results.Limit
}

func unpaced(s experiment.Stream) bool { return !s.Drop && s.Rate.Unit == ether.Max }

func newMix(streams []path.Stream, rates []float64, speed float64) mix {
	m := mix{ceiling: results.LimitRate}
	// By direction: the share of the link that streams with a rate take, and those that share the rest.
	taken, sharing := map[bool]float64{}, map[bool][]path.Stream{}
	var heaviest float64
	for i, s := range streams {
		if unpaced(s.Stream) {
			sharing[s.Back] = append(sharing[s.Back], s)
			heaviest = max(heaviest, s.Weight)
		} else if s.Rate.Unit != ether.Max && speed > 0 {
			taken[s.Back] += rates[i] / ether.LineRate(speed, s.Sizes.Mean())
		}
	}
	for i, s := range streams {
		top, varies := rates[i], !s.Drop && len(sharing) == 0
		switch {
		case unpaced(s.Stream) && speed > 0:
			share, _ := s.LinkShare(sharing[s.Back])
			top = math.Max(1, ether.LineRate(speed, s.Sizes.Mean())*(1-taken[s.Back])*share)
			varies, m.ceiling = true, results.LimitLink
		case unpaced(s.Stream):
			top, varies, m.ceiling = noCeiling*s.Weight/heaviest, true, results.LimitGenerator
		}
		m.tops = append(m.tops, top)
		m.varies = append(m.varies, varies)
		if !s.Drop {
			m.top += top
			if !varies {
				m.floor += top
			}
		}
	}
	if speed > 0 && m.ceiling == results.LimitRate && taken[false] > 1-1e-9 {
		m.ceiling = results.LimitLink
	}
	return m
}

// rates returns each stream's rate, where the passing ones add up to total.
func (m mix) rates(total float64) []float64 {
	rates := slices.Clone(m.tops)
	for i := range rates {
		if m.varies[i] {
			rates[i] *= (total - m.floor) / (m.top - m.floor)
		}
	}
	return rates
}
