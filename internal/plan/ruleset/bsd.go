package ruleset

import "fmt"

// PF returns a pf.conf for FreeBSD, or else for OpenBSD. The user's rules may
// follow it, and then have the last word.
//
// Load it with 'pfctl -o none', or the optimiser folds the filler into a table.
// Skip steps can't shorten it either: they jump over rules that share the field
// that failed, and here that is the source, which differs in every rule.
func PF(s Spec, openBSD bool) []byte {
	var t text
	if s.Shared && !openBSD {
		t.line("set require-order no")
	}
	if s.Stateful || s.NAT {
		if s.States > 0 {
			t.line("set limit states %d", max(s.States, 100_000))
		}
		t.line("set timeout { adaptive.start 0, adaptive.end 0 }")
		t.line("set timeout { udp.first %d, udp.single %[1]d, udp.multiple %[1]d, tcp.first %[1]d, tcp.opening %[1]d }", IdleSeconds)
	}
	if s.Table > 0 {
		t.line("set limit table-entries %d", s.TableRoom())
		t.line("table <twice> const { \\")
		for _, family := range s.Families {
			t.list("\t", s.entries(family), " ", " \\")
		}
		t.line("}")
	}
	nat := func(format string) {
		for _, link := range s.Out {
			for _, family := range s.Families {
				if s.NAT {
					t.line(format, link, pick(family, "inet", "inet6"))
				}
			}
		}
	}
	// With :0, pf leaves out aliases and link-local addresses. By itself it would use a quarter of the ports that the others do.
	if !openBSD {
		nat("nat on %q %s from any to any -> (%[1]s:0) port 1024:65535")
	}
	if s.Table > 0 {
		t.line("block in quick from <twice> to any")
	}
	for _, family := range s.Families {
		for addr := range s.filler(family) {
			t.line("block in quick %s from %s to any", pick(family, "inet", "inet6"), addr)
		}
	}
	t.line(PFPassAll)
	if s.Stateful {
		for _, link := range s.Links {
			t.line("pass on %q all keep state", link)
		}
	}
	if openBSD {
		nat("pass out on %q %s from any to any nat-to (%[1]s:0) port 1024:65535")
	}
	return t.Bytes()
}

// PFPassAll follows the filler, and pfctl lists it in the same words.
const PFPassAll = "pass all no state"

// TableRoom is the limit that pf needs for the table, which it holds twice while it loads.
func (s Spec) TableRoom() int { return 2*s.Table*len(s.Families) + 200_000 }

// Slot is the number of the set and the NAT instance of ipfw, and of the pool
// of ipf, that Twice uses.
const Slot = 30

// IPFW returns a file for 'ipfw -q'. Its rules have the numbers 1 to 9, so that
// they come before the user's. NAT needs net.inet.ip.fw.one_pass=0.
func IPFW(s Spec) []byte {
	var t text
	add := func(number int, format string, args ...any) {
		t.line("add %d set %d %s", number, Slot, fmt.Sprintf(format, args...))
	}
	if s.Table > 0 {
		t.line("table twice create type addr")
		for _, family := range s.Families {
			for addr := range s.entries(family) {
				t.line("table twice add %s", addr)
			}
		}
	}
	if s.NAT {
		t.line("nat %d config if %s", Slot, s.Out[0])
		add(1, "nat %d ip4 from any to any via %s", Slot, s.Out[0])
	}
	// A forwarded packet meets the list twice. The rules count once, as elsewhere.
	add(2, "skipto 9 ip from any to any out")
	if s.Stateful {
		add(2, "check-state")
	}
	if s.Table > 0 {
		add(3, "deny ip from table(twice) to any")
	}
	for _, family := range s.Families {
		number, other := 5, 6
		if family == 6 {
			number, other = 7, 8
		}
		if len(s.Families) > 1 {
			add(number, "skipto %d %s from any to any", other, pick(family, "ip6", "ip4"))
		}
		for addr := range s.filler(family) {
			add(number, "deny %s from %s to any", pick(family, "ip", "ip6"), addr)
		}
	}
	for _, link := range s.Links {
		if s.Stateful {
			add(8, "skipto 9 ip from any to any recv %s keep-state", link)
		}
		if !s.Shared {
			add(9, "allow ip from any to any via %s", link)
		}
	}
	return t.Bytes()
}

// IPF returns input for 'ipf -f'. The user's rules may follow it, and then have
// the last word. With a table, the pool of IPPool must exist.
func IPF(s Spec) []byte {
	var t text
	if s.Table > 0 {
		t.line("block in quick from pool/%d to any", Slot)
	}
	for _, family := range s.Families {
		for addr := range s.filler(family) {
			t.line("block in quick family %s from %s/%d to any", pick(family, "inet", "inet6"), addr, addr.BitLen())
		}
	}
	t.line("pass in all")
	t.line("pass out all")
	if s.Stateful {
		for _, link := range s.Links {
			t.line("pass in on %s proto udp from any to any keep state", link)
			t.line("pass in on %s proto tcp from any to any flags S keep state", link)
		}
	}
	return t.Bytes()
}

// IPPool returns input for 'ippool -f'.
func IPPool(s Spec) []byte {
	var t text
	t.line("table role = ipf type = tree number = %d {", Slot)
	for _, family := range s.Families {
		for addr := range s.entries(family) {
			t.line("\t%s/%d;", addr, addr.BitLen())
		}
	}
	t.line("};")
	return t.Bytes()
}

// IPNAT returns input for 'ipnat -f', for IPv4.
func IPNAT(s Spec) []byte {
	var t text
	for _, link := range s.Out {
		t.line("map %s 0.0.0.0/0 -> 0/32 portmap tcp/udp 1024:65535", link)
	}
	return t.Bytes()
}
