package answers

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

func newDesk(t testing.TB) *desk.Desk {
	testenv.Root(t)
	testenv.Tool(t, "nft")
	testenv.Tool(t, "tc")
	return desk.New(t)
}

// run gates an experiment on its doubts alone.
func run(d *desk.Desk, experiment string, flags ...string) *desk.Job {
	d.Write("x.toml", experiment)
	d.Check(os.RemoveAll(d.Path("out")))
	return d.Start(append([]string{"run", "x.toml", "--out=out", "--json", "--fail-if-slower=100%"}, flags...)...)
}

// real writes the device's rules, and returns its case.
func (s specimen) real(d *desk.Desk, name string, t traffic) string {
	chance := func(share float64) string {
		return fmt.Sprintf("meta mark 0 meta l4proto %s numgen random mod 1000 <= %.0f ", t.protocol(), 1000*share-1)
	}
	var forward, egress []string
	for i := range int(40 * (s.cost - 1)) {
		forward = append(forward, fmt.Sprintf("th dport %d drop", 100+i))
	}
	add := func(chain *[]string, share float64, rule string) {
		if share > 0 {
			*chain = append(*chain, rule)
		}
	}
	add(&forward, s.loss, chance(s.loss)+"drop")
	add(&forward, s.blocked, fmt.Sprintf("jhash %s saddr . th sport mod 1000 seed 1 < %.0f drop", t.family(), 1000*s.blocked))
	if s.queue == 0 {
		add(&forward, s.limit, fmt.Sprintf("limit rate over %.0f/second burst %.0f packets drop", s.limit, s.bucket/t.length()))
	}
	add(&egress, s.rewritten, chance(s.rewritten)+s.rewrite.statement)
	add(&egress, s.damaged, chance(s.damaged)+s.damage.statement)
	add(&egress, s.copies, chance(s.copies)+`meta mark set 1 dup to "out0"`)
	d.Write(name+".nft", fmt.Sprintf(`table inet f {
 chain c { type filter hook forward priority 0
%s
 }
}
table netdev e {
 chain c { type filter hook egress device "out0" priority 0
%s
 }
}
`, strings.Join(forward, "\n"), strings.Join(egress, "\n")))
	text := fmt.Sprintf("[[case]]\nname = '%s'\ndut.ruleset = '%[1]s.nft'\n", name)
	if s.queue > 0 {
		text += fmt.Sprintf("steps.dut.startup = 'tc qdisc add dev out0 root tbf rate %.0f burst %.0f limit %.0f'\n", 8*s.limit*t.length(), s.bucket, s.queue)
	}
	return text
}

// specimensOf returns an experiment that sets them against a plain device.
func specimensOf(d *desk.Desk, load traffic, specimens []specimen) string {
	text := load.keys() + specimen{cost: 1}.real(d, "plain", load)
	for i, s := range specimens {
		text += s.real(d, fmt.Sprint(i), load)
	}
	return text
}

// noise is the doubts that a shared machine can give any device.
var noise = []results.Code{results.BusyCPU, results.Stall}

// measure runs specimens against a plain device, and judges the answers.
func measure(t testing.TB, d *desk.Desk, total *tally, load traffic, specimens []specimen, keys string, flags ...string) *summary.Summary {
	t.Helper()
	job := run(d, keys+"\n"+specimensOf(d, load, specimens), flags...)
	if status := job.Wait(); status != 0 && status != 3 {
		t.Fatal(job.Stderr())
	}
	s, faulty := job.Summary(), false
	for i, c := range s.Cases[1:] {
		if mistake := total.add(specimens[i], c, specimens[i].limit, noise...); mistake != "" {
			t.Errorf("%+v: %s", load, mistake)
		}
		faulty = faulty || specimens[i].owed() != nil
	}
	if tripped := job.Wait() == 3; tripped != faulty {
		t.Errorf("%+v: the gate tripped: %v\n%s", load, tripped, job.Stderr())
	}
	return s
}

// Without root the sink is another, and the device shares the generator's core.
func TestFaultsInOneFrameOfTwenty(t *testing.T) {
	for _, c := range []struct {
		traffic
		nobody bool
	}{{traffic{ip: 4}, false}, {traffic{ip: 6, tcp: true}, false}, {traffic{ip: 4, tcp: true}, true}, {traffic{ip: 6}, true}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			d := newDesk(t)
			specimens := []specimen{{cost: 2}, {cost: 1, blocked: 0.05}, {cost: 1, loss: 0.05}, {cost: 1, copies: 0.05}}
			for _, e := range damages(c.traffic) {
				specimens = append(specimens, specimen{cost: 1, damaged: 0.05, damage: e})
			}
			for _, e := range rewrites(c.traffic) {
				specimens = append(specimens, specimen{cost: 1, rewritten: 0.05, rewrite: e})
			}
			if c.nobody { // to whom newer kernels refuse rules that edit frames
				d, specimens = d.AsNobody(), specimens[:4]
			}
			s := measure(t, d, new(tally), c.traffic, specimens, "", "--rounds=1", "--duration=25ms")
			desk.BalancedExactly(t, s)
			if want := map[bool]string{false: "bpf", true: "af_packet"}[c.nobody]; s.Cases[0].Facts["sink"] != want {
				t.Errorf("the sink is not %s: %v", want, s.Cases[0].Facts)
			}
		})
	}
}

func TestLimitersReadTheirTrueRate(t *testing.T) {
	specimens := []specimen{
		{cost: 1, limit: 60_000, bucket: 1 << 20},
		{cost: 1, limit: 60_000, bucket: 1 << 20, queue: 20 << 10},
		{cost: 1, limit: 60_000, bucket: 64 << 10, queue: 10 << 20},
	}
	d := newDesk(t)
	experiment := specimensOf(d, traffic{ip: 4, rate: 150_000}, specimens)
	desk.Insist(t, func() []*summary.Case {
		return run(d, experiment, "--rounds=2", "--duration=200ms").Completes().Cases
	}, func(c *summary.Case) string {
		if c.Name == "plain" {
			return desk.Unless(c.Facts["memory"] == "", "it has the facts %v", c.Facts)
		}
		// Two rounds seldom settle a verdict, so none is asked for.
		right := math.Abs(*c.Median/60_000-1) <= 0.05 && c.Limit == results.LimitDUT && c.Facts["memory"] != ""
		return desk.Unless(right, "it reads %.0f pps, with the limit %s and the facts %v", *c.Median, c.Limit, c.Facts)
	})
}

// BenchmarkRealDevices is the search for wrong answers among devices made of nftables and tc.
func BenchmarkRealDevices(b *testing.B) {
	var total tally
	for seed := range uint64(8) {
		r := rand.New(rand.NewPCG(seed, 40))
		load := randomTraffic(r)
		var specimens []specimen
		for range 5 {
			specimens = append(specimens, randomSpecimen(r, load, false))
		}
		measure(b, newDesk(b), &total, load, specimens, "", "--rounds=3", "--duration=300ms")
	}
	b.Log(strings.Join(total.doubts, "\n"))
	b.ReportMetric(0, "ns/op")
	for unit, n := range map[string]int{"devices": total.devices, "wrong": total.wrong, "sound": total.sound, "sound-but-doubted": total.doubted} {
		b.ReportMetric(float64(n), unit)
	}
}

// BenchmarkLimiters tries the corners of buckets and queues, alone and in turns.
func BenchmarkLimiters(b *testing.B) {
	const limit = 50_000
	var specimens []specimen
	for _, bucket := range []float64{4 << 10, 1 << 20} {
		for _, queue := range []float64{0, 20 << 10, 10 << 20} {
			specimens = append(specimens, specimen{cost: 1, limit: limit, bucket: bucket, queue: queue})
		}
	}
	worst := 0.0
	for _, rate := range []float64{0, 2.4 * limit} {
		for _, keys := range []string{"", "measure.alone = true"} {
			s := measure(b, newDesk(b), new(tally), traffic{ip: 4, rate: rate}, specimens, keys, "--rounds=3", "--duration=300ms")
			for _, c := range s.Cases[1:] {
				worst = max(worst, *c.Median/limit-1, 1-*c.Median/limit)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*worst, "worst-%-off")
}
