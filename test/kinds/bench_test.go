//go:build linux

package kinds

import (
	"strings"
	"testing"
	"time"

	"twice/internal/results"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

// BenchmarkThroughput finds the throughput of a device that carries 50,000 packets a second.
func BenchmarkThroughput(b *testing.B) {
	testenv.Binary(b)
	for b.Loop() {
		began := time.Now()
		c := measure(b, "", limiter(50_000, 100)+`measure = { kind = "throughput", loss = "0.5%" }`).Cases[0]
		near(b, "the throughput", *c.Median, 50_000, 0.03)
		if took := time.Since(began); took > time.Minute || c.Limit != results.LimitDUT {
			b.Errorf("limit %s after %v", c.Limit, took)
		}
		b.ReportMetric(*c.Median, "pps")
		b.ReportMetric(desk.Median(b, c, "lower-bound"), "lower-pps")
		b.ReportMetric(desk.Median(b, c, "upper-bound"), "upper-pps")
	}
}

// BenchmarkLatency times a full queue that drains in 80 ms.
func BenchmarkLatency(b *testing.B) {
	for b.Loop() {
		c := measure(b, "", fullQueue).Cases[0]
		near(b, "the median delay", *c.Median, 80e6, 0.1)
		b.ReportMetric(*c.Median/1e6, "p50-ms")
	}
}

// BenchmarkRFC2544 runs the RFC's own durations on a slow link, in 90 s.
func BenchmarkRFC2544(b *testing.B) {
	for b.Loop() {
		began := time.Now()
		c := overSSH(b, "1Mbps", `measure = { kind = "throughput", rfc2544 = true }`)
		if fact := c.Facts["rfc2544"]; !strings.HasPrefix(fact, "conforms") || c.Limit != results.LimitLink || time.Since(began) < 67*time.Second {
			b.Errorf("limit %s after %v: %s", c.Limit, time.Since(began), fact)
		}
		b.ReportMetric(*c.PercentLineRate, "%-of-line-rate")
	}
}
