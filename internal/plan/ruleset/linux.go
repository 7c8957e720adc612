package ruleset

import "fmt"

// NFTables returns input for 'nft -f'. It adds tables named twice and touches
// no others. Each line is a whole command, so the text may be loaded in parts.
func NFTables(s Spec) []byte {
	var t text
	hook := "forward"
	if s.Hook == Input {
		hook = "input"
	}
	for i, family := range s.Families {
		ip := pick(family, "ip", "ip6")
		// A table for each family keeps a packet from the other family's rules.
		table, chain := ip+" twice", hook
		if s.Hook == Bridge {
			table = "bridge twice"
		}
		if s.Hook != Bridge || i == 0 {
			t.line("add table %s", table)
			t.line("add chain %s %s { type filter hook %s priority 0; policy accept; }", table, chain, hook)
		}
		if s.Hook == Bridge && len(s.Families) > 1 {
			chain = fmt.Sprint("family", family)
			t.line("add chain %s %s", table, chain)
			t.line("add rule %s %s meta protocol %s goto %s", table, hook, ip, chain)
		}
		rule := "add rule " + table + " " + chain
		if s.Stateful {
			t.line("%s ct state established,related accept", rule)
		}
		if s.Table > 0 {
			t.line("add set %s blocked%d { type ipv%[2]d_addr; size %d; }", table, family, s.Table)
			t.list(fmt.Sprintf("add element %s blocked%d { ", table, family), s.entries(family), ", ", " }")
			t.line("%s %s saddr @blocked%d drop", rule, ip, family)
		}
		// Like most real rules, each tests the protocol and then an address.
		for addr := range s.filler(family) {
			t.line("%s meta l4proto udp %s saddr %s drop", rule, ip, addr)
		}
		if s.NAT {
			// Before Linux 4.18 replies are translated only if this chain exists.
			t.line("add chain %s prerouting { type nat hook prerouting priority -100; }", table)
			t.line("add chain %s postrouting { type nat hook postrouting priority 100; }", table)
			for _, link := range s.Out {
				t.line("add rule %s postrouting oifname %q masquerade", table, link)
			}
		}
	}
	return t.Bytes()
}

// IPTables returns one family's input for 'iptables-restore --noflush'. Its
// chain comes first and returns, so rules that are already there still apply.
// With a table, the sets of IPSet must exist.
func IPTables(s Spec, family int) []byte {
	var t text
	hook := "FORWARD"
	if s.Hook == Input {
		hook = "INPUT"
	}
	t.line("*filter")
	t.line(":twice - [0:0]")
	t.line("-I %s -j twice", hook)
	if s.Stateful {
		t.line("-A twice -m conntrack --ctstate ESTABLISHED,RELATED -j RETURN")
	}
	if s.Table > 0 {
		t.line("-A twice -m set --match-set %s src -j DROP", SetName(family))
	}
	for addr := range s.filler(family) {
		t.line("-A twice -p udp -s %s -j DROP", addr)
	}
	t.line("COMMIT")
	if s.NAT {
		t.line("*nat")
		for _, link := range s.Out {
			t.line("-I POSTROUTING -o %s -j MASQUERADE", link)
		}
		t.line("COMMIT")
	}
	return t.Bytes()
}

// SetName is the name of a family's ipset.
func SetName(family int) string { return fmt.Sprint("twice", family) }

// IPSet returns input for 'ipset restore'.
func IPSet(s Spec) []byte {
	var t text
	for _, family := range s.Families {
		name := SetName(family)
		t.line("create %s hash:ip family %s hashsize %d maxelem %d",
			name, pick(family, "inet", "inet6"), max(s.Table, 1024), s.Table)
		for addr := range s.entries(family) {
			t.line("add %s %s", name, addr)
		}
	}
	return t.Bytes()
}
