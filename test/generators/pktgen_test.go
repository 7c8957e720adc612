//go:build linux

package generators

import (
	"testing"

	"twice/internal/summary"
	"twice/internal/testenv/desk"
)

const (
	pktGen = "generator = \"pkt-gen\"\n"
	plain  = "agent = false\n"
	gentle = once + "[traffic]\nrate = \"4kpps\"\n"
)

func TestPktGenWithoutAgents(t *testing.T) {
	r := newRig(t, ownSource+pktGen+plain, ownSink+pktGen+plain)
	r.forwards(gentle+"size = 1518\nargs = \"-b 8\"\n"+recording, 4000)
	r.recorded(2000, 1518)
	if left := append(r.Processes("source"), r.Processes("sink")...); len(left) > 0 {
		t.Errorf("left running: %v", left)
	}
}

func TestPktGenToOwnSink(t *testing.T) {
	r := newRig(t, ownSource+pktGen, ownSink)
	r.forwards(gentle+"ip = 6\nflows = 300\n"+recording, 4000)
	r.recorded(300, 82)
}

// The device is a policer, so its capacity is known.
func TestOwnSourceToPktGenFindsTheDevicesRate(t *testing.T) {
	r := newRig(t, ownSource, ownSink+pktGen)
	r.Write("police.nft", "table ip t { chain f { type filter hook forward priority 0; limit rate over 2000/second burst 50 packets drop; }; }\n")
	r.insist(gentle+"flows = 10\n[dut]\nruleset = \"police.nft\"\n", func(c *summary.Case) string {
		right := c.Ledger.Dropped["dut"] >= c.Ledger.Offered/4 && *c.Median >= 1700 && *c.Median <= 2300
		return desk.Unless(right, "%v pps and the ledger %+v, want 2000 and loss in the device", *c.Median, c.Ledger)
	})
}

func TestPktGenAtMaxIsStoppedInTime(t *testing.T) {
	c := newRig(t, ownSource+pktGen+plain, ownSink).result(once)
	if l := c.Ledger; c.Limit == "dut" || l.Received != l.Offered || l.Offered < topRate || l.Offered > 10*topRate {
		t.Errorf("the limit is %q and the ledger %+v", c.Limit, l)
	}
}

func TestPktGenThatFallsBehindIsDoubted(t *testing.T) {
	r := newRig(t, ownSource+pktGen, ownSink)
	r.misbehave("slow")
	if c := r.result(gentle); !desk.Doubted(c, "generator-limited") || c.Limit == "rate" {
		t.Errorf("the limit is %q, with the doubts %v", c.Limit, c.Doubts)
	}
}

func TestPktGenFaultsGiveNoNumber(t *testing.T) {
	t.Parallel()
	for fault, why := range map[string]string{
		"crash tx": "host source: pkt-gen: ended by a signal",
		"crash rx": "host sink: pkt-gen: it ended with exit status 137",
		"hang":     "it hangs when it is told to stop",
		"mute":     "no probe crossed the path",
	} {
		t.Run(fault, func(t *testing.T) {
			r := newRig(t, ownSource+pktGen, ownSink+pktGen)
			r.misbehave(fault)
			r.fails(once, why)
		})
	}
}

func TestPktGensWrongChecksumsAreKeptFromAStatefulDevice(t *testing.T) {
	r := newRig(t, ownSource+pktGen, ownSink)
	const stateful = "[dut]\nstateful = true\n[traffic]\n"
	r.fails(stateful, "give traffic.src a prefix", "--dry-run")
	r.fails(stateful+"ip = 6\nflows = 1", "set traffic.ip to 4", "--dry-run")
	r.start(stateful+"src = \"198.18.128.0/17\"", "--dry-run").Exits(0) // the remedy
}

func TestPktGenGuards(t *testing.T) {
	r := newRig(t, ownSource+pktGen+plain, ownSink+pktGen)
	r.fails(gentle+"dst = \"192.0.2.77\"\n", "outside the benchmark ranges")
	r.On("source", "ip link add link s0 name upper type macvlan; ip link set upper up; ip -6 route add default dev upper")
	r.fails(gentle, "port s0 carries a default route")
	r.On("sink", "ip route add default dev k0")
	r.fails(gentle, "port k0 carries a default route", "--default-route")
}
