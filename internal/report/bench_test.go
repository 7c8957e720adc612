package report

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
)

// store writes a results folder of 100 cases, with 20 to 40 slices a trial.
func store(b *testing.B, trials int) string {
	const cases = 100
	sim := simulate("Scale", results.Axis{Key: "dut.rules"}, results.Axis{Key: "vars.mode"})
	for i := range cases {
		sim.add(fmt.Sprint("rules=", i/10, " mode=m", i%10), fmt.Sprint("rules=0 mode=m", i%10), 0, 0, nil, i/10, fmt.Sprint("m", i%10))
	}
	folder, err := results.Create(b.TempDir(), sim.Manifest)
	if err != nil {
		b.Fatal(err)
	}
	defer folder.Close()
	for round := 1; round <= trials/cases; round++ {
		var batch []*results.Trial
		for i, c := range sim.Cases {
			t := forwarded(sim, c.Name, round, sim.near(1e6-5e3*float64(i), 0.02), 20+sim.noise.IntN(21))
			t.Counters = map[string]map[string]uint64{
				"dut":    {"in.rx_packets": uint64(t.Ledger.Received), "out.tx_packets": uint64(t.Ledger.Received), "in.rx_dropped": 0},
				"source": {"port.tx_packets": uint64(t.Ledger.Offered)}, "sink": {"port.rx_packets": uint64(t.Ledger.Received)},
			}
			batch = append(batch, t)
		}
		if err := folder.Append(batch...); err != nil {
			b.Fatal(err)
		}
	}
	return folder.Dir
}

// BenchmarkReport times the whole command 'twice report --format html' on a
// stored folder, and gives the peak memory of its process.
func BenchmarkReport(b *testing.B) {
	twice := testenv.Binary(b)
	var small float64
	for _, trials := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("trials=", trials), func(b *testing.B) {
			dir, peak := store(b, trials), 0.0
			for b.Loop() {
				cmd := exec.Command(twice, "report", dir, "--format", "html")
				cmd.Stderr = os.Stderr
				if err := cmd.Run(); err != nil {
					b.Fatal(err)
				}
				peak = max(peak, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss))
			}
			if runtime.GOOS != "darwin" { // which counts bytes
				peak *= 1024
			}
			b.ReportMetric(peak/1e6, "peak-MB")
			if each := b.Elapsed().Seconds() / float64(b.N); trials == 10_000 {
				small = each
			} else if small > 0 {
				b.ReportMetric(each/small, "times-10000")
			}
		})
	}
}

// BenchmarkRender leaves out the reading of the folder.
func BenchmarkRender(b *testing.B) {
	s, err := summary.Load(store(b, 10_000))
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if err := Write(io.Discard, "html", s); err != nil {
			b.Fatal(err)
		}
	}
}
