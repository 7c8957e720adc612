// Package fate reads what hosts saw of a traced probe: how it was delivered,
// which of the user's rules decided on it, or what became of it. It takes values
// and returns values.
package fate

import (
	"slices"

	"twice/internal/base/lists"
	"twice/internal/experiment"
	"twice/internal/lab/trace"
	"twice/internal/packet/frame"
	"twice/internal/plan/path"
	"twice/internal/plan/rulefile"
	"twice/internal/results"
)

// Probe is one frame of a stream, and all that was seen of it.
type Probe struct {
	Path   *path.Path
	Stream path.Stream
	Sent   frame.Header
	Seen   map[string]trace.Seen // by host, for those that could watch
	// File is the user's rules, or nil, and Chains are the device's as it holds them.
	File   *rulefile.File
	Chains []trace.Chain
	// For pf and ipfw, Tallies has how far the probe moved each rule's counters.
	// Expanded is what pfctl printed of the File when Marked.
	Tallies  []trace.Tally
	Expanded string
}

// sighting returns the last one on a host, coming or going.
func (p *Probe) sighting(host string, out bool) (last trace.Sighting, seen bool) {
	for _, s := range p.Seen[host].Sightings {
		if s.Out == out {
			last, seen = s, true
		}
	}
	return last, seen
}

// Ended reports whether there is no more to wait for.
func (p *Probe) Ended() bool {
	return p.Delivery() != nil || p.walk().stopped != nil || p.tallied().dropped
}

// Delivery returns the shape in which the probe arrived, or nil if it has not.
func (p *Probe) Delivery() *results.Delivery {
	// A sink counts at its port, and not in a tunnel that ends on its host.
	sightings, port := p.Seen[p.Stream.Receiver.Name].Sightings, p.Stream.Receiver.Ports()[0]
	i := slices.IndexFunc(sightings, func(s trace.Sighting) bool { return s.Link == port && !s.Out })
	if i < 0 {
		return nil
	}
	got := sightings[i]
	return &results.Delivery{Translation: results.TranslationOf(got.Src != p.Sent.Src, got.Dst != p.Sent.Dst), Hops: p.Sent.TTL - got.TTL}
}

// Links returns those of the device's that the probe crossed.
func (p *Probe) Links() (links []string) {
	for _, s := range p.Seen[experiment.DUT].Sightings {
		links = lists.AppendNew(links, s.Link)
	}
	return links
}
