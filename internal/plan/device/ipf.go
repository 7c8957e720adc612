package device

import (
	"fmt"
	"net/netip"
	"strings"

	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/plan/ruleset"
)

type ipf struct{}

func (ipf) String() string { return "ipf" }

func (ipf) tools(d experiment.Device) []string {
	tools := []string{"ipf"}
	if d.Table > 0 {
		tools = append(tools, "ippool")
	}
	if d.NAT {
		tools = append(tools, "ipnat")
	}
	return tools
}

func (ipf) modules(p *plan) []Change { return []Change{module(p, "ipl", "ipfilter", "")} }

func (f ipf) load(p *plan, spec ruleset.Spec) error {
	if err := checkPlainNAT(f, spec); err != nil {
		return err
	}
	const running = "ipf -V 2>/dev/null | grep -q '^Running: yes'"
	p.add(Change{Kind: Command, Name: "enable ipf", Reveals: true,
		Save: running + " || echo 'ipf -D 2>/dev/null || :'", Script: running + " || ipf -E"})
	tune := func(name string, n int) {
		head := assign("name", name, "value", n) + `old=$(ipf -T "$name" | awk '{ print $NF }')
[ "$old" -lt "$value" ] || exit 0
`
		p.add(Change{Kind: Command, Name: fmt.Sprintf("raise ipf's %s to %d", name, n), Optional: true,
			Save: head + `echo "ipf -T $name=$old"`, Script: head + `ipf -T "$name=$value" || absent 'ipf refuses'`})
	}
	if spec.Stateful {
		tune("state_max", spec.States)
		tune("state_size", 2*p.Flows+1)
	}
	if spec.NAT {
		tune("nat_table_max", spec.States)
		tune("nat_table_size", 2*p.Flows+1)
	}
	if spec.Stateful || spec.NAT {
		tune("udp_timeout", 2*ruleset.IdleSeconds) // in half seconds
	}
	if spec.Table > 0 {
		p.add(Change{Kind: Command, Name: "load the ipf pool", Argv: []string{"ippool", "-f", "-"}, Stdin: ruleset.IPPool(spec),
			Save: fmt.Sprintf("echo 'ippool -R -m %d -o ipf -t tree 2>/dev/null || :'", ruleset.Slot)})
	}
	// The rules go into the inactive list, and change places with the user's.
	load := Change{Kind: Command, Name: "load the ipf rules", Argv: []string{"ipf", "-I", "-Fa", "-f", "-"},
		Save: `echo 'ipf -I -Fa'`}
	if p.generated() {
		load.Stdin = ruleset.IPF(spec)
		p.add(load)
	}
	if spec.Shared {
		user := userRules(p.Rules, load.Save, load.Argv...)
		if p.generated() {
			user.Argv = []string{"ipf", "-I", "-f", "-"}
		}
		const open = `{ [ -z "$lifeline" ] || printf 'pass %s quick on %s all\n' in "$lifeline" out "$lifeline"; } | ` +
			`sed 's/^/@1 /' | ipf -I -f -`
		p.add(user, Change{Kind: Command, Name: "keep the way in open", Script: p.findLifeline() + open})
	}
	const mark = "mark=/var/run/twice.ipf\n"
	p.add(Change{Kind: Command, Name: "switch to the ipf rules", Script: mark + `ipf -s; : >$mark`,
		Save: "echo " + shell.Quote(mark+`[ ! -e $mark ] || { ipf -s; rm $mark; ipf -FS; }`)})
	if spec.NAT {
		rules := ruleset.IPNAT(spec)
		p.add(Change{Kind: Command, Name: "load the ipnat rules", Argv: []string{"ipnat", "-f", "-"}, Stdin: rules,
			Save: "feed " + shell.Quote(strings.TrimSpace(string(rules))) + " 'ipnat -r -f -'\necho 'ipnat -F'"})
	}
	return nil
}

func (ipf) forget([]netip.Prefix) string { return notPF }

func (ipf) askState(q *query) { q.add("ipf", "ipfstat -s; ipf -T state_max") }

func (ipf) readState(c Counters, s map[string]string) {
	for line := range strings.Lines(s["ipf"]) {
		f := strings.Fields(line)
		if len(f) < 2 {
			continue
		}
		switch label := strings.Join(f[1:], " "); {
		case f[0] == "state_max":
			c.setNumber(StateLimit, after(f, "current"))
		case label == "active state table entries":
			c.setNumber(StateEntries, f[0])
		case label == "state table maximum reached", label == "no memory", label == "bucket full":
			c[StateRefused] += number(f[0])
		}
	}
}
