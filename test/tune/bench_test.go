package tune

import (
	"fmt"
	"maps"
	"testing"

	"twice/internal/command/tune"
	"twice/internal/testenv/desk"
)

// forwarding has six settings. Five can't touch forwarded UDP; the sixth is the
// number of rules, which go from 50 to the given number.
func forwarding(rules int) string {
	return fmt.Sprintf(`[dut]
rules = [50, %d]
sysctl."net.ipv4.tcp_sack" = [1, 0]
sysctl."net.ipv4.tcp_timestamps" = [1, 0]
sysctl."net.ipv4.tcp_syncookies" = [1, 0]
sysctl."net.ipv4.ip_default_ttl" = [64, 128]
sysctl."net.ipv4.icmp_ratelimit" = [1000, 500]

[measure]
duration = "100ms"
slice = "20ms"
`, rules)
}

// BenchmarkTune reports the share of runs in which tune is right, which should
// be at least 0.9. Run it on a quiet machine, with -benchtime 10x.
func BenchmarkTune(b *testing.B) {
	for _, c := range []struct {
		name       string
		experiment func(seed int) string
		want       map[string]any
	}{
		{"command/one-helps", func(seed int) string { return noisyCommand(seed, 1.1) }, map[string]any{"vars.c": 1.0}},
		{"command/none-helps", func(seed int) string { return noisyCommand(seed, 1) }, nil},
		{"forwarding/one-helps", func(int) string { return forwarding(30) }, map[string]any{"dut.rules": 30.0}},
		{"forwarding/none-helps", func(int) string { return forwarding(50) }, nil},
	} {
		b.Run(c.name, func(b *testing.B) {
			runs, right, trials := 0, 0, 0
			for b.Loop() {
				runs++
				r := desk.Output[tune.Result](start(desk.New(b), c.experiment(runs), "--json"))
				// A run that could not have seen a gain earns nothing for finding none.
				if trials += r.Trials; maps.Equal(r.Changes, c.want) && (c.want != nil || r.Blind == "") {
					right++
				} else {
					b.Log(r.Text())
				}
			}
			b.ReportMetric(float64(right)/float64(runs), "right/run")
			b.ReportMetric(float64(trials)/float64(runs), "trials/run")
		})
	}
}
