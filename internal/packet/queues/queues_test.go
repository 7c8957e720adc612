package queues

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/testenv"
	"twice/internal/testenv/fuzz"
)

// counters writes twelve queues, so that their order as text is not their order.
func counters(formats ...string) (text string, want []uint64) {
	for q := range 12 {
		want = append(want, uint64(1000*q+7))
		for _, format := range formats {
			text += fmt.Sprintf(format+": %d\n", q, want[q])
		}
	}
	return text, want
}

func TestLinuxDrivers(t *testing.T) {
	const others = "NIC statistics:\n rx_packets: 5\n tx_queue_0_packets: 5\n rx_queue_0_bytes: 5\n veb.tc_1_rx_packets: 5\n rx_prio1_packets: 5\n rx0_lro_packets: 5\n"
	for driver, formats := range map[string][]string{
		"ixgbe": {"     rx_queue_%d_packets"}, "i40e": {"rx-%d.packets"}, "old i40e": {"rx-%d.rx_packets"},
		"mlx5": {"rx%d_packets"}, "ena": {"queue_%d_rx_cnt"}, "bnxt_en": {"     [%d]: rx_ucast_packets"},
		"be2net": {"rxq%d: rx_pkts"}, "veth": {"rx_queue_%d_xdp_packets"},
		"virtio_net": {"rx_queue_%d_packets", "rx_queue_%d_xdp_packets"},
	} {
		text, want := counters(formats...)
		if got := FromEthtool(ParseEthtool(others + text)); !slices.Equal(got, want) {
			t.Errorf("%s: got %v", driver, got)
		}
	}
	if got := FromEthtool(ParseEthtool(others + "rx_queue_99999999999_packets: 1\n")); got != nil {
		t.Errorf("without queues, got %v", got)
	}
}

func TestFreeBSDDrivers(t *testing.T) {
	const neighbour = "dev.ix.10.queue0.rx_packets: 5\ndev.ix.1.queue0.tx_packets: 5\n"
	for port, format := range map[string]string{
		"ix1": "dev.ix.1.queue%d.rx_packets", "igb0": "dev.igb.0.queue%d.rx_packets", "ixl2": "dev.ixl.2.pf.que%d.rx_packets",
		"bxe0": "dev.bxe.0.queue.%d.rx_pkts", "cxl3": "dev.cxl.3.rxq.%d.rxcsum", "cc0": "dev.cc.0.rxq.%d.rxcsum",
		"mce0": "dev.mce.0.rxstat%d.packets", "mlxen1": "hw.mlxen1.stat.rx_ring%d.packets", "oce0": "dev.oce.0.stats.rx.queue%d.rx_pkts",
	} {
		text, want := counters(format)
		r, err := readingOfSysctls(port, "kern.cp_times: 1 0 2 3 94 0 0 0 0 0 0 0 0 50 50\n"+neighbour+text, 0)
		if err != nil || !slices.Equal(r.PerQueue, want) || !slices.Equal(r.CPUs, []Ticks{{0, 3, 6, 100}, {2, 50, 50, 100}}) {
			t.Errorf("%s: got %v, %v", port, r, err)
		}
	}
	if _, err := readingOfSysctls("wan0", "kern.cp_times: 1 0 2 3 94\n", 0); fault.Of(err) != fault.Input {
		t.Errorf("a missing port gave %v", err)
	}
}

func TestARealDriverWithoutQueueCountersGivesNoRates(t *testing.T) {
	text, err := os.ReadFile(testenv.Corpus(t, "freebsd", "sysctl.12.1.txt"))
	if err != nil {
		t.Fatal(err)
	}
	if r, err := readingOfSysctls("em0", string(text), 0); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, %v", r, err)
	}
}

func TestUneven(t *testing.T) {
	for _, c := range []struct {
		perQueue []uint64
		want     string
	}{
		{nil, ""},
		{[]uint64{1e6}, ""},
		{[]uint64{900, 0}, ""},
		{[]uint64{11e4, 11e4, 11e4, 11e4, 10e4, 10e4}, ""}, // six queues on a table of 64
		{[]uint64{0, 1e6, 3, 0}, "receive queue 1 of 4 took 100% of the packets, where an even share is 25%, and 3 stood idle"},
		{[]uint64{7e5, 3e5}, "receive queue 0 of 2 took 70% of the packets, where an even share is 50%"},
	} {
		if got, uneven := Uneven(c.perQueue); got != c.want || uneven != (c.want != "") {
			t.Errorf("%v: got %q", c.perQueue, got)
		}
	}
}

func TestAFairHashOfTheDefaultFlowsIsEven(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		perQueue := make([]uint64, 8)
		for range 2000 {
			perQueue[random.IntN(8)] += 500
		}
		if message, uneven := Uneven(perQueue); uneven {
			t.Fatal(message)
		}
	}
}

func TestBetween(t *testing.T) {
	before := Reading{PerQueue: []uint64{10, 10}, Total: 20, CPUs: []Ticks{{0, 0, 0, 0}}}
	after := Reading{At: clock.Time(2 * time.Second), PerQueue: []uint64{9010, 1010}, Total: 10020, CPUs: []Ticks{{0, 100, 150, 200}, {1, 1, 1, 1}}}
	r := Between(before, after)
	if r.PPS != 5000 || r.Queues[0] != (QueueRate{0, 9000, 4500, 90}) || !r.Uneven || !slices.Equal(r.CPUs, []CPULoad{{0, 50, 75}}) {
		t.Errorf("got %+v", r)
	}
	if table := r.Table(); !strings.Contains(table, "4500  90.0% ####################     0        50%   75%") {
		t.Errorf("got\n%s", table)
	}
	after.PerQueue[1] = 3
	if r := Between(before, after); len(r.Queues) != 0 || r.PPS != 0 || !strings.Contains(r.Note, "reset") {
		t.Errorf("after a reset, got %+v", r)
	}
	after.PerQueue = before.PerQueue
	if r := Between(before, after); !strings.Contains(r.Note, "miss most") {
		t.Errorf("with dead counters, got %+v", r)
	}
}

func FuzzCounters(f *testing.F) {
	fuzz.Add(f, "  [3]: rx_ucast_packets: 12\nrx_queue_1_packets: 4\n")
	fuzz.Add(f, "kern.cp_times: 1 2 3 4 5\ndev.ix.0.queue3.rx_packets=18446744073709551615\n")
	f.Fuzz(func(t *testing.T, text string) {
		r, _ := readingOfSysctls("ix0", text, 1)
		for _, perQueue := range [][]uint64{FromEthtool(ParseEthtool(text)), r.PerQueue} {
			if len(perQueue) > MaxQueues {
				t.Errorf("%d queues", len(perQueue))
			}
			r.PerQueue = perQueue
			Between(Reading{PerQueue: make([]uint64, len(perQueue)), CPUs: r.CPUs}, r).Table()
		}
	})
}
