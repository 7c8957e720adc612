package device

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/packet/ether"
	"twice/internal/plan/ruleset"
)

// pf is what its two descendants share.
type pf struct{}

func (pf) String() string                   { return "pf" }
func (pf) tools(experiment.Device) []string { return []string{"pfctl"} }

// add loads the rules. growTable is the command that takes options alone.
func (pf) add(p *plan, spec ruleset.Spec, generated []byte, growTable ...string) {
	load := Change{Kind: Command, Name: "load the pf rules", Argv: []string{"pfctl", "-f", "-"}}
	if spec.Rules > 0 {
		load.Argv = []string{"pfctl", "-o", "none", "-f", "-"}
	}
	// The rules must come back even if the states stay.
	forget := "(:\n" + forgetQuietly(p.firewall, spec.Traffic) + ") || trap 'exit 1' EXIT"
	save := "echo " + shell.Quote(forget) + "\n" + savePF
	if p.generated() {
		load.Stdin = generated
	}
	if spec.Shared {
		// pf has one main rule set. Parsing the user's file alone first keeps its line numbers.
		user := userRules(p.Rules, "", "pfctl", "-n", "-f", "-")
		p.addIdle()
		p.add(user)
		if load.Stdin == nil {
			load.Name, load.File = user.Name, user.File
		}
		load.Script = p.findLifeline() + `{ [ -z "$lifeline" ] || echo "set skip on $lifeline"; cat; } | ` + shell.Join(load.Argv...)
		load.Argv = nil
		load.Stdin = append(load.Stdin, user.Stdin...)
	}
	if spec.Table > 0 { // a limit takes effect only after the load that sets it
		p.add(Change{Kind: Command, Name: "make room for the table", Argv: growTable, Save: save,
			Stdin: fmt.Appendf(nil, "set limit table-entries %d\n", spec.TableRoom())})
	} else {
		load.Save = save
	}
	p.add(load, Change{Kind: Command, Name: "enable pf", Script: pfEnabled + " || pfctl -e"})
}

const pfEnabled = "pfctl -si 2>/dev/null | grep -q '^Status: Enabled'"

// savePF prefers the host's own file, which has the options that pfctl doesn't
// print. Where that gives other rules than those that ran, it loads the listing.
const savePF = pfEnabled + ` || echo 'pfctl -d 2>/dev/null || :'
list='pfctl -sr 2>/dev/null | grep -E "^(no )?scrub"; pfctl -sn 2>/dev/null; pfctl -sr 2>/dev/null | grep -Ev "^(no )?scrub"; :'
rules=$(set +e; eval "$list")
file=$(sysrc -n pf_rules 2>/dev/null) || file=/etc/pf.conf
options=$(pfctl -sm 2>/dev/null | awk '{ print "set limit", $1, $4 }'
	pfctl -st 2>/dev/null | awk '{ print "set timeout", $1, $2 + 0 }'
	pfctl -vsI 2>/dev/null | awk '$2 == "(skip)" { print "set skip on", $1 }')
if [ -n "$rules" ]; then
	echo "pfctl -f $(quote "$file") 2>/dev/null || :"
	echo "[ \"\$(set +e; $list)\" = $(quote "$rules") ] ||"
fi
feed "$options$nl$rules" 'pfctl -o none -f -'
echo "had=$(quote " $(pfctl -sT 2>/dev/null | tr '\n' ' ')")"
echo 'for table in $(pfctl -sT 2>/dev/null); do case $had in *" $table "*) ;; *) pfctl -q -t "$table" -T kill ;; esac; done'
echo 'refill() { pfctl -q -t "$1" -T replace -f - 2>/dev/null || :; } # a const table refuses'
for table in $(pfctl -sT 2>/dev/null); do
	feed "$(pfctl -t "$table" -T show)" "refill $(quote "$table")"
done`

// forgetPF judges a crash by its effect. FreeBSD 13.2's pfctl frees a stray pointer once the kernel has done the work.
// Without -M, which older ones lack, it would leave the states that NAT has given another source.
const forgetPF = `entries() { pfctl -si | awk '$1 == "current" { print $3; exit }'; }
before=$(entries) crash= both=-M
pfctl $both -si >/dev/null 2>&1 || both=
ulimit -c 0
for source in $sources; do
	pfctl $both -q -k "$source" || { status=$?; [ $status -gt 128 ] || exit $status; crash=$status; }
done
[ -z "$crash" ] || [ "$before" = 0 ] || [ "$(entries)" -lt "$before" ] ||
	{ echo "pfctl -k died of the signal $((crash - 128)), and pf has as many states as before" >&2; exit 1; }
`

func (pf) forget(sources []netip.Prefix) string {
	return pfEnabled + " || " + notPF + "\n" + assign("sources", strings.Trim(fmt.Sprint(sources), "[]")) + forgetPF
}

// notPF ends a script that would empty the table of another of the BSDs' firewalls.
const notPF = "absent 'of the BSD firewalls only pf lets Twice remove its own states'"

func (pf) askState(q *query) { q.add("pf", "pfctl -si; pfctl -sm") }

// readState reads 'pfctl -si' and 'pfctl -sm'. A full table counts under "memory";
// "state-limit" is for the limits of single rules.
func (pf) readState(c Counters, s map[string]string) {
	for line := range strings.Lines(s["pf"]) {
		switch f := strings.Fields(line); {
		case len(f) < 2:
		case f[0] == "current":
			if _, seen := c[StateEntries]; !seen {
				c.setNumber(StateEntries, after(f, "entries"))
			}
		case f[0] == "memory", f[0] == "state-limit":
			c[StateRefused] += number(f[1])
		case f[0] == "states":
			c.setNumber(StateLimit, after(f, "limit"))
		}
	}
}

type freePF struct{ pf }

func (freePF) modules(p *plan) []Change { return []Change{module(p, "pf", "pf", "")} }

func (f freePF) load(p *plan, spec ruleset.Spec) error {
	if spec.Table > 0 {
		c := quiet(p.sysctl("net.pf.request_maxcount", strconv.Itoa(spec.Table*len(spec.Families)+1)))
		c.AtLeast, c.Outside = true, true
		p.add(c)
	}
	f.add(p, spec, ruleset.PF(spec, false), "pfctl", "-m", "-O", "-f", "-")
	if spec.Stateful || spec.NAT { // only a reboot can grow the hash, so this is a note
		p.add(Change{Kind: Command, Name: "size pf's state hash", Optional: true, Outside: true,
			Script: assign("want", ether.PowerOfTwo(2*p.Flows)) +
				`[ "$(sysctl -n net.pf.states_hashsize)" -ge "$want" ] || absent "set net.pf.states_hashsize to $want in dut.boot"`})
	}
	return nil
}

func (f freePF) askState(q *query) {
	f.pf.askState(q)
	q.add("pf zones", "vmstat -z | grep '^pf state'")
}

func (f freePF) readState(c Counters, s map[string]string) {
	f.pf.readState(c, s)
	for z := range zones(s["pf zones"]) {
		c[StateBytes] += z.bytes
	}
}

type openPF struct{ pf }

func (openPF) modules(*plan) []Change { return nil }

func (f openPF) load(p *plan, spec ruleset.Spec) error {
	f.add(p, spec, ruleset.PF(spec, true), "pfctl", "-f", "-") // it can't load options alone
	return nil
}
