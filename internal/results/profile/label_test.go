package profile

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestLabel(t *testing.T) {
	own, shared := Origin{Local: true, SinkBacklog: true}, Origin{Local: true, SharedCore: true}
	for _, c := range []struct {
		origin    Origin
		raw, want string
	}{
		{own, "start;do_idle;default_idle", ""},
		{Origin{}, "fork_exit;sched_idletd", ""},
		{Origin{}, "start;do_idle;irq_exit;handle_softirqs;net_rx_action;ip_rcv", "handle_softirqs;net_rx_action;ip_rcv"},
		{Origin{}, Lab + ";[agent];irq_exit;net_rx_action;ip_rcv", "net_rx_action;ip_rcv"},
		{own, Lab + ";[agent];schedule", Lab + ";[agent];schedule"},
		{own, "kthread;veth_poll;ip_rcv", "kthread;veth_poll;ip_rcv"},
		{own, "kthread;net_rx_action;process_backlog;kfree_skb", Lab + ";[sink];process_backlog;kfree_skb"},
		{Origin{}, "net_rx_action;process_backlog;ip_rcv", "net_rx_action;process_backlog;ip_rcv"},
		{own, "veth_xmit;xsk_destruct_skb;_raw_spin_lock", Lab + ";[generator];xsk_destruct_skb;_raw_spin_lock"},
		{own, Others + ";do_syscall_64;vfs_read", Others},
		{shared, Others + ";xsk_sendmsg", Lab + ";[generator];xsk_sendmsg"},
		{shared, Others + ";xsk_sendmsg;net_rx_action;process_backlog;ip_rcv", "net_rx_action;process_backlog;ip_rcv"},
		{shared, Others + ";net_rx_action;process_backlog;bpf_prog_twice_sink", Lab + ";[sink];bpf_prog_twice_sink"},
	} {
		want := Stacks{}
		if c.want != "" {
			want[c.want] = 1
		}
		if diff := cmp.Diff(want, c.origin.Label(Stacks{c.raw: 1})); diff != "" {
			t.Errorf("%s: %s", c.raw, diff)
		}
	}
}

func TestChangeKeepsTheLabApart(t *testing.T) {
	before := Stacks{"a;free": 5, "a;gone": 2, "same": 1}
	after := Stacks{"a;free": 6, Lab + ";free": 3, "same": 1}
	if diff := cmp.Diff([]Function{{"free" + LabSuffix, 3}, {"free", 1}, {"gone", -2}}, Change(before, after)); diff != "" {
		t.Error(diff)
	}
}

func TestLockWaitsNameTheCaller(t *testing.T) {
	s := Stacks{
		"__dev_queue_xmit;_raw_spin_lock;native_queued_spin_lock_slowpath": 7,
		"ip_findroute;__rw_rlock_hard;lock_delay":                          2,
		"ip_findroute;__rw_rlock_hard":                                     1,
		"ip_rcv;_raw_spin_lock":                                            9, // taken without waiting
	}
	if diff := cmp.Diff([]Function{{"__dev_queue_xmit", 7}, {"ip_findroute", 3}}, s.LockWaits()); diff != "" {
		t.Error(diff)
	}
}

func TestCanonical(t *testing.T) {
	for symbol, want := range map[string]string{
		"ip_rcv_core.isra.0.cold": "ip_rcv_core", "f.llvm.1234": "f", "main.partition": "main.partition",
		"bpf_prog_0123456789abcdef_router": "bpf_prog_router",
	} {
		if got := Canonical(symbol); got != want {
			t.Errorf("%s: got %s, want %s", symbol, got, want)
		}
	}
}

func TestPath(t *testing.T) {
	s := Stacks{
		"kthread;__napi_poll;ip_rcv":                                         1,
		"kthread;__napi_poll;ip_rcv;ip_forward;nf_hook_slow;nft_do_chain":    20,
		"kthread;__napi_poll;ip_rcv;ip_forward;dev_hard_start_xmit;nic_xmit": 3,
		"kthread;__napi_poll;arp_rcv;dev_hard_start_xmit":                    1,
		"kthread;schedule": 4,
	}
	path, share := CommonPath(s.Transmitting())
	want := []Step{
		{"__napi_poll", 0, []Function{}}, {"ip_rcv", 1, []Function{}},
		{"ip_forward", 20, []Function{{"nft_do_chain", 20}}}, {"dev_hard_start_xmit", 4, []Function{{"nic_xmit", 3}}},
	}
	if diff := cmp.Diff(want, s.Along(path)); diff != "" || share != 0.75 {
		t.Error(share, diff)
	}
	rows := Align([]string{"in", "slow", "out"}, []string{"in", "fast", "out"})
	if diff := cmp.Diff([][2]int{{0, 0}, {1, -1}, {-1, 1}, {2, 2}}, rows); diff != "" {
		t.Error(diff)
	}
}
