package driver

import "time"

const (
	iflibTimer                    = time.Second / 2
	iflibPausesIn, iflibPausesOut = "mac_stats.xoff_recvd", "mac_stats.xoff_txd"
	dropsByQueue                  = "with several queues and no flow control it drops them uncounted"
)

// freeBSD follows the drivers' source in FreeBSD 13.2.
var freeBSD = []Driver{
	{
		Names: "em", Full: []string{"mac_stats.missed_packets"},
		PausesIn: iflibPausesIn, PausesOut: iflibPausesOut, Refresh: iflibTimer,
	},
	{
		Names: "igb igc", Full: []string{"mac_stats.missed_packets"}, Blind: dropsByQueue,
		PausesIn: iflibPausesIn, PausesOut: iflibPausesOut, Refresh: iflibTimer,
	},
	{
		Names: "ix", Full: []string{"mac_stats.rx_missed_packets"}, Blind: dropsByQueue,
		Queue: `queue(\d+)\.rx_packets`, PausesIn: iflibPausesIn, PausesOut: iflibPausesOut, Refresh: iflibTimer,
	},
	{
		Names: "ixl", Full: []string{Dropped}, FullArrive: true, Refresh: iflibTimer,
		Queue: `pf\.(?:que|rxq)(\d+)\.(?:rx_)?packets`, PausesIn: "mac.xoff_recvd", PausesOut: "mac.xoff_txd",
	},
	{
		Names: "ice", Full: []string{Dropped, "hw.mac.rx_discards"}, FullArrive: true, Refresh: iflibTimer,
		Queue: `vsi\.\d+\.rxqs\.(\d+)\.rx_packets`, PausesIn: "hw.mac.xoff_recvd", PausesOut: "hw.mac.xoff_txd",
	},
	{
		Names: "mce", Full: []string{Dropped, "pstats.in_discards"}, Refresh: time.Second / 4,
		Queue: `rxstat(\d+)\.packets`, PausesIn: "pstats.pause_ctrl_rx", PausesOut: "pstats.pause_ctrl_tx",
	},
	{
		// Its queues count only the packets whose checksum the card verified.
		Names: "cxgbe cxl cc", Full: []string{Dropped}, FullArrive: true, Refresh: time.Second,
		Queue: `rxq\.(\d+)\.rxcsum`, PausesIn: "stats.rx_pause", PausesOut: "stats.tx_pause",
	},
	{Names: "bxe", Full: []string{Dropped}, Blind: "Twice knows only its queues", Queue: `queue\.(\d+)\.rx_pkts`},
	{Names: "mlxen", Full: []string{Dropped}, Blind: "Twice knows only its queues", Queue: `stat\.rx_ring(\d+)\.packets`},
	{Names: "oce", Full: []string{Dropped}, Blind: "Twice knows only its queues", Queue: `stats\.rx\.queue(\d+)\.rx_pkts`},
	{Names: "vtnet", Hypervisor: true, Full: []string{Dropped}, Blind: hostCounts, Queue: `rxq(\d+)\.ipackets`},
	{Names: "vmx hn xn", Hypervisor: true, Full: []string{Dropped}, Blind: hostCounts},
}

var openBSD = []Driver{{Names: "vio vmx hvn xnf", Hypervisor: true, Full: []string{Dropped}, Blind: hostCounts}}
