package reach

import (
	"net/netip"

	"twice/internal/base/bdd"
	"twice/internal/packet/probe"
	"twice/internal/plan/listing"
)

// translation is what NAT made of a connection. An address that is not valid, or a port of 0, stays as it was.
type translation struct {
	src, dst netip.Addr
	port     uint16
}

// world is what some probes have in common on their way, beside their own fields.
type world struct {
	translation
	state          int
	mark, connMark uint32
	// unsure is set for probes that came this way only if a test held that is not understood, or is moody.
	unsure bool
}

// view is how the rules at one place see a packet.
type view struct {
	world
	stage              probe.Stage
	routed             bool
	pastDNAT, pastSNAT bool
}

// A source is where a key's value comes from: a field of the opening packet, or a constant.
type source struct {
	field    listing.Key
	constant bdd.Number
	fixed    bool
}

func fixed[T int | uint8 | uint16 | uint32](n T) source {
	return source{constant: bdd.N(n), fixed: true}
}

var (
	mirrored = map[listing.Key]listing.Key{
		listing.Src: listing.Dst, listing.Dst: listing.Src, listing.SrcPort: listing.DstPort, listing.DstPort: listing.SrcPort,
		listing.In: listing.Out, listing.Out: listing.In, listing.InGroup: listing.OutGroup, listing.OutGroup: listing.InGroup,
	}
	firsts = map[listing.Key]listing.Key{
		listing.FirstSrc: listing.Src, listing.FirstDst: listing.Dst,
		listing.FirstSrcPort: listing.SrcPort, listing.FirstDstPort: listing.DstPort,
	}
)

func (s *Space) source(v view, key listing.Key) source {
	back := v.stage.Back()
	switch {
	case key == listing.IP:
		return fixed(s.IP)
	case key == listing.State:
		return fixed(v.state)
	case key == listing.Status:
		return fixed(v.status())
	case key == listing.Direction && back:
		return fixed(1)
	case key == listing.Direction:
		return fixed(0)
	case key == listing.Mark:
		return fixed(v.mark)
	case key == listing.ConnMark:
		return fixed(v.connMark)
	case key >= listing.FirstSrc:
		return source{field: firsts[key]}
	case key == listing.Own && (back || v.pastDNAT && v.dst.IsValid()):
		return fixed(0)
	case key == listing.Flags && v.stage == probe.Reply:
		return fixed(int(probe.SYN | probe.ACK))
	case key == listing.Flags && v.stage != probe.Opening:
		return fixed(int(probe.ACK))
	case key == listing.Type && v.stage == probe.Reply:
		return fixed(s.EchoReply)
	case key == listing.Protocol && v.stage == probe.Related:
		return fixed(s.ICMP)
	case key == listing.Type && v.stage == probe.Related:
		return fixed(s.Unreachable)
	case key == listing.Code && v.stage == probe.Related:
		return fixed(s.NoPort)
	}
	// On the way back each translation is undone at the other's place.
	newDst, newSrc := v.pastDNAT, v.pastSNAT
	if other, ok := mirrored[key]; ok && back {
		key, newDst, newSrc = other, !v.pastSNAT, !v.pastDNAT
	}
	switch {
	case key == listing.Dst && newDst && v.dst.IsValid():
		return source{constant: numberOf(v.dst), fixed: true}
	case key == listing.Src && newSrc && v.src.IsValid():
		return source{constant: numberOf(v.src), fixed: true}
	case key == listing.DstPort && newDst && v.port != 0:
		return fixed(v.port)
	}
	return source{field: key}
}

func (v view) status() (bits int) {
	if v.stage != probe.Opening {
		bits = listing.Replied | listing.Confirmed
	}
	if v.src.IsValid() {
		bits |= listing.SourceNAT
	}
	if v.dst.IsValid() || v.port != 0 {
		bits |= listing.DestinationNAT
	}
	return bits
}

// passing returns the probes that pass any of some tests, which share their key and ignored bits.
func (s *Space) passing(v view, tests ...listing.Test) bdd.Set {
	key, ignored := tests[0].Key, tests[0].Ignored
	if !v.routed && (key == listing.Out || key == listing.OutGroup) {
		return bdd.None
	}
	from := s.source(v, key)
	var ranges []bdd.Range
	for _, t := range tests {
		switch key {
		case listing.In, listing.Out, listing.InGroup, listing.OutGroup:
			for i, port := range s.Ports {
				if key < listing.Fields && t.Names(port.Name) || key > listing.Fields && t.Has(bdd.N(port.Group).Without(ignored)) {
					ranges = append(ranges, bdd.Only(bdd.N(i)))
				}
			}
		case listing.TTL:
			if v.routed { // which has lowered it
				t.Low, t.High = t.Low.Plus(1), t.High.And(bdd.Ones(8)).Plus(1)
			}
			ranges = append(ranges, t.Range)
		default:
			if from.fixed && t.Has(from.constant.Without(ignored)) {
				return bdd.All
			}
			ranges = append(ranges, t.Range)
		}
	}
	switch {
	case from.fixed:
		return bdd.None
	case from.field == listing.InGroup:
		return s.within(listing.In, ranges...)
	case from.field == listing.OutGroup:
		return s.within(listing.Out, ranges...)
	}
	return s.Within(s.fields[from.field], ignored, ranges...)
}

// meeting returns the probes that meet a condition, which may be nil.
func (s *Space) meeting(v view, c *listing.Condition) bdd.Set {
	if c == nil {
		return bdd.All
	}
	type kind struct {
		listing.Key
		ignored bdd.Number
	}
	// A set of thousands of addresses is built at once.
	set, lone := bdd.None, map[kind][]listing.Test{}
	for _, choice := range c.Choices {
		if len(choice) == 1 {
			k := kind{choice[0].Key, choice[0].Ignored}
			lone[k] = append(lone[k], choice[0])
			continue
		}
		all := bdd.All
		for _, t := range choice {
			all = s.And(all, s.passing(v, t))
		}
		set = s.Or(set, all)
	}
	for _, tests := range lone {
		set = s.Or(set, s.passing(v, tests...))
	}
	if c.Not {
		return s.Minus(bdd.All, set)
	}
	return set
}

// matching returns the probes that meet all of a rule's conditions.
func (s *Space) matching(v view, r *listing.Rule) bdd.Set {
	set := bdd.All
	for _, c := range r.Conditions {
		set = s.And(set, s.remembered(v, c))
		if set == bdd.None {
			break
		}
	}
	return set
}

// question is a condition, and where its first tests' values come from.
type question struct {
	condition *listing.Condition
	routed    bool
	sources   [5]source // as many as nftables joins into a key
}

// remembered is meeting, which it asks only once of a large condition for the views that are alike to it.
func (s *Space) remembered(v view, c *listing.Condition) bdd.Set {
	const large = 16
	if c == nil || len(c.Choices) < large {
		return s.meeting(v, c)
	}
	q := question{condition: c, routed: v.routed}
	first, last := c.Choices[0], c.Choices[len(c.Choices)-1]
	if len(first) > len(q.sources) || first[0].Key != last[0].Key {
		return s.meeting(v, c)
	}
	for i, t := range first {
		q.sources[i] = s.source(v, t.Key)
	}
	set, known := s.answers[q]
	if !known {
		set = s.meeting(v, c)
	}
	if !s.Scratching() {
		s.answers[q] = set
	}
	return set
}
