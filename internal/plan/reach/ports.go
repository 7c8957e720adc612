package reach

import (
	"fmt"
	"slices"

	"twice/internal/base/bdd"
	"twice/internal/base/fault"
	"twice/internal/packet/probe"
	"twice/internal/plan/device"
	"twice/internal/plan/listing"
	"twice/internal/plan/rulefile"
)

// maxPorts is what a probe's fields have room for.
const maxPorts = 256

// Ports returns one for each name, pattern and group that the rules know, and at
// the end two of which they say nothing.
func Ports(named []rulefile.Interface, listings ...*listing.Ruleset) (ports []probe.Port, err error) {
	var groups []uint32
	for _, l := range listings {
		for _, r := range l.Forwarding(4, 6) {
			conditions := slices.Clone(r.Conditions)
			for _, b := range r.Branches {
				conditions = append(conditions, b.When)
			}
			for _, c := range conditions {
				for t := range tests(c) {
					switch t.Key {
					case listing.In, listing.Out:
						named = append(slices.Clip(named), rulefile.Interface{Name: t.Name, Wildcard: t.Wildcard})
					case listing.InGroup, listing.OutGroup:
						if t.Low != bdd.N(0) {
							groups = append(groups, uint32(t.Low.Small()))
						}
					}
				}
			}
		}
	}
	add := func(p probe.Port) {
		taken := slices.ContainsFunc(ports, func(other probe.Port) bool { return other.Name == p.Name })
		if !taken && p.Name != "lo" && device.CheckPort(p.Name) == nil {
			ports = append(ports, p)
		}
	}
	inFull := func(name string) bool {
		return slices.ContainsFunc(named, func(i rulefile.Interface) bool { return !i.Wildcard && i.Name == name })
	}
	for _, i := range named {
		name := i.Name
		// A pattern gets a port that no rule names in full.
		for n := 0; i.Wildcard && (n == 0 || inFull(name)); n++ {
			name = fmt.Sprint(i.Name, n)
		}
		if i.Name != "" {
			add(probe.Port{Name: name})
		}
	}
	for _, group := range groups {
		add(probe.Port{Name: fmt.Sprint("group", group), Group: group})
	}
	for _, names := range [][]string{{"in0", "near0", "x0"}, {"out0", "far0", "y0"}} {
		free := slices.IndexFunc(names, func(name string) bool {
			return !slices.ContainsFunc(named, func(i rulefile.Interface) bool { return i.Name != "" && i.Matches(name) })
		})
		add(probe.Port{Name: names[max(0, free)], Unnamed: true})
	}
	if len(ports) > maxPorts {
		return nil, fault.Inputf("the rules name %d ports, and Twice can probe between %d; try a copy with fewer", len(ports)-2, maxPorts-2)
	}
	return ports, nil
}
