package firewall

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	"twice/internal/packet/probe"
	"twice/internal/summary"
)

// The load's source ports are those that Linux gives its clients.
const firstClientPort, lastClientPort = 32768, 60999

const usualRounds = 6

// literal writes strings and lists of them, for which JSON's form is TOML's too.
func literal(v any) []byte {
	text, _ := json.Marshal(v)
	return text
}

// Measurable reports whether there is a main path.
func (q *Inquiry) Measurable() bool { return q.main != nil }

// Experiment returns the file that measures the main path without a firewall, and with each.
// Its title asks for the cost only if the file is going to be measured.
func (q *Inquiry) Experiment(measured bool) []byte {
	title := "What does " + q.last().name + " pass?"
	switch {
	case len(q.subjects) == 2:
		title = "What changes from " + q.subjects[0].name + " to " + q.last().name + "?"
	case measured:
		title = "What does " + q.last().name + " pass, and what does it cost?"
	}
	return q.experiment(title, usualRounds, true, q.subjects)
}

func (q *Inquiry) experiment(title string, rounds int, bare bool, subjects []*subject) []byte {
	text := fmt.Appendf(nil, "title = %s\n", literal(title))
	if p := q.main; p != nil {
		src, dst := wider(q.wish.Src, p.Src), wider(q.wish.Dst, p.Dst)
		if p.Own {
			dst = p.Dst.String()
		}
		text = fmt.Appendf(text, `
[measure]
rounds = %d
duration = "250ms"

[traffic]
src = %q
dst = %q
protocol = %q
src_port = "%d-%d"
dst_port = %d
state = %s

[dut]
in = %s
out = %s
`, rounds, src, dst, probe.ProtocolName(p.Protocol), firstClientPort, lastClientPort, p.DstPort,
			strings.ReplaceAll(string(literal(q.states)), ",", ", "), literal(q.ports[p.In].Name), literal(q.ports[p.Out].Name))
	}
	if bare {
		text = fmt.Appendf(text, "\n[[case]]\nname = %q\n", summary.NoFirewall)
	}
	for _, s := range subjects {
		path, _ := filepath.Abs(s.file.Path)
		text = fmt.Appendf(text, "\n[[case]]\nname = %s\ndut.ruleset = %s\n", literal(s.name), literal(path))
		if q.main != nil && q.main.Own { // on the smallest link, so that the forward's target lies beyond it
			text = fmt.Appendf(text, "dut.in_address = %q\n", netip.PrefixFrom(q.main.Dst, q.main.Dst.BitLen()-1))
		}
	}
	return text
}

// wider returns the user's prefix, or else the probe's address.
func wider(wished netip.Prefix, a netip.Addr) string {
	if wished.IsValid() && !wished.IsSingleIP() {
		return wished.String()
	}
	return a.String()
}
