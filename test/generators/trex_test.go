//go:build linux

package generators

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/summary"
	"twice/internal/testenv/desk"
)

// realTRex, if set, is the program _t-rex-64, which then takes the stand-in's
// place in this file's tests. It needs a quiet machine, and -parallel 1.
var realTRex = os.Getenv("TWICE_TREX")

// serveTRex starts TRex in a host's network, with a veth as its port 0.
func (r rig) serveTRex(host, port string) {
	if realTRex == "" {
		r.serve(host, "trex", port)
		return
	}
	mac := sinkMAC
	if host != "sink" {
		mac = "02:00:00:00:00:0a"
		r.On(host, "ip link set "+port+" address "+mac)
	}
	config := r.Write(port+"/trex.yaml", fmt.Sprintf(`- version: 2
  interfaces: ["--vdev=net_af_packet0,iface=%s", "dummy"]
  low_end: true
  port_info:
    - {src_mac: %[2]q, dest_mac: %[2]q}
    - {src_mac: %[2]q, dest_mac: %[2]q}
`, port, mac))
	cmd := r.daemon(host, realTRex, "-i", "--cfg", config, "--iom", "0", "--no-key", "--no-termio", "--no-watchdog")
	cmd.Dir = filepath.Dir(config)
	cmd.Env = append(os.Environ(), "RUNTIME_DIRECTORY="+cmd.Dir)
	r.Launch(cmd)
	r.Eventually("TRex listens", func() bool {
		sockets, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/tcp", cmd.Process.Pid))
		return strings.Contains(string(sockets), fmt.Sprintf(":%04X ", 4501))
	})
}

func TestTRexSendsAMixToTRex(t *testing.T) {
	r := newRig(t, tRex, tRexSink)
	r.serveTRex("source", "s0")
	r.serveTRex("sink", "k0")
	r.forwards(gentle+"size = \"imix\"\n"+recording, 4000)
	r.recorded(2000, 64, 594, 1518)
	if realTRex == "" && (r.Read("port s0") != "released" || r.Read("port k0") != "released") {
		t.Error("a port was not released")
	}
}

func TestTRexBothWaysWithOwn(t *testing.T) {
	r := newRig(t, ownSource, tRexSink)
	r.serveTRex("sink", "k0")
	r.forwards(gentle+"direction = \"both\"\n", 8000)
}

// limited is a device that forwards 2,000 packets a second of the 4,000 on offer.
// Its bucket holds the up to 32 frames that TRex sends at once.
const limited = `[traffic]
rate = "4kpps"
[steps.dut]
startup = ["nft 'table ip limiter { chain forward { type filter hook forward priority 0; limit rate over 2000/second burst 50 packets drop; }; }'"]
reset = ["nft delete table ip limiter"]
[measure]
rounds = 1
duration = "1s"
`

func TestTRexFindsADevicesLimit(t *testing.T) {
	for _, kind := range []string{"forwarding", "throughput", "loss"} {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t, tRex, ownSink)
			r.serveTRex("source", "s0")
			r.insist(limited+fmt.Sprintf("kind = %q\n", kind), func(c *summary.Case) string {
				if *c.Median > 2200 || c.Ledger.Unexplained != 0 {
					t.Errorf("%v %s, and the ledger %+v", *c.Median, c.Unit, c.Ledger)
				}
				return desk.Unless(c.Limit == "dut" && *c.Median >= 1600, "%v %s with the limit %q, want 2000 pps", *c.Median, c.Unit, c.Limit)
			})
		})
	}
}

func TestTRexSendsEveryKindOfFrame(t *testing.T) {
	for name, c := range map[string]struct {
		traffic string
		size    int
	}{"ipv6": {"ip = 6\nsize = 128\n", 128}, "tcp": {"protocol = \"tcp\"\nsize = 100\n", 100}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, tRex, ownSink)
			r.serveTRex("source", "s0")
			r.forwards(gentle+c.traffic+recording, 4000)
			r.recorded(2000, c.size)
		})
	}
}

func TestTRexAtItsFastest(t *testing.T) {
	r := newRig(t, tRex, ownSink)
	r.serveTRex("source", "s0")
	if c := r.result(once); *c.Median < 4000 || c.Limit == "dut" || c.Limit == "link" || c.Ledger.Unexplained != 0 {
		t.Errorf("%v pps with the limit %q, where the device runs on the generator's core", *c.Median, c.Limit)
	}
}
