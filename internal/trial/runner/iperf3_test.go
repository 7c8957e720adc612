package runner_test

import (
	"os"
	"strings"
	"testing"

	"twice/internal/testenv/memlab"
)

// The output is that of iperf 3.9, whose client first comes too early.
func TestOldIperf3IsAwaitedAndCountedBothWays(t *testing.T) {
	b := newBench(t, "measure = { kind = 'iperf3', rounds = 1 }\ntraffic.direction = 'both'")
	clients := 0
	b.lab.Shell = func(c memlab.Call) (string, error) {
		if !strings.Contains(c.Script, "--bidir") {
			return "", nil
		}
		name := "3.9-tcp-bidir.txt"
		if clients++; clients < 3 {
			name = "3.9-refused.txt"
		}
		output, err := os.ReadFile("../../results/foreign/testdata/iperf3/" + name)
		return string(output), err
	}
	b.near("goodput", *b.completes().Cases[0].Median, 7702493+7950461, 1e-6)
}
