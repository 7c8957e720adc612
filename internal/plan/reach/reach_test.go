package reach

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"twice/internal/packet/probe"
	"twice/internal/plan/listing"
	"twice/internal/plan/rulefile"
	"twice/internal/testenv/fuzz"
)

const saved = `*raw
:PREROUTING ACCEPT [0:0]
-A PREROUTING -p udp -m udp --dport 53 -j CT --notrack
COMMIT
*nat
:PREROUTING ACCEPT [0:0]
:POSTROUTING ACCEPT [0:0]
-A PREROUTING -i wan -p tcp -m tcp --dport 80 -m addrtype --dst-type LOCAL -j DNAT --to-destination 10.0.0.5:8080
-A POSTROUTING -s 10.0.0.0/24 -o wan -j SNAT --to-source 192.0.2.1-192.0.2.4
COMMIT
*filter
:FORWARD DROP [0:0]
:in - [0:0]
-A FORWARD -m state --state RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -i lan+ -j MARK --set-xmark 0x1/0xff
-A FORWARD -m mark --mark 0x1 -m comment --comment -j -g in
-A FORWARD -d 10.0.0.5/32 -p tcp -m multiport --dports 8080,9000:9010 -m limit --limit 1/sec -j ACCEPT
-A in -s 10.0.0.0/24 -p icmp -m icmp --icmp-type 3/4 -j RETURN
-A in -s 10.0.0.0/24 -j ACCEPT
COMMIT
`

func modelOf(t *testing.T, ip int, rules *listing.Ruleset) *Model {
	ports, err := Ports(nil, rules)
	if err != nil {
		t.Skip(err)
	}
	m := NewSpace(ip, ports).Model(rules)
	m.Guess(m)
	return m
}

func TestProbesComeThroughTranslationsAndMarks(t *testing.T) {
	m := modelOf(t, 4, listing.IPTables(saved, 4))
	var got []string
	for _, p := range m.Witnesses() {
		got = append(got, fmt.Sprint(m.Ports[p.In].Name, " ", p.Src, " ", m.Ports[p.Out].Name, " ", p.Dst, " ", p.Own, " ", p.Protocol, " ", p.DstPort, " ", p.Type, p.Code))
	}
	for _, want := range []string{
		"wan 198.51.100.10 lan0 198.51.100.1 true 6 80 0 0", "lan0 10.0.0.10 wan 198.51.100.21 false 6 443 0 0", "lan0 10.0.0.10 wan 198.51.100.21 false 1 0 3 4",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("no %q in\n%s", want, strings.Join(got, "\n"))
		}
	}
}

// Rules of ports alone are simple enough to follow by hand.
func TestUnlikeFindsADifferenceExactlyWhereThereIsOne(t *testing.T) {
	type rule struct {
		low, high int
		accept    bool
	}
	passes := func(rules []rule, port int) bool {
		i := slices.IndexFunc(rules, func(r rule) bool { return r.low <= port && port <= r.high })
		return i >= 0 && rules[i].accept
	}
	random, differing := rand.New(rand.NewPCG(3, 3)), 0
	space := NewSpace(4, []probe.Port{{Name: "a"}, {Name: "b"}})
	model := func(rules []rule) *Model {
		text := "*filter\n:FORWARD DROP [0:0]\n-A FORWARD -m state --state ESTABLISHED -j ACCEPT\n"
		for _, r := range rules {
			text += fmt.Sprintf("-A FORWARD -p udp -m udp --dport %d:%d -j %s\n", r.low, r.high, map[bool]string{true: "ACCEPT", false: "DROP"}[r.accept])
		}
		return space.Model(listing.IPTables(text, 4))
	}
	for range 100 {
		var before []rule
		for range 6 {
			low := 1 + random.IntN(30)
			before = append(before, rule{low, low + random.IntN(10), random.IntN(2) == 0})
		}
		after, i := slices.Clone(before), random.IntN(5)
		after[i], after[i+1] = after[i+1], after[i]
		var want []uint16
		for port := range 50 {
			if passes(before, port) != passes(after, port) {
				want = append(want, uint16(port))
			}
		}
		got := model(before).Unlike(model(after))
		differing += min(1, len(want))
		if (len(got) == 0) != (len(want) == 0) || slices.ContainsFunc(got, func(p probe.Packet) bool { return !slices.Contains(want, p.DstPort) }) {
			t.Fatalf("%v and %v differ at %v, not at %+v", before, after, want, got)
		}
	}
	if differing < 5 || differing > 95 {
		t.Errorf("%d of 100 swaps made a difference, which tests little", differing)
	}
}

func TestPortsCoverNamesAndPatterns(t *testing.T) {
	ports, _ := Ports([]rulefile.Interface{{Name: "eth", Wildcard: true}, {Name: "eth0"}, {Name: "in", Wildcard: true}, {Name: "a b"}})
	if got := fmt.Sprint(ports); got != "[{eth1 0 false} {eth0 0 false} {in0 0 false} {near0 0 true} {out0 0 true}]" {
		t.Error(got)
	}
}

// Whatever a listing holds, each probe that comes of it can be sent, and is known again.
func FuzzListings(f *testing.F) {
	asJSON, _ := os.ReadFile("testdata/office.json")
	asText, _ := os.ReadFile("testdata/office.txt")
	fuzz.Add(f, string(asJSON))
	fuzz.Add(f, saved)
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := listing.NFTables([]byte(text), string(asText))
		if err != nil {
			rules = listing.IPTables(text, 4)
		}
		m := modelOf(t, 4+len(text)%2*2, rules)
		for _, p := range slices.Concat(m.Witnesses(), m.Edges()) {
			_, bytes := p.At(probe.Opening, probe.Arrival{}, 7)
			if got, ok := p.Recognize(bytes, 7); !ok || got.Packet != p || max(p.In, p.Out) >= len(m.Ports) {
				t.Fatalf("%+v is read back as %+v", p, got)
			}
		}
	})
}
