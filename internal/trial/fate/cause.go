package fate

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/experiment"
	"twice/internal/lab/trace"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/plan/rulefile"
	"twice/internal/results"
)

// Cause says what became of a probe that did not arrive, and which key would
// mend that. It returns "" where what was seen tells no more than the ledger.
func (p *Probe) Cause() string {
	_, entered := p.sighting(experiment.DUT, false)
	if !entered && !p.tallied().dropped || p.Delivery() != nil {
		return ""
	}
	what, remedy := p.explain(p.walk())
	if what == "" {
		return ""
	}
	in, _ := p.Stream.Through(p.Path.Device)
	protocol := "UDP"
	if p.Stream.TCP {
		protocol = "TCP"
	}
	return fmt.Sprintf("A probe (%s from %s to %s) came in by %s, and %s\n%s.", protocol, p.Sent.Src, p.Sent.Dst, in, what, remedy)
}

const towardsSource = "Its destination, or what a rule made of that, lies on the source's side; " +
	"change traffic.dst, or move that network from traffic.src and dut.in_address to dut.out_address"

func (p *Probe) explain(w walk) (what, remedy string) {
	in, out := p.Stream.Through(p.Path.Device)
	left, hasLeft := p.sighting(experiment.DUT, true)
	own := p.Path.Owns(netip.PrefixFrom(p.Sent.Dst.Addr(), p.Sent.Dst.Addr().BitLen()))
	switch t := p.tallied(); {
	case t.dropped:
		return t.words(), p.toPass()
	case slices.Contains(w.hooks, trace.Input), own && !hasLeft && len(w.hooks) == 0:
		return p.taken(w, own)
	case w.stopped != nil:
		return w.stopped.words(w.routedTo), p.toPass()
	case hasLeft:
		return p.afterDevice(in, out, left)
	case w.routedTo == in:
		return "was routed back to " + in + ", towards the source.", towardsSource
	case w.routedTo != "":
		return fmt.Sprintf("was routed to %s, but never left by it.", w.routedTo),
			"Check that the link is up and that its next hop answers, or set traffic.dst to an address that is routed to " + out
	case len(w.hooks) > 0 && !p.Path.OneLink():
		return "no rule dropped it, but the device did not route it.",
			"Check that it forwards and has a route to traffic.dst, " +
				"and that traffic.src is an address that it accepts on " + in + " (rp_filter)"
	case p.Tallies != nil:
		return "no rule dropped it, but it did not come out.",
			"Check that the device has a route to traffic.dst, or to what a rule made of that"
	case len(w.hooks) == 0 && p.File != nil:
		return "it did not come out. The rules could not be traced, so it is unknown which of them dropped it, if any.",
			`Tracing needs dut.firewall "pf" or "ipfw", or else "nftables" or "iptables" and the program nft on the device. ` + p.toPass()
	}
	return "", ""
}

var diverts = regexp.MustCompile(`(?i)\b(redirect|dnat|tproxy)\b`)

func (p *Probe) taken(w walk, own bool) (what, remedy string) {
	what = "the device took it for itself: a rule redirected it, or its destination is one of the device's own."
	remedy = "Set traffic.dst or traffic.dst_port to traffic that the device forwards"
	for _, d := range w.accepted {
		if d.hook == trace.Ingress && diverts.MatchString(d.place.Text) {
			return fmt.Sprintf("the device took it for itself, by the rule at %s:%s", d.place, below(d.place.Text)), remedy
		}
	}
	if own {
		what = fmt.Sprintf("the device took it for itself: %s is its own address, and no port forward sent it on.", p.Sent.Dst.Addr())
		remedy = "For a port forward, set traffic.protocol, traffic.dst_port and dut.in to what its rule tests. " +
			"Otherwise set traffic.dst to an address beyond the device"
	}
	if w.stopped != nil {
		what += " Then " + w.stopped.words("")
	}
	return what, remedy
}

// words completes "A probe came in, and".
func (d decision) words(routedTo string) string {
	who, did := "the rule", "dropped it"
	if d.Policy {
		who = "the policy of the chain " + d.Chain.Name
	}
	if routedTo != "" {
		did += " on its way to " + routedTo
	}
	if d.Verdict == trace.Taken {
		did = "took it off its way, as a queue for a program does"
	}
	switch {
	case d.place.Line > 0:
		return fmt.Sprintf("%s at %s %s:%s", who, d.place, did, below(d.place.Text))
	case d.Policy:
		return fmt.Sprintf("%s in the table %s %s %s.", who, d.Chain.Family, d.Chain.Table, did)
	}
	return fmt.Sprintf("the rule with handle %d of the chain %s in the table %s %s %s.",
		d.Handle, d.Chain.Name, d.Chain.Family, d.Chain.Table, did)
}

// below sets a rule's text off below a message.
func below(rule string) string { return wording.Below(wording.Printable(rule)) }

// toPass is the remedy for a probe that the rules dropped.
func (p *Probe) toPass() string {
	if p.Stream.Reply {
		return `The rules must let answers back in, as "ct state established accept" or "keep state" does. ` +
			`If they are not meant to, measure forwarding with traffic.state = "unreplied"`
	}
	remedy := "Send what the rules pass, with traffic.src, traffic.dst, traffic.protocol and traffic.dst_port"
	if names := interfaces(p.File); len(names) > 0 {
		remedy += ". Or change the ports, with dut.in and dut.out: the rules name " + wording.Some(names, 12)
	}
	if p.Stream.Name != experiment.MainStream && !p.Stream.Back {
		remedy += `. A stream that should be dropped needs expect = "drop"`
	}
	if p.Stream.Back {
		remedy += `. These frames open connections from the sink's side, so set traffic.direction to "one-way" if the rules allow none`
	}
	return remedy
}

func (p *Probe) afterDevice(in, out string, left trace.Sighting) (what, remedy string) {
	// A VLAN's or a bridge's frame leaves by its port last. A tunnel's is wrapped by then.
	what = "left the device by " + left.Link
	if left.Dst != p.Sent.Dst {
		what += fmt.Sprintf(", translated to %s", left.Dst)
	}
	arrival, atPeer := p.sighting(experiment.Peer, false)
	onward, leftPeer := p.sighting(experiment.Peer, true)
	switch {
	case left.Link == in:
		return what + ", back towards the source.", towardsSource
	case leftPeer:
		return fmt.Sprintf("%s. The peer sent it on by %s.", what, onward.Link),
			"Give the peer a route to it towards the sink, in steps.peer.startup"
	case atPeer:
		return fmt.Sprintf("%s. It reached the peer by %s, and got no further.", what, arrival.Link),
			"Check the peer's routes, forwarding and rp_filter, in steps.peer.startup and host.peer.sysctl"
	case left.Link != out:
		return fmt.Sprintf("%s, not by %s.", what, out),
			"The sink counts only bare frames at its port, so a tunnel must end on a peer: build its far end in steps.peer.startup. " +
				"Otherwise change the route, or traffic.dst"
	}
	return "", ""
}

// Unreached says why a path's frames pass the user's rules by, and which key would
// mend that, or returns "". crossed has the links on which a probe was seen.
func Unreached(p *path.Path, f *rulefile.File, crossed []string) (why, remedy string) {
	if f == nil || len(p.Streams) == 0 || p.Device == nil {
		return "", ""
	}
	links := slices.Clone(crossed)
	for _, s := range slices.Concat(p.Device.Before, p.Device.After) {
		links = append(links, s.Port, device.LinkName(device.Linux, s.Port, s.VLAN))
	}
	named := func(i rulefile.Interface) bool { return slices.ContainsFunc(links, i.Matches) }
	if names := interfaces(f); len(names) > 0 && !slices.ContainsFunc(f.Interfaces, named) {
		remedy = results.RulesNotReached.Traits().Remedy
		if !p.Own {
			remedy = "use the rule file of this host, or the ports that it names as in and out in the lab file"
		}
		return fmt.Sprintf("%s names %s, and the traffic crosses %s, so rules for those ports never see it",
			f.Name, wording.Some(names, 6), wording.Series(p.Device.Ports())), remedy
	}
	return unseenFamily(p, f)
}

// unseenFamily finds a file all of whose rules are for other packets.
func unseenFamily(p *path.Path, f *rulefile.File) (why, remedy string) {
	seeing, remedy := []string{"netdev"}, "set traffic.ip to the rules' family, or use the file for this one"
	for _, s := range p.Streams {
		seeing = append(seeing, "inet", rulefile.IPFamily(s.IP))
	}
	switch mode := p.Case.Device.Mode; {
	case mode == experiment.BridgeRoute:
		seeing = append(seeing, "bridge")
	case mode == experiment.Bridge && f.Language == rulefile.NFTables:
		seeing = []string{"netdev", "bridge"}
		remedy = `a bridge's rules belong in a table bridge; move them, or use dut.mode = "route"`
	}
	var others []string
	for _, c := range f.Chains {
		switch family := f.FamilyOf(c, p.Streams[0].IP); {
		case len(c.Rules) == 0:
		case slices.Contains(seeing, family):
			return "", ""
		case !slices.Contains(others, family):
			others = append(others, family)
		}
	}
	if others == nil {
		return "", ""
	}
	if slices.Contains(others, "bridge") {
		remedy = `set dut.mode = "bridge"`
	}
	return fmt.Sprintf("%s has rules only for the family %s, which this traffic never meets", f.Name, strings.Join(others, " and ")), remedy
}

// interfaces lists those that a file names, as it writes them.
func interfaces(f *rulefile.File) (names []string) {
	if f == nil {
		return nil
	}
	for _, i := range f.Interfaces {
		if i.Wildcard {
			i.Name += "*"
		}
		names = append(names, wording.Printable(i.Name))
	}
	return names
}
