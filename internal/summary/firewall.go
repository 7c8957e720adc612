package summary

import (
	"slices"

	"twice/internal/results"
)

// Firewall is the findings of 'twice firewall', beside what its trials add to them.
type Firewall struct {
	results.Firewall
	Costs []Cost `json:"costs"`
	// Rewrite compares the second file with the first.
	Rewrite []Speed `json:"second_against_first"`
}

// Cost is the time that a file adds to each packet in a state.
type Cost struct {
	Of    string `json:"of"`
	State string `json:"state"`
	// Measured comes from the rates with and without the file, and InRules is the rules' share of it.
	// The rest is the tracker's, NAT's and the hooks' own work.
	Measured float64 `json:"measured_ns"`
	InRules  float64 `json:"in_rules_ns"`
	Rest     float64 `json:"rest_ns"`
}

// Speed is a comparison in a state.
type Speed struct {
	State string `json:"state"`
	*Comparison
}

// States are those in which a firewall is measured.
var States = []string{"established", "new"}

// NoFirewall starts the names of the baselines.
const NoFirewall = "no firewall"

// InState returns the case of a [[case]] table in a state, or nil.
func (s *Summary) InState(table, state string) *Case {
	return s.Case(table + " state=" + state)
}

// Added returns the nanoseconds that a file adds to each packet. They are known where the device set both rates.
func (s *Summary) Added(file, state string) (ns float64, known bool) {
	bare, c := s.InState(NoFirewall, state), s.InState(file, state)
	if bare == nil || c == nil || bare.NsPerPacket == nil || c.NsPerPacket == nil {
		return 0, false
	}
	if bare.Limit != c.Limit || c.Limit != results.LimitDUT && c.Limit != results.LimitSharedCore {
		return 0, false
	}
	return *c.NsPerPacket - *bare.NsPerPacket, true
}

func (s *Summary) adopt(found *results.Firewall) {
	if found == nil {
		return
	}
	s.Firewall = &Firewall{Firewall: *found, Costs: []Cost{}, Rewrite: []Speed{}}
	for _, c := range s.Cases { // translating is what the file is for
		c.Doubts = slices.DeleteFunc(c.Doubts, func(d results.Doubt) bool { return d.Code == results.DifferentDelivery })
	}
	for _, state := range States {
		var measured []*Case
		for _, file := range found.Files {
			if c := s.InState(file.Name, state); c != nil && c.Median != nil {
				measured = append(measured, c)
			}
			if ns, known := s.Added(file.Name, state); known {
				rules := inRules(found, file.Name, state)
				s.Costs = append(s.Costs, Cost{file.Name, state, ns, rules, ns - rules})
			}
		}
		if len(measured) == 2 {
			s.Rewrite = append(s.Rewrite, Speed{state, Paired(measured[0], measured[1], s.Margin/100, len(States))})
		}
	}
}

func inRules(f *results.Firewall, name, state string) (ns float64) {
	for _, c := range f.Chains {
		if c.Of == name {
			ns += map[string]results.Use{"new": c.Use, "established": c.Established}[state].Ns()
		}
	}
	return ns
}
