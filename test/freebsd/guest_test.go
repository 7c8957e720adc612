//go:build linux

package freebsd

import (
	"fmt"
	"testing"

	"twice/internal/results"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/kernels"
)

func TestLinuxAgainstFreeBSDWithARealPFConf(t *testing.T) {
	image, key := disk(t)
	d := newDesk(t)
	d.Write("lab.toml", fmt.Sprintf("[hosts.dut.vm]\nargs = ['-accel', 'tcg']\nkey = %q\n", key))
	j := run(d, "run", fmt.Sprintf(`dut = { in = "em0", out = "em1" }
[[case]]
name = "Linux"
dut = { image = %q, stateful = true, nat = true }
[[case]]
name = "FreeBSD"
dut = { image = %q, ruleset = %q }`, kernels.Package(t, kernels.New), image, testenv.Corpus(t, "rulesets", "pf-simple-nat", "pf.conf")))
	s := j.Completes()
	t.Log(j.Stderr())
	forwarded(t, s)
	for _, c := range s.Cases {
		if !desk.Doubted(c, "emulated") || c.Delivery.Translation != results.TranslationOf(true, false) {
			t.Errorf("%s: %v, %+v", c.Name, c.Doubts, c.Delivery)
		}
	}
	if r := s.Cases[1].Rules; r == nil || r.Loaded != 5 || r.DecidedBy == nil || r.DecidedBy.Line != 12 {
		t.Errorf("%+v", r)
	}
	desk.Contains(t, d.Read("out/report.html"), "FreeBSD 1", "emulated")
}
