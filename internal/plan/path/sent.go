package path

import (
	"fmt"
	"slices"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/experiment"
	"twice/internal/packet/ether"
)

// Sent says in a sentence what a case sends, or returns "" where its kind sends nothing.
func (p *Path) Sent() string {
	var streams []string
	for i, s := range p.Case.Streams {
		words := p.sent(s)
		if words != "" && i > 0 {
			words = s.Name + ": " + words
		}
		streams = append(streams, words)
	}
	return strings.Trim(strings.Join(streams, "; "), "; ")
}

func (p *Path) sent(s experiment.Stream) string {
	protocol, way := "UDP", "one way"
	if s.TCP {
		protocol = "TCP"
	}
	if s.Both {
		way = "both ways"
	}
	what := fmt.Sprintf("%s over IPv%d", protocol, s.IP)
	var parts []string
	switch {
	case p.Kind.Frames:
		parts = append([]string{sizes(s) + " " + what, way, flows(s), string(s.State)}, marks(s)...)
	case p.Kind.Sockets:
		parts = []string{p.Kind.Name + "'s " + what, way, wording.Count(s.Flows, "connection")}
		if s.SizeSet {
			parts = append(parts, fmt.Sprintf("frames of %d bytes", s.Sizes[0]))
		}
	default:
		return ""
	}
	if s.Rate.Unit != ether.Max {
		parts = append(parts, "at "+s.Rate.String())
	}
	if s.Args != "" {
		parts = append(parts, "with "+s.Args)
	}
	if s.Drop {
		parts = append(parts, "to be dropped")
	}
	return strings.Join(parts, ", ")
}

func sizes(s experiment.Stream) string {
	least, most := slices.Min(s.Sizes), slices.Max(s.Sizes)
	switch {
	case s.Capture != nil:
		return fmt.Sprintf("captured %d to %d-byte", least, most)
	case slices.Equal(s.Sizes, ether.IMIX()):
		return "IMIX"
	case least < most:
		return fmt.Sprintf("mixed %d to %d-byte", least, most)
	}
	return fmt.Sprintf("%d-byte", least)
}

func flows(s experiment.Stream) string {
	switch {
	case s.Replay != nil:
		return "the capture's flows"
	case s.State == experiment.New:
		return "up to " + wording.Count(s.Flows, "flow")
	}
	return wording.Count(s.Flows, "flow")
}

// marks is what sets a stream's frames apart from the usual ones.
func marks(s experiment.Stream) (parts []string) {
	if s.Random {
		parts = append(parts, "in random order")
	}
	if s.VLAN != 0 {
		parts = append(parts, fmt.Sprint("VLAN ", s.VLAN))
	}
	if s.DSCP != 0 {
		parts = append(parts, fmt.Sprint("DSCP ", s.DSCP))
	}
	if s.Trains {
		parts = append(parts, "in trains")
	}
	return parts
}
