package experiment

import (
	"fmt"
	"strings"
	"testing"

	"twice/internal/base/fault"
	"twice/internal/packet/capture"
)

// repeated fills in a format with each number from 1 to n.
func repeated(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i+1)
	}
	return text.String()
}

func TestLimitsHoldInCombination(t *testing.T) {
	const inAll = "limit of 1,000,000 in all"
	cases := "vars.a = [" + repeated("%d,", 100) + "]\nvars.b = [" + repeated("%d,", 100) + "]\n"
	for name, c := range map[string]struct{ text, want string }{
		"variables":  {cases + repeated("vars.v%d = 1\n", 200), inAll},
		"steps":      {cases + "steps.dut.run = [" + repeated("'echo %d',", 200) + "]", inAll},
		"hosts":      {cases + repeated("host.h%d.nic.ring = 1\n", 200), inAll},
		"long value": {cases + "vars.v = ['" + strings.Repeat("x", 20_000) + "']", inAll},
		"tables":     {repeated("vars.v%d = 1\n", 1100) + repeated("[[case]]\nname = 'c%d'\n", 1100), inAll},
		"streams":    {repeated("traffic.streams.s%d.flows = 1\n", 16), "more than 16 streams"},
		"goals":      {"measure.kind = 'throughput'\nmeasure.loss = [" + repeated("'%d%%',", 33) + "]", "more than 32 goals"},
	} {
		if _, err := Parse("x.toml", ".", []byte(c.text)); fault.Of(err) != fault.Input || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := ParseChoices("x.toml", ".", []byte(repeated("vars.v%d = [1, 2]\n", 1100))); err == nil || !strings.Contains(err.Error(), inAll) {
		t.Errorf("choices: %v", err)
	}
	if e := mustParse(t, "vars.a = ["+repeated("%d,", MaxCases)+"]"); len(e.Cases) != MaxCases {
		t.Errorf("%d cases", len(e.Cases))
	}
}

func TestCasesShareTheFramesOfACapture(t *testing.T) {
	s := Stream{IP: 4, Capture: &capture.Mix{UDP: capture.Part{Frames: 1, Kept: []capture.Packet{{Size: 100}}}}}
	mixes := map[mixKey]*mix{}
	first, second := s.replayed(mixes)[0], s.replayed(mixes)[0]
	s.VLAN = 5
	if tagged := s.replayed(mixes)[0]; &first.Sizes[0] != &second.Sizes[0] || tagged.Sizes[0] != 104 {
		t.Errorf("sizes %v, %v and %v", first.Sizes, second.Sizes, tagged.Sizes)
	}
}
