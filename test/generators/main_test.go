//go:build linux

// Package generators tests the real binary with stand-ins for the outside
// generators. They speak as the programs' sources say, and really send and count
// frames over veth. The test binary plays them.
package generators

import (
	"encoding/hex"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"twice/internal/base/shell"
	"twice/internal/summary"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/sshlab"
)

// parts are the programs that the test binary can play, given "play NAME".
var parts = map[string]func(args []string){"pkt-gen": playPktGen, "record": record, "trex": playTRex, "dpdk-pktgen": playDPDK}

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "play" {
		parts[os.Args[2]](os.Args[3:])
		return
	}
	flag.Set("test.parallel", "4") // these tests mostly wait
	m.Run()
}

// rig is a router between a source and a sink.
type rig struct{ *sshlab.Lab }

// newRig writes lab.toml, with lines for the two testers.
func newRig(t *testing.T, source, sink string) rig {
	t.Parallel()
	r := rig{sshlab.Router(t, "")}
	r.On("sink", "ip link set k0 address "+sinkMAC)
	r.Write("lab.toml", r.Table("source", "source")+source+"\n"+r.Table("sink", "sink")+sink+"\n"+r.Table("dut", "dut")+"in = \"d0\"\nout = \"d1\"\n")
	self, err := os.Executable()
	must(err)
	for name := range parts {
		r.Write("host-bin/"+name, fmt.Sprintf("#!/bin/sh\nLAB=%s exec %s \"$@\"\n", shell.Quote(r.Dir), shell.Join(self, "play", name)))
	}
	return r
}

const (
	sinkMAC   = "02:00:00:00:00:0b"
	ownSource = "port = \"s0\"\n"
	ownSink   = "port = \"k0\"\n"
	// once is the least that an outside generator measures.
	once = "[measure]\nrounds = 2\nduration = \"1s\"\n"
	// recording keeps the frames that reach the device, for recorded.
	recording = "[steps.dut]\nrun = [{ run = \"record d0\", background = true }]\n"
)

// misbehave gives the stand-ins a fault.
func (r rig) misbehave(fault string) { r.Write("fault", fault) }

// fault is the stand-ins' side of misbehave.
func fault() string {
	text, _ := os.ReadFile(os.Getenv("LAB") + "/fault")
	return string(text)
}

func (r rig) start(experiment string, flags ...string) *desk.Job {
	r.Helper()
	r.Write("experiment.toml", experiment)
	return r.Start(append([]string{"run", "experiment.toml", "--lab", "lab.toml", "--json"}, flags...)...)
}

// fails checks that a run gives no number, and says why.
func (r rig) fails(experiment, why string, flags ...string) {
	r.Helper()
	j := r.start(experiment, flags...)
	status := j.Wait()
	var s summary.Summary
	json.Unmarshal([]byte(j.Stdout()), &s) // there may be no result at all
	if status == 0 || !strings.Contains(j.Stderr(), why) || len(s.Cases) > 0 && len(s.Cases[0].Samples) > 0 {
		r.Fatalf("exit status %d, want a failure with %q:\n%s", status, why, j.Stdout())
	}
}

// result completes a run of one case.
func (r rig) result(experiment string) *summary.Case {
	r.Helper()
	s := r.start(experiment).Completes()
	if len(s.Cases) != 1 {
		r.Fatalf("%d cases", len(s.Cases))
	}
	c := s.Cases[0]
	r.Logf("%v %s, limit %s, ledger %+v, doubts %v", c.Samples, c.Unit, c.Limit, c.Ledger, c.Doubts)
	return c
}

// forwards checks that a run loses nothing at the given rate.
func (r rig) forwards(experiment string, pps float64) {
	r.Helper()
	r.insist(experiment, func(c *summary.Case) string {
		if l := c.Ledger; l.Offered < int64(pps) || l.Received != l.Offered || l.Unexplained != 0 {
			r.Errorf("the ledger is %+v", l)
		}
		return desk.Unless(math.Abs(*c.Median/pps-1) <= 0.1 && c.Limit == "rate", "%v pps with the limit %q, want %v", *c.Median, c.Limit, pps)
	})
}

// insist is for checks that fail on a busy machine, where a stand-in falls behind.
func (r rig) insist(experiment string, check func(*summary.Case) string) {
	r.Helper()
	desk.Insist(r, func() []*summary.Case { return []*summary.Case{r.result(experiment)} }, check)
}

// record writes the IP frames that arrive at a port to a file, in hexadecimal.
func record(args []string) {
	file, err := os.OpenFile(os.Getenv("LAB")+"/frames", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	must(err)
	openWire(args[0]).receive(func(b []byte) {
		if b[0]&1 == 0 && (b[12] == 0x08 && b[13] == 0 || b[12] == 0x86 && b[20] != 58) {
			fmt.Fprintf(file, "%x\n", b)
		}
	})
}

// recorded checks the frames' sizes, which include the FCS, and counts their flows.
func (r rig) recorded(flows int, sizes ...int) {
	r.Helper()
	seen, lengths := map[string]bool{}, map[int]bool{}
	for line := range strings.FieldsSeq(r.Read("frames")) {
		b, err := hex.DecodeString(line)
		must(err)
		flow := b[26:38]
		if b[12] == 0x86 {
			flow = b[22:58]
		}
		seen[string(flow)], lengths[len(b)+4] = true, true
	}
	if len(seen) != flows || len(lengths) != len(sizes) || slices.ContainsFunc(sizes, func(n int) bool { return !lengths[n] }) {
		r.Errorf("%d flows of the sizes %v reached the device, want %d of %v", len(seen), lengths, flows, sizes)
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
