package remote

import (
	"slices"
	"testing"
	"time"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab/host"
	"twice/internal/testenv/sshlab"
)

// BenchmarkReleaseSpread reports how far apart three ssh hosts release a batch
// that is armed for one moment, last less first. Their clocks are shifted by
// amounts that Twice has to measure, and that the benchmark knows.
func BenchmarkReleaseSpread(b *testing.B) {
	names := []string{"source", "dut", "sink"}
	l := sshlab.New(b, sshlab.Options{Hosts: names, ShiftClocks: true})
	var agents []*host.Agent
	for _, name := range names {
		h, err := host.Dialer{Spec: &experiment.Host{Name: name, SSH: name, SSHConfig: l.SSHConfig}}.Dial(b.Context())
		if err != nil {
			b.Fatal(err)
		}
		defer h.Close()
		agents = append(agents, h.(*host.Agent))
	}
	var spreads []time.Duration
	for b.Loop() {
		for _, a := range agents {
			if err := a.SyncClock(b.Context()); err != nil {
				b.Fatal(err)
			}
		}
		at, starts := clock.Now().Add(30*time.Millisecond), make([]clock.Time, len(agents))
		err := each(agents, func(a *host.Agent) error {
			outcomes, err := a.Run(b.Context(), host.Batch{At: at, Commands: []host.Command{{Script: "sleep 0.01"}}})
			if err == nil {
				starts[slices.Index(agents, a)] = a.ToHost(outcomes[0].Started).Add(-l.Shift(a.Info().Name))
			}
			return err
		})
		if err != nil {
			b.Fatal(err)
		}
		spreads = append(spreads, slices.Max(starts).Sub(slices.Min(starts)))
	}
	slices.Sort(spreads)
	b.ReportMetric(float64(spreads[len(spreads)/2].Microseconds()), "µs-median")
	b.ReportMetric(float64(spreads[len(spreads)-1].Microseconds()), "µs-worst")
	b.ReportMetric(0, "ns/op")
}
