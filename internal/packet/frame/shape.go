package frame

import (
	"maps"
	"slices"
)

// Aspect is something that a device may change in a frame without harming it.
type Aspect string

// The aspects. A frame that arrives as it was sent has a value only for Hops.
const (
	Hops        Aspect = "hops"        // the fall in TTL
	Source      Aspect = "source"      // Translated, in address or port
	Destination Aspect = "destination" // likewise
	From        Aspect = "from"        // the new source address
	To          Aspect = "to"          // the new destination address, with its port if that is new
	DSCP        Aspect = "dscp"
	VLAN        Aspect = "vlan"     // an id, or 0 for no tag, that is not the expected one
	Protocol    Aspect = "protocol" // a new family or transport
	TCPFlags    Aspect = "tcp-flags"
	Fragmented  Aspect = "fragmented"
)

// Values of aspects.
const (
	Translated = "translated"
	// Several stands for more values than are worth telling apart, as a pool of addresses gives.
	Several = "several"
	// Any is planned where the user's own steps do the forwarding.
	Any = "any"

	mostValues = 16
)

// Shapes tallies the frames of a stream that were inspected.
type Shapes struct {
	Inspected int64 `json:"inspected"`
	// Damage counts by their fault those that a host would discard, and Aspects the others.
	Damage  map[string]int64            `json:"damage,omitempty"`
	Aspects map[Aspect]map[string]int64 `json:"aspects,omitempty"`
}

// Damaged returns how many of the inspected frames were.
func (s Shapes) Damaged() (n int64) {
	for _, frames := range s.Damage {
		n += frames
	}
	return n
}

// Sound returns how many were not.
func (s Shapes) Sound() int64 { return s.Inspected - s.Damaged() }

// Values counts the sound frames by their value of an aspect, with "" for none.
func (s Shapes) Values(a Aspect) map[string]int64 {
	values := map[string]int64{"": s.Sound()}
	for value, n := range s.Aspects[a] {
		values[value] = n
		values[""] -= n
	}
	return values
}

// Commonest returns the key with the highest count, and the first of equals.
func Commonest(counts map[string]int64) (most string) {
	for i, key := range slices.Sorted(maps.Keys(counts)) {
		if i == 0 || counts[key] > counts[most] {
			most = key
		}
	}
	return most
}

// Add adds another tally to s, and shares nothing with it.
func (s *Shapes) Add(other Shapes) {
	s.Inspected += other.Inspected
	for fault, n := range other.Damage {
		s.damage(fault, n)
	}
	for aspect, values := range other.Aspects {
		for value, n := range values {
			s.note(aspect, value, n)
		}
	}
}

func (s *Shapes) damage(fault string, n int64) {
	if s.Damage == nil {
		s.Damage = map[string]int64{}
	}
	s.Damage[fault] += n
}

func (s *Shapes) note(a Aspect, value string, n int64) {
	if s.Aspects == nil {
		s.Aspects = map[Aspect]map[string]int64{}
	}
	if s.Aspects[a] == nil {
		s.Aspects[a] = map[string]int64{}
	}
	values := s.Aspects[a]
	values[value] += n
	if len(values) > mostValues || values[Several] > 0 {
		var all int64
		for _, frames := range values {
			all += frames
		}
		s.Aspects[a] = map[string]int64{Several: all}
	}
}
