package summary

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"twice/internal/packet/frame"
	"twice/internal/results"
)

// Contrast returns the doubts that a case's delivery raises beside its baseline's.
func Contrast(base, c *Case) (doubts results.Doubts) {
	if base.Delivery == nil || c.Delivery == nil {
		return nil
	}
	// Twice's own settings move the addresses that a translation gives.
	samePath := base.Facts[results.FactPath] == c.Facts[results.FactPath]
	for _, now := range c.Delivery.Streams {
		was := base.Delivery.Stream(now.Name)
		if was == nil {
			continue
		}
		var found results.Doubts
		refusal := fmt.Sprintf("refuses %s of the stream %q even at a low rate, and its baseline %s", share(now.Survey.Share()), now.Name, share(was.Survey.Share()))
		if refusesMore(now.Survey, was.Survey) {
			found.Raise(results.OverBlocking, "the device %s", refusal)
		} else if refusesMore(was.Survey, now.Survey) {
			found.Raise(results.DifferentDelivery, "the device %s", refusal)
		}
		for _, a := range aspects {
			if value, ok := a.differs(was, &now); ok && (samePath || !a.address) {
				found.Raise(results.DifferentDelivery, "%s of the frames of the stream %q arrive %s, and %s of the baseline's",
					share(a.share(&now, value)), now.Name, a.words(value), share(a.share(was, value)))
			}
		}
		doubts.Merge(found...)
	}
	return doubts
}

func share(x float64) string {
	switch {
	case x == 0:
		return "none"
	case x == 1:
		return "all"
	}
	return fmt.Sprintf("%.1f%%", 100*x)
}

// refusesMore lets a stray flow go, such as one whose port a rule happens to name.
func refusesMore(a, b results.Survey) bool {
	const least = 0.002
	gap := a.Share() - b.Share()
	if b.Refused == 0 {
		return gap > least
	}
	return gap > least && a.Share() > 1.25*b.Share() && gap > 3*chance(a.Refused, a.Offered, b.Refused, b.Offered)
}

// chance returns the standard error of the difference of two shares that are truly one.
func chance(some, of, others, ofOthers int64) float64 {
	p := float64(some+others) / float64(of+ofOthers)
	return math.Sqrt(p * (1 - p) * (1/float64(of) + 1/float64(ofOthers)))
}

// aspect is a frame.Aspect as it is compared and worded.
type aspect struct {
	name frame.Aspect
	with string // completes "frames arrive", with a place for the value
	// An address is compared only among the frames that were given one.
	address bool
}

var aspects = []aspect{
	{name: frame.Source, with: "with their source %s"},
	{name: frame.Destination, with: "with their destination %s"},
	{name: frame.From, with: "from %s", address: true},
	{name: frame.To, with: "addressed to %s", address: true},
	{name: frame.Hops, with: "with a TTL that fell by %s"},
	{name: frame.Protocol, with: "as %s"},
	{name: frame.VLAN, with: "in VLAN %s"},
	{name: frame.DSCP, with: "with DSCP %s"},
	{name: frame.TCPFlags, with: "with the TCP flags %s"},
	{name: frame.Fragmented, with: "in fragments%.0s"},
}

func (a aspect) words(value string) string {
	if value == frame.Several && a.address {
		value += " addresses"
	}
	return fmt.Sprintf(a.with, value)
}

// count returns the frames with a value, and all that it is compared among.
func (a aspect) count(s *results.StreamDelivery, value string) (some, of int64) {
	values := s.Values(a.name)
	if a.address {
		return values[value], s.Sound() - values[""]
	}
	return values[value], s.Sound()
}

func (a aspect) share(s *results.StreamDelivery, value string) float64 {
	some, of := a.count(s, value)
	return float64(some) / float64(of)
}

// differs returns a value that one side has clearly more often, unless their plans explain that.
func (a aspect) differs(was, now *results.StreamDelivery) (value string, ok bool) {
	before, after := was.Planned[a.name], now.Planned[a.name]
	if before != after && (before == frame.Any || after == frame.Any || !a.apart(was, before, now, after)) {
		return "", false
	}
	// A value that is new in the case says most.
	values := slices.Concat(slices.Sorted(maps.Keys(now.Aspects[a.name])), slices.Sorted(maps.Keys(was.Aspects[a.name])))
	values = slices.DeleteFunc(values, func(v string) bool { return !a.apart(was, v, now, v) })
	if len(values) == 0 {
		return "", false
	}
	return values[max(0, slices.IndexFunc(values, func(v string) bool { return was.Aspects[a.name][v] == 0 }))], true
}

// apart reports whether two values' shares differ by more than sampling and
// overload, which favours some flows, can make them.
func (a aspect) apart(s *results.StreamDelivery, value string, other *results.StreamDelivery, otherValue string) bool {
	some, of := a.count(s, value)
	others, ofOthers := a.count(other, otherValue)
	if of == 0 || ofOthers == 0 {
		return false
	}
	p, q := a.share(s, value), a.share(other, otherValue)
	gap, rarer := math.Abs(p-q), min(p, q, 1-p, 1-q)
	return gap > 4*chance(some, of, others, ofOthers) && gap > min(rarer, 0.04)
}
