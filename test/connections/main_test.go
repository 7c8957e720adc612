// Package connections tests established and new connections, the kinds that open
// them, and realistic traffic, against the device's own table and counters.
package connections

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

func newDesk(t testing.TB) *desk.Desk {
	testenv.Root(t)
	testenv.Tool(t, "nft")
	testenv.Tool(t, "conntrack")
	return desk.New(t)
}

// collect has the device leave its table, its statistics and its rules' counters.
const collect = `steps.dut.collect = """
cd $TWICE_FILES
{ conntrack -L -f ipv4; conntrack -L -f ipv6; } >table 2>/dev/null
conntrack -S >statistics 2>/dev/null
nft list ruleset >rules"""
`

func run(d *desk.Desk, experiment string, flags ...string) *desk.Job {
	d.Write("x.toml", experiment)
	d.Check(os.RemoveAll(d.Path("out")))
	return d.Start(append([]string{"run", "x.toml", "--rounds=1", "--duration=40ms", "--out=out", "--json"}, flags...)...)
}

// left returns what the device of a case, counted from 0, has left.
func left(d *desk.Desk, i int, file string) string {
	return d.ReadOne(fmt.Sprintf("out/trials/%02d-*/round-01/files/dut/%s", i+1, file))
}

// sum adds up the numbers that a pattern's group matches.
func sum(text, pattern string) (total int) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		n, _ := strconv.Atoi(m[1])
		total += n
	}
	return total
}

// counted returns the packets of the rule that has a comment.
func counted(d *desk.Desk, i int, comment string) int {
	return sum(left(d, i, "rules"), `packets (\d+) [^\n]*comment "`+comment+`"`)
}

// firewall is a forward chain with these rules, which drops the rest.
func firewall(rules ...string) string {
	return "table inet f {\n chain forward {\n type filter hook forward priority 0; policy drop;\n" + strings.Join(rules, "\n") + "\n }\n}\n"
}

const known, outward = "ct state established accept", `iifname "in0" accept`

func nat(hook, rule string) string {
	return fmt.Sprintf("table inet n {\n chain c {\n type nat hook %s priority 0\n %s\n }\n}\n", hook, rule)
}
