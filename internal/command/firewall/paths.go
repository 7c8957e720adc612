package firewall

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/lab/star"
	"twice/internal/packet/probe"
	"twice/internal/plan/reach"
	"twice/internal/results"
	"twice/internal/summary"
)

// usual returns the likeliest probes that meet a wish.
func (q *Inquiry) usual(w reach.Wish) []probe.Packet {
	var all reach.List
	for _, ip := range q.versions {
		all.Add(q.spaces[ip].Usual(w, q.models(ip)...)...)
	}
	return all.Probes
}

func (q *Inquiry) findPaths(ctx context.Context) error {
	candidates := q.usual(q.wish)
	if len(candidates) == 0 {
		return fault.Inputf("no router forwards packets from or to such addresses; " +
			"give --src and --dst unicast addresses of one IP version")
	}
	var shown reach.List
	shown.Add(candidates...)
	if q.wish != (reach.Wish{}) {
		shown.Add(q.usual(reach.Wish{})...)
	}
	q.likely = slices.Clone(shown.Probes)
	slices.SortStableFunc(shown.Probes, func(a, b probe.Packet) int { return q.unnamed(a) - q.unnamed(b) })
	for _, ip := range q.versions {
		shown.Add(slices.DeleteFunc(q.last().witnesses(ip), func(p probe.Packet) bool { return !p.Plain() })...)
	}
	slices.SortStableFunc(shown.Probes, func(a, b probe.Packet) int { return count(b.Own) - count(a.Own) })
	asked := slices.Clone(shown.Probes)
	for _, p := range candidates {
		asked = append(asked, anyService(p))
	}
	for _, s := range q.subjects {
		if err := q.ask(ctx, s, asked); err != nil {
			return err
		}
	}
	best := slices.MaxFunc(candidates, func(a, b probe.Packet) int { return slices.Compare(q.merits(a), q.merits(b)) })
	if err := q.chooseMain(ctx, best, shown.Probes); err != nil {
		return err
	}
	q.Paths = q.tabulate(slices.Concat([]probe.Packet{best}, shown.Probes))
	return nil
}

func count(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// unnamed counts those of a probe's ports that the rules don't name.
func (q *Inquiry) unnamed(p probe.Packet) int {
	return count(q.ports[p.In].Unnamed) + count(q.ports[p.Out].Unnamed)
}

// anyService returns a probe like p that passes only where nearly all does.
func anyService(p probe.Packet) probe.Packet {
	p.Protocol, p.DstPort = probe.UDP, 5000
	return p.Tidy()
}

// merits rank a probe as the main path, the weightiest first: what a load needs, and then what users do most.
func (q *Inquiry) merits(p probe.Packet) []int {
	var passes, answered, steady, tracked, masked, open, rules int
	for _, s := range q.subjects {
		c := s.answers[p]
		passes += count(c[0].passed)
		answered += count(c.answered())
		steady += count(c.limiter() == nil)
		tracked += count(!c[0].untracked)
		masked += count(c[0].translation == results.SourceTranslated)
		open += count(s.answers[anyService(p)][0].passed)
		rules += int(c[0].rules)
	}
	in, out, space := q.ports[p.In], q.ports[p.Out], q.spaces[p.Version().IP]
	web := p.Protocol == probe.TCP && p.DstPort == 443
	return []int{
		passes, count(in.Group == 0 && out.Group == 0), answered, steady, tracked, count(!p.Own), count(web), masked,
		count(!space.Outside(p.In)) + count(space.Outside(p.Out)), -q.unnamed(p), count(p.Src.Is4()), open, rules,
	}
}

// guessed returns the flags that a wish leaves open.
func guessed(w reach.Wish) []string {
	flags := []string{}
	for _, flag := range []struct {
		name  string
		given bool
	}{
		{"--in", w.In != ""}, {"--out", w.Out != ""},
		{"--src", w.Src.IsValid()}, {"--dst", w.Dst.IsValid()},
		{"--protocol", w.Protocol != 0}, {"--port", w.Port != 0},
	} {
		if !flag.given {
			flags = append(flags, flag.name)
		}
	}
	return flags
}

// chooseMain takes the best probe as the main path, or says why there is none.
func (q *Inquiry) chooseMain(ctx context.Context, best probe.Packet, others []probe.Packet) error {
	q.Guessed = guessed(q.wish)
	wished := q.wish != reach.Wish{}
	var refusals []string
	var somePass bool
	for _, s := range q.subjects {
		passes := func(p probe.Packet) bool { return s.answers[p][0].passed }
		somePass = somePass || passes(best) || !wished && slices.ContainsFunc(others, passes)
		if !passes(best) {
			refusals = lists.AppendNew(refusals, s.answers[best][0].refusal(s.file.Name))
		}
	}
	why := fmt.Sprintf("Twice tried %s, and %s", q.probe(best).Words(), wording.Series(refusals))
	switch {
	case !somePass && wished && len(q.subjects) == 1:
		return fault.Inputf("nothing passes on that path. %s. Leave the flags out to see what does", why)
	case !somePass && !wished:
		return fault.Inputf("these rules forward nothing. %s. Twice measures routers; "+
			"for rules that guard a host, use dut.mode = \"receive\" in an experiment", why)
	case refusals != nil:
		q.note("Nothing was measured, as no path was found that suits a load. %s.", why)
		return nil
	case q.ports[best.In].Group != 0 || q.ports[best.Out].Group != 0:
		q.note("Nothing was measured, as the rules pass packets only by ports in a group. An experiment's steps can put a port there.")
		return nil
	}
	for _, s := range q.subjects {
		if bears, err := q.bears(ctx, s, best); !bears {
			limit := s.line(s.answers[best].limiter())
			q.note("Nothing was measured, as %s:%d (%s) limits the rate of %s. Choose a path without a limit.",
				limit.File, limit.Line, limit.Text, q.probe(best).Words())
			return err
		}
	}
	q.main, q.states = &best, summary.States
	q.MainPath = new(q.path(best))
	for _, s := range q.subjects {
		if c := s.answers[best]; !c.answered() {
			stopped := c[slices.IndexFunc(c, func(a answer) bool { return !a.passed })]
			q.note("Only new connections were measured, as none can be established. When a later packet comes, %s.",
				stopped.refusal(s.file.Name))
			q.states = []string{"new"}
		}
	}
	return nil
}

// bears reports whether a path lets as many connections through at once as a load opens.
func (q *Inquiry) bears(ctx context.Context, s *subject, p probe.Packet) (bears bool, err error) {
	if s.answers[p].limiter() == nil {
		return true, nil
	}
	const flows = 2000
	passed := 0
	err = q.send(ctx, s, slices.Repeat([]probe.Packet{p}, flows), func(_ probe.Packet, seen []star.Seen) {
		passed += count(seen[0].Passed)
	})
	return err == nil && 10*passed > 9*flows, err
}

// refusal says why a packet did not pass.
func (a answer) refusal(file string) string {
	switch by := a.decidedBy; {
	case a.local:
		return file + " leaves it to the device itself"
	case by != nil:
		return fmt.Sprintf("%s:%d (%s) drops it", by.File, by.Line, by.Text)
	}
	return "with " + file + " the kernel discards it"
}

// tabulate returns a path for each pair of ports and deciding line. The first probe leads. Then come
// those that show a new translation, a new way to pass, what keeps the outside out, and other refusals.
func (q *Inquiry) tabulate(probes []probe.Packet) []results.Path {
	type lines struct {
		decidedBy, translatedBy *results.Rule
		passed                  bool
	}
	type row struct {
		lines
		in, out, ip int
	}
	var ranks [8][]results.Path
	seenRow, seenLines, seenNAT := map[row]bool{}, map[lines]bool{}, map[*results.Rule]bool{nil: true}
	for i, p := range probes {
		a := q.last().answers[p][0]
		r := row{lines{a.decidedBy, a.translatedBy, a.passed}, p.In, p.Out, p.Version().IP}
		if p.Own { // whose way out the table doesn't show
			r.out = -1
		}
		// A port forward is dropped by most ports but its own, which nobody needs to be told.
		odd := p.Src == p.Dst || p.Src == a.dst || p.Own && !a.passed || a.local && a.decidedBy == nil
		if seenRow[r] || a.upset || odd && i > 0 {
			continue
		}
		unnamed := q.unnamed(p)
		inward := q.spaces[r.ip].Outside(p.In) && !q.spaces[r.ip].Outside(p.Out)
		rank := 5 + unnamed
		switch {
		case i == 0, a.passed && !seenNAT[a.translatedBy]:
			rank = 0
		case !seenLines[r.lines] && a.passed:
			rank = 1 + min(1, unnamed)
		case !a.passed && inward && unnamed == 0 && len(ranks[3]) == 0:
			rank = 3
		case !seenLines[r.lines]:
			rank = 4
		}
		seenRow[r] = true
		seenLines[r.lines] = true
		seenNAT[a.translatedBy] = a.passed || seenNAT[a.translatedBy]
		ranks[rank] = append(ranks[rank], q.path(p))
	}
	return append([]results.Path{}, slices.Concat(ranks[:]...)...)
}

func (q *Inquiry) path(p probe.Packet) results.Path {
	return results.Path{Probe: q.probe(p), Outcome: outcome(p, q.last().answers[p][0])}
}

func (q *Inquiry) probe(p probe.Packet) results.Probe {
	r := results.Probe{
		In: q.ports[p.In].Name, Out: q.ports[p.Out].Name, Src: p.Src.String(), Dst: p.Dst.String(), ToDevice: p.Own,
		Protocol: probe.ProtocolName(p.Protocol), Port: int(p.DstPort), DSCP: int(p.DSCP),
	}
	if p.SrcPort != reach.ClientPort {
		r.SrcPort = int(p.SrcPort)
	}
	if p.IsICMP() {
		r.ICMP = fmt.Sprintf("%d/%d", p.Type, p.Code)
	}
	if p.Protocol == probe.TCP && p.Flags != probe.SYN {
		var names []string
		for i, name := range probe.TCPFlags {
			if p.Flags>>i&1 == 1 {
				names = append(names, name)
			}
		}
		r.TCPFlags = cmp.Or(strings.Join(names, ","), "none")
	}
	if p.MAC != reach.DefaultMAC {
		r.SrcMAC = net.HardwareAddr(p.MAC[:]).String()
	}
	if p.TTL != probe.TTL {
		r.TTL = int(p.TTL)
	}
	if p.Length != p.Version().Shortest() {
		r.Length = int(p.Length)
	}
	return r
}

func outcome(p probe.Packet, a answer) results.Outcome {
	o := results.Outcome{Verdict: results.Dropped, Translation: a.translation, DecidedBy: a.decidedBy, Local: a.local}
	if !a.passed {
		return o
	}
	o.Verdict, o.TranslatedBy = results.Accepted, a.translatedBy
	switch {
	case a.src == p.Version().Device:
		o.NewSrc = results.Masqueraded
	case a.src != p.Src:
		o.NewSrc = a.src.String()
	}
	switch {
	case a.dst == p.Dst && a.port == p.DstPort:
	case p.HasPorts():
		o.NewDst = netip.AddrPortFrom(a.dst, a.port).String()
	default:
		o.NewDst = a.dst.String()
	}
	return o
}
