// Package profile holds call stacks with weights, reads them from the output of
// other profilers, and says what they mean for a packet. It touches no host.
package profile

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// Stacks maps a call stack to its weight: samples, or nanoseconds a packet.
// A key is the frames, outermost first, joined by semicolons.
type Stacks map[string]float64

// Function is the weight of the stacks that end in one function.
type Function struct {
	Name   string
	Weight float64
}

// Add adds weight to a stack, given outermost frame first.
func (s Stacks) Add(frames []string, weight float64) {
	if len(frames) == 0 || weight == 0 {
		return
	}
	names := make([]string, len(frames))
	for i, name := range frames {
		names[i] = cleanName(name)
	}
	s[strings.Join(names, ";")] += weight
}

// cleanName keeps a name from breaking a key, a line, a terminal or XML.
func cleanName(name string) string {
	name = strings.TrimSpace(strings.Map(func(r rune) rune {
		switch {
		case r == ';':
			return ':'
		case unicode.IsControl(r), r == 0xfffe, r == 0xffff, r == 0xfeff:
			return ' '
		}
		return r
	}, name))
	return cmp.Or(name, Unknown)
}

// Frames splits a key of Stacks.
func Frames(key string) []string { return strings.Split(key, ";") }

// Keys returns the stacks in order. Sums taken in that order are repeatable.
func (s Stacks) Keys() []string { return slices.Sorted(maps.Keys(s)) }

// Merge adds other, multiplied by scale.
func (s Stacks) Merge(other Stacks, scale float64) {
	for key, weight := range other {
		s[key] += weight * scale
	}
}

// Scaled returns a copy with every weight multiplied by scale.
func (s Stacks) Scaled(scale float64) Stacks {
	scaled := make(Stacks, len(s))
	scaled.Merge(s, scale)
	return scaled
}

// Total is the sum of all weights.
func (s Stacks) Total() (total float64) {
	for _, key := range s.Keys() {
		total += s[key]
	}
	return total
}

// Functions lists each function's own weight, largest first. What a function
// does for the lab is listed apart, with LabSuffix.
func (s Stacks) Functions() []Function {
	return ranked(s.Own())
}

// Own is Functions by name.
func (s Stacks) Own() map[string]float64 {
	own := map[string]float64{}
	for _, key := range s.Keys() {
		name := key[strings.LastIndexByte(key, ';')+1:]
		if strings.HasPrefix(key, Lab+";") {
			name += LabSuffix
		}
		own[name] += s[key]
	}
	return own
}

// Change lists how each function's own weight changed, from the largest rise to
// the largest fall.
func Change(before, after Stacks) []Function {
	own := after.Own()
	for name, weight := range before.Own() {
		own[name] -= weight
	}
	return ranked(own)
}

func ranked(weights map[string]float64) []Function {
	list := make([]Function, 0, len(weights))
	for name, weight := range weights {
		if weight != 0 {
			list = append(list, Function{name, weight})
		}
	}
	slices.SortFunc(list, func(a, b Function) int {
		return cmp.Or(cmp.Compare(b.Weight, a.Weight), cmp.Compare(a.Name, b.Name))
	})
	return list
}
