package runner_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"twice/internal/experiment"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/testenv"
	"twice/internal/testenv/memlab"
)

func TestEveryKindFindsWhatItsDeviceDoes(t *testing.T) {
	const capacity, queue, table = 400_000, 1000, 654_321
	wants := map[string]struct {
		keys, replay string // replay is a real program's output
		metric       string
		value, share float64
		limit        results.Limit
	}{
		"forwarding": {metric: "forwarded", value: capacity, share: 0.001, limit: results.LimitDUT},
		"throughput": {metric: "throughput", value: capacity + queue, share: 0.006, limit: results.LimitDUT},
		"loss":       {metric: "peak-forwarded", value: capacity, share: 0.001, limit: results.LimitDUT},
		"latency":    {keys: "traffic.rate = '10kpps'", metric: "latency", value: 80_000, share: 0.001},
		// The device forwards a fifth of a burst while it is arriving.
		"burst":       {metric: "burst", value: queue / (1 - capacity/memlab.GeneratorRate), share: 0.02, limit: results.LimitDUT},
		"connections": {metric: "connections", value: capacity + queue, share: 0.006, limit: results.LimitDUT},
		"capacity":    {metric: "capacity", value: table, share: 0.001, limit: results.LimitDUT},
		"iperf3":      {replay: "iperf3-3.0.7-tcp.json", metric: "goodput", value: 154521000, share: 0.001},
		"netperf":     {replay: "netperf-udp-rr-histogram.txt", metric: "transactions", value: 2217.06, share: 0.001},
		// The time is this machine's own, so no value is known.
		"syscall": {keys: "measure.duration = '10ms'", metric: "syscall"},
		"command": {keys: "measure.command = { run = 'bench', pattern = '([0-9.]+) ops' }", metric: "command", value: 12.5},
	}
	for _, kind := range experiment.Kinds {
		t.Run(kind.Name, func(t *testing.T) {
			want := wants[kind.Name]
			b := newBench(t, "measure.rounds = 1\nmeasure.kind = '"+kind.Name+"'\n"+want.keys)
			b.lab.Device = func(*experiment.Case, int) memlab.Device {
				return memlab.Device{Capacity: capacity, Queue: queue, Table: table, Delay: 80 * time.Microsecond}
			}
			output := []byte("12.5 ops\n")
			if want.replay != "" {
				var err error
				output, err = os.ReadFile(testenv.Corpus(t, "iperf", want.replay))
				b.check(err)
			}
			b.lab.Shell = func(c memlab.Call) (string, error) {
				if strings.Contains(c.Script, "command -v") {
					return "", nil
				}
				return string(output), nil
			}
			c := b.completes().Cases[0]
			if c.Metric.Metric != want.metric || c.Limit != want.limit || *c.Median <= 0 {
				t.Fatalf("%s is %g with the limit %q", c.Metric.Metric, *c.Median, c.Limit)
			}
			if want.value > 0 {
				b.near(want.metric, *c.Median, want.value, want.share)
			}
			if kind.Frames && (len(c.Doubts) > 0 || c.Ledger.Unexplained != 0) {
				t.Errorf("doubts %v, ledger %+v", c.Doubts, c.Ledger)
			}
		})
	}
}

func TestConnectionsThatRareLossesHoldDownAreDoubted(t *testing.T) {
	b := newBench(t, "measure = { rounds = 1, kind = 'connections' }")
	b.lab.Device = func(*experiment.Case, int) memlab.Device {
		return memlab.Device{Capacity: 400_000, Queue: 1000, Table: 1e6, Loss: 5e-5}
	}
	c := b.completes().Cases[0]
	overloaded := func(d results.Doubt) bool {
		return d.Code == results.Erratic && strings.Contains(d.Message, "under overload")
	}
	if *c.Median > 200_000 || !slices.ContainsFunc(c.Doubts, overloaded) {
		t.Errorf("%.0f %s, with the doubts %v", *c.Median, c.Unit, c.Doubts)
	}
}

func TestEachShapeOfPathIsAccountedFor(t *testing.T) {
	b := newBench(t, `measure.rounds = 2
[[case]]
name = "wire"
dut.mode = "wire"
[[case]]
name = "receive"
dut.mode = "receive"
[[case]]
name = "both ways"
traffic.direction = "both"
[[case]]
name = "blocks"
traffic = { rate = "1kpps", streams.scan = { dst_port = 23, expect = "drop" } }
[[case]]
name = "leaks"
traffic = { rate = "1kpps", streams.scan = { dst_port = 24, expect = "drop" } }`)
	b.lab.Device = func(*experiment.Case, int) memlab.Device {
		return memlab.Device{Capacity: 5e5, Drops: func(s path.Stream) bool { return s.DstPort[0] == 23 }}
	}
	for i, c := range b.completes().Cases {
		b.near(c.Name, *c.Median, []float64{memlab.GeneratorRate, 5e5, 1e6, 1000, 1000}[i], 0.001)
		limit := []results.Limit{results.LimitGenerator, results.LimitDUT, results.LimitDUT, results.LimitRate, results.LimitRate}[i]
		if c.Limit != limit || c.Ledger.Unexplained != 0 || c.Doubts.Has(results.FirewallLeak) != (c.Name == "leaks") {
			t.Errorf("%s: limit %s, ledger %+v, doubts %v", c.Name, c.Limit, c.Ledger, c.Doubts)
		}
	}
}
