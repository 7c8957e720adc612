package ethtool_test

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"twice/internal/packet/ethtool"
	"twice/internal/packet/port/porttest"
	"twice/internal/testenv"
)

func open(t *testing.T) *ethtool.Tool {
	tool, err := ethtool.Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(tool.Close)
	return tool
}

func TestAgreesWithTheProgram(t *testing.T) {
	porttest.Pair(t, 1500)
	porttest.Run(t, "ip", "link add v0 up numrxqueues 4 numtxqueues 4 type veth peer name v1 numrxqueues 4 numtxqueues 4")
	porttest.Run(t, "ip", "tuntap add t0 mode tap")
	porttest.Run(t, "ethtool", "-s t0 speed 100000")
	tool := open(t)
	says := func(args, want string) {
		t.Helper()
		out, err := exec.Command(testenv.Tool(t, "ethtool"), strings.Fields(args)...).CombinedOutput()
		if !strings.Contains(strings.Join(strings.Fields(string(out)), " "), want) {
			t.Errorf("ethtool %s lacks %q (%v):\n%s", args, want, err, out)
		}
	}
	channels, err := tool.Channels("v0")
	channels.Rx, channels.Tx = 3, 2
	err = errors.Join(err, tool.SetChannels("v0", channels), tool.Change("v0", map[string]bool{"rx-gro": true, "tx-udp-segmentation": false}))
	features, featuresErr := tool.Features("v0")
	stats, statsErr := tool.Stats("v0")
	driver, driverErr := tool.Driver("v0")
	if err := errors.Join(err, featuresErr, statsErr, driverErr); err != nil {
		t.Fatal(err)
	}
	says("-l v0", "RX: 3 TX: 2")
	says("-k v0", "generic-receive-offload: on")
	says("-k v0", "tx-udp-segmentation: off")
	says("-S v0", fmt.Sprint("peer_ifindex: ", stats["peer_ifindex"], " "))
	if _, third := stats["rx_queue_2_drops"]; !third || driver != "veth" || channels.MaxRx != 4 || tool.Speed("t0") != 100e9 {
		t.Errorf("the driver %q, %+v, a speed of %g, and %v", driver, channels, tool.Speed("t0"), stats)
	}
	if !features["rx-gro"].Active || features["tx-udp-segmentation"] != (ethtool.Feature{Changeable: true}) || features["rx-lro"].Changeable {
		t.Errorf("the features are %v", features)
	}
	if err := tool.SetPause("v0", false); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a veth has no flow control, and gave %v", err)
	}
}

// At one of these depths the stack moves in the middle of a call.
func TestAnswersAtEveryDepthOfStack(t *testing.T) {
	testenv.Native(t, "does not pass on ethtool's calls")
	tool := open(t)
	var descend func(depth int) int
	descend = func(depth int) int {
		if depth > 0 {
			return descend(depth - 1)
		}
		features, _ := tool.Features("lo")
		return len(features)
	}
	for depth := range 1000 {
		found := make(chan int)
		go func() { found <- descend(depth) }()
		if n := <-found; n < 32 {
			t.Fatalf("%d features at depth %d", n, depth)
		}
	}
}
