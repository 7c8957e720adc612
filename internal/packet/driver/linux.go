package driver

import "time"

const (
	intelQueue                    = `rx_queue_(\d+)_packets`
	intelPausesIn, intelPausesOut = "rx_flow_control_xoff", "tx_flow_control_xoff"
	countsNone                    = "it counts none"
	hostCounts                    = "only the hypervisor counts them"
)

// linux follows the drivers' source in Linux 6.12. Where a count has moved between the
// kernel's own counters, it names the driver's, which has stayed.
var linux = []Driver{
	{
		// With several queues and no flow control, a full ring counts in the second alone.
		Names: "ixgbe", Full: []string{"rx_missed_errors", "rx_no_dma_resources"},
		Queue: intelQueue, PausesIn: intelPausesIn, PausesOut: intelPausesOut, AdaptsAt: 1,
	},
	{Names: "ixgbevf", Blind: countsNone, Queue: intelQueue},
	{
		// Older kernels have the second within the first.
		Names: "i40e", Full: []string{"rx_dropped", "rx_missed_errors", "port.rx_discards"},
		Queue: `rx-(\d+)\.(?:rx_)?packets`, PausesIn: "port.link_xoff_rx", PausesOut: "port.link_xoff_tx",
	},
	{
		Names: "ice", Full: []string{"rx_dropped", "rx_dropped.nic"},
		Queue: intelQueue, PausesIn: "link_xoff_rx.nic", PausesOut: "link_xoff_tx.nic",
	},
	{Names: "iavf", Full: []string{"rx_discards"}, FullArrive: true, Queue: `rx-(\d+)\.packets`, Refresh: 2 * time.Second},
	{Names: "idpf", Full: []string{Dropped}, Queue: `rx_q-(\d+)_pkts`, Refresh: 10 * time.Second},
	{
		// Fifo is Missed and the rings' own drops together.
		Names: "igb igc", Full: []string{Fifo},
		Queue: intelQueue, PausesIn: intelPausesIn, PausesOut: intelPausesOut, AdaptsAt: 3,
	},
	{Names: "e1000e", Full: []string{Missed}, PausesIn: intelPausesIn, PausesOut: intelPausesOut, AdaptsAt: 3},
	{Names: "e1000", Full: []string{"rx_missed_errors"}, PausesIn: intelPausesIn, PausesOut: intelPausesOut, AdaptsAt: 3},
	{
		Names: "mlx4_en mlx4_core", Full: []string{"rx_dropped", "rx_fifo_errors"},
		Queue: `rx(\d+)_(?:xsk_)?packets`, PausesIn: "rx_pause", PausesOut: "tx_pause", Refresh: time.Second / 4,
	},
	{
		Names: "mlx5_core", Full: []string{"rx_out_of_buffer/32", "rx_discards_phy"}, ZeroCopyOut: "tx_xsk_xmit",
		Queue: `rx(\d+)_(?:xsk_)?packets`, PausesIn: "rx_pause_ctrl_phy", PausesOut: "tx_pause_ctrl_phy",
	},
	{
		Names: "bnxt_en", Full: []string{Missed}, Refresh: time.Second,
		Queue: `\[(\d+)\]: rx_[ubm]cast_packets`, PausesIn: "rx_pause_frames", PausesOut: "tx_pause_frames",
	},
	{
		Names: "sfc", Full: []string{"port_rx_nodesc_drops", "port_rx_overflow"}, FullArrive: true, Refresh: time.Second,
		Queue: `rx-(\d+)\.rx_packets`, PausesIn: "port_rx_pause", PausesOut: "port_tx_pause",
	},
	{Names: "cxgb4", Full: []string{Dropped}, FullArrive: true, PausesIn: "rx_pause_frames", PausesOut: "tx_pause_frames"},
	{
		// Amazon's network drops what exceeds an instance's allowance before the ring.
		Names: "ena", Full: []string{Dropped}, Blind: "its network also drops what exceeds an allowance",
		Queue: `queue_(\d+)_rx_cnt`, Refresh: time.Second,
	},
	{Names: "r8169", Full: []string{"rx_missed/16"}, Blind: "its count starts again at 65,536"},
	{Names: "be2net", Full: []string{Missed, Fifo}, Blind: "Twice knows only its queues", Queue: `rxq(\d+): rx_pkts`},
	{Names: "virtio_net", Hypervisor: true, Blind: hostCounts, Queue: intelQueue},
	{Names: "vmxnet3 hv_netvsc vif", Hypervisor: true, Full: []string{Missed, Fifo}, Blind: hostCounts},
	// A veth has a ring only with GRO or an XDP program, and only then counts by queue.
	// It stands last, as others have a counter of that name too.
	{Names: Veth, Queue: `rx_queue_(\d+)_xdp_packets`},
}

// Veth counts a frame that it has no room for at its other end.
const Veth = "veth"
