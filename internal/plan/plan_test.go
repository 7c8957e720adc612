package plan

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"twice/internal/experiment"
)

func family(baseline string, n int) []*experiment.Case {
	cases := []*experiment.Case{{Name: baseline}}
	for i := 1; i < n; i++ {
		cases = append(cases, &experiment.Case{Name: fmt.Sprint(baseline, i), Baseline: baseline})
	}
	return cases
}

func TestEveryCaseComesFirstAsOften(t *testing.T) {
	cases, first := family("a", 4), map[string]int{}
	for round := range 2000 {
		groups := Groups(Random(7, round), cases, 1)
		if again := Groups(Random(7, round), cases, 1); !reflect.DeepEqual(groups, again) {
			t.Fatal("one seed gave two orders")
		}
		first[groups[0][0].Name]++
	}
	for _, c := range cases {
		if n := first[c.Name]; n < 420 || n > 580 {
			t.Errorf("%s came first in %d of 2000 rounds", c.Name, n)
		}
	}
}

func TestGroupsKeepFamiliesTogetherAndLonersApart(t *testing.T) {
	loner := &experiment.Case{Name: "loner", Baseline: "a", Steps: map[string]experiment.Steps{"dut": {experiment.Run: {{Run: "true"}}}}}
	cases := slices.Concat(family("a", 3), family("b", 3), family("c", 2), []*experiment.Case{loner})
	for round := range 100 {
		groups := Groups(Random(1, round), cases, 5)
		if len(slices.Concat(groups...)) != len(cases) {
			t.Fatalf("round %d lost or repeated a case", round)
		}
		for _, g := range groups {
			for _, c := range g {
				withBaseline := c.Baseline == "" || slices.ContainsFunc(g, func(b *experiment.Case) bool { return b.Name == c.Baseline })
				if len(g) > 5 || c == loner && len(g) > 1 || c != loner && !withBaseline {
					t.Fatalf("round %d: %s is in a group of %d", round, c.Name, len(g))
				}
			}
		}
	}
}

func TestStepsThatChangeTheMachineRunAlone(t *testing.T) {
	for script, want := range map[string]bool{
		"nft -f $TWICE_TREE/rules.nft": false, "sysctl -w net.ipv4.ip_forward=1": false, "echo 1 > /proc/sys/net/ipv4/ip_forward": false,
		"sysctl net.core.bpf_jit_harden=$V": true, "echo 1 >/proc/sys/vm/drop_caches": true, "modprobe x y=$V": true,
		"echo $V > /sys/devices/system/cpu/cpu1/cpufreq/scaling_governor": true,
	} {
		if Alone(&experiment.Case{Steps: map[string]experiment.Steps{"dut": {experiment.Startup: {{Run: script}}}}}) != want {
			t.Errorf("%q: want %v", script, want)
		}
	}
}

func TestImagesAreInstalledOnceARound(t *testing.T) {
	cases := family("a", 9)
	for i, c := range cases {
		c.Device.Image = fmt.Sprint(i % 3)
	}
	orders := map[string]bool{}
	for round := range 20 {
		var images []string
		for _, g := range ByImage(Random(1, round), cases, "1") {
			images = append(images, g[0].Device.Image)
		}
		if images = slices.Compact(images); len(images) != 3 || images[0] != "1" {
			t.Fatalf("installs %v", images)
		}
		orders[fmt.Sprint(images)] = true
	}
	if len(orders) != 2 {
		t.Errorf("orders %v", orders)
	}
}

func TestTurnsAreFairAndNeverOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		drains := rapid.SliceOfN(rapid.Map(rapid.IntRange(0, 1e8), func(n int) time.Duration { return time.Duration(n) }), 1, 6).Draw(t, "drains")
		duration := time.Duration(rapid.IntRange(10, 100_000).Draw(t, "ms")) * time.Millisecond
		total, turns := make([]time.Duration, len(drains)), make([]int, len(drains))
		var free time.Duration
		for _, turn := range Turns(Random(1, 1), drains, duration, 20*time.Millisecond) {
			if turn.At < free {
				t.Fatalf("a turn starts at %v, while the last drains until %v", turn.At, free)
			}
			free = turn.At + turn.LeadIn + turn.Duration + drains[turn.Case]
			total[turn.Case] += turn.Duration
			turns[turn.Case]++
		}
		for i := range drains {
			if (duration-total[i]).Abs() > time.Microsecond || len(drains) == 1 && turns[i] != 1 {
				t.Fatalf("case %d has %v of %v in %d turns", i, total[i], duration, turns[i])
			}
		}
	})
}
