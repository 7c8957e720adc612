package device

import (
	"fmt"
	"strings"
	"testing"

	"twice/internal/packet/driver"
)

// card is what Linux's tools print about a port. No card was at hand: each is
// written from its driver's source, with every counter that the event moves.
type card struct {
	driver                string
	dropped, missed, fifo int    // the kernel's counters
	stats                 string // 'ethtool -S', with ; for a new line
	queues                int
	hashTable             string
}

func (c card) read(t *testing.T) Counters {
	link := fmt.Sprintf("RX: bytes packets errors dropped missed mcast\n0 0 0 %d %d 0\nRX errors: length crc frame fifo overrun\n0 0 0 %d 0\n", c.dropped, c.missed, c.fifo)
	got, err := ParseCount(Linux, []string{"p"}, output("dev", "p: 0 0 0 0 0 0 0 0 0 70 0 0 0 0 0 0\n", "link p", link,
		"driver p", "driver: "+c.driver, "ethtool p", strings.ReplaceAll(c.stats, ";", "\n"),
		"queues p", strings.Repeat("rx-0 tx-0 ", c.queues), "hash p", c.hashTable))
	check(t, err)
	return got
}

// sinceZero returns the change from a reading of zeros.
func sinceZero(t *testing.T, after Counters) Counters {
	before := Counters{}
	for key := range after {
		before[key] = 0
	}
	change, err := after.Since(before)
	check(t, err)
	return change
}

// In each, 900 frames found a ring full, and 100 the card's own buffer.
func TestEachLostFrameCountsOnce(t *testing.T) {
	for name, c := range map[string]card{
		"ixgbe":      {driver: "ixgbe", missed: 100, stats: "rx_missed_errors: 100;rx_no_dma_resources: 900;rx_no_buffer_count: 7"},
		"i40e":       {driver: "i40e", dropped: 3, missed: 900, stats: "rx_dropped: 0;rx_missed_errors: 900;port.rx_discards: 100"},
		"older i40e": {driver: "i40e", dropped: 903, stats: "rx_dropped: 900;port.rx_dropped: 0;port.rx_discards: 100"},
		"ice":        {driver: "ice", dropped: 903, stats: "rx_dropped: 900;rx_dropped.nic: 100"},
		"iavf":       {driver: "iavf", dropped: 1003, stats: "rx_discards: 1000"},
		"idpf":       {driver: "idpf", dropped: 1000},
		"igb":        {driver: "igb", missed: 100, fifo: 1000, stats: "rx_missed_errors: 100;rx_fifo_errors: 1000;rx_queue_0_drops: 900"},
		"igc":        {driver: "igc", missed: 100, fifo: 1000},
		"e1000e":     {driver: "e1000e", missed: 1000, stats: "rx_missed_errors: 1000;rx_no_buffer_count: 900"},
		"mlx5":       {driver: "mlx5_core", missed: 900, stats: "rx_out_of_buffer: 900;rx_discards_phy: 100"},
		"older mlx5": {driver: "mlx5_core", dropped: 900, stats: "rx_out_of_buffer: 900;rx_discards_phy: 100"},
		"bnxt":       {driver: "bnxt_en", missed: 1000, stats: "[0]: rx_discards: 1000;rx_total_ring_discards: 1000"},
		"sfc":        {driver: "sfc", dropped: 900, fifo: 100, stats: "port_rx_nodesc_drops: 900;port_rx_overflow: 100"},
		"ena":        {driver: "ena", dropped: 1000},
		"r8169":      {driver: "r8169", missed: 1000, stats: "rx_missed: 1000"},
		"unknown":    {driver: "tg3", missed: 1000},
	} {
		if got := sinceZero(t, c.read(t))["p"+RxMissed]; got != 1000 {
			t.Errorf("%s lost %d", name, got)
		}
	}
	for unit, sysctls := range map[string]map[string]string{
		"em0":  {"dev.em.0.mac_stats.missed_packets": "1000"},
		"ix0":  {"dev.ix.0.mac_stats.rx_missed_packets": "1000"},
		"mce0": {"idrop": "900", "dev.mce.0.vstats.rx_out_of_buffer": "900", "dev.mce.0.pstats.in_discards": "100"},
		"ice0": {"idrop": "900", "dev.ice.0.hw.mac.rx_discards": "100"},
		"cxl0": {"idrop": "1000", "dev.cxl.0.stats.rx_ovflow0": "1000"},
	} {
		c := Counters{"p" + RxMissed: number(sysctls["idrop"])}
		c.AddSysctls("p", unit, sysctls)
		if got := sinceZero(t, c)["p"+RxMissed]; got != 1000 {
			t.Errorf("%s lost %d", unit, got)
		}
	}
}

func TestNarrowCountersWrapByThemselves(t *testing.T) {
	for name, stats := range map[string][2]string{
		"r8169":     {"rx_missed: 65000", "rx_missed: 464"},
		"mlx5_core": {"rx_out_of_buffer: 4294967000;rx_discards_phy: 9000000000", "rx_out_of_buffer: 604;rx_discards_phy: 9000000100"},
	} {
		change, err := card{driver: name, stats: stats[1]}.read(t).Since(card{driver: name, stats: stats[0]}.read(t))
		if got := change["p"+RxMissed]; err != nil || got != 1000 {
			t.Errorf("%s lost %d, %v", name, got, err)
		}
	}
}

func TestZeroCopyFramesCountAsSent(t *testing.T) {
	for name, want := range map[string]uint64{"mlx5_core": 1070, "ice": 70} {
		equal(t, sinceZero(t, card{driver: name, stats: "tx_xsk_xmit: 1000"}.read(t))["p"+TxPackets], want)
	}
}

func TestOnlyTheQueuesInUseCount(t *testing.T) {
	var listed string
	for q := range 64 {
		listed += fmt.Sprintf("rx_queue_%d_packets: 5;", q)
	}
	const sixteen = "RX flow hash indirection table for p with 32 RX ring(s):\n    0:      0     1    15\n    8:      2\nRSS hash key:\n6d:5a:56\n"
	for want, c := range map[int]card{
		4:  {driver: "ixgbe", stats: listed, queues: 4},
		16: {driver: "ixgbe", stats: listed, queues: 32, hashTable: sixteen},
		64: {driver: "ixgbe", stats: listed},
	} {
		equal(t, len(c.read(t).Queues("p")), want)
	}
}

func TestPauseFramesKeepTheirDirection(t *testing.T) {
	for name, stats := range map[string]string{
		"ixgbe": "rx_flow_control_xoff: 5;tx_flow_control_xoff: 6;tx_flow_control_xon: 6",
		"sfc":   "port_rx_pause: 5;port_tx_pause: 6",
		"ice":   "link_xoff_rx.nic: 5;link_xoff_tx.nic: 6",
		"tg3":   "rx_pause_frames: 5;tx_pause_frames: 6",
	} {
		c := sinceZero(t, card{driver: name, stats: stats}.read(t))
		equal(t, [2]uint64{c["p"+PauseFrames], c["p"+PausesSent]}, [2]uint64{11, 6})
	}
}

func TestADriverThatCountsNoFullRingSaysWhy(t *testing.T) {
	for _, system := range []string{Linux, FreeBSD, OpenBSD} {
		for _, d := range append(driver.Of(system), driver.Named(system, "unheard-of")) {
			if (d.Full == nil || d.Hypervisor || !d.Known()) && d.Blind == "" && d.Names != driver.Veth {
				t.Errorf("%s: %+v", system, d)
			}
		}
	}
}
