//go:build linux

package guest

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"twice/internal/results"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/kernels"
)

// testers is a source and a sink that are guests.
type testers struct{ nic, series string }

var allTesters = []testers{{"virtio", kernels.Old}, {"virtio", kernels.New}, {"e1000e", kernels.Old}, {"e1000e", kernels.New}}

func (g testers) String() string { return g.nic + " on " + g.series }

// rig returns a desk whose lab file has them. The sink's QEMU gets more arguments.
func (g testers) rig(t *testing.T, args ...string) rig {
	d, image := newRig(t), kernels.Package(t, g.series)
	if g.nic != "virtio" {
		image = kernels.Generic(t, g.series)
	}
	const table = "[hosts.%s.vm]\nimage = %q\nnic = %q\ncpus = %d\nargs = ['%s']\n"
	d.Write("lab.toml", emulatedLab+
		fmt.Sprintf(table, "source", image, g.nic, 1, "-accel', 'tcg")+
		fmt.Sprintf(table, "sink", image, g.nic, 2, strings.Join(append(args, "-accel", "tcg"), "', '")))
	return d
}

func (g testers) countTaggedFramesInTheKernel(t *testing.T) {
	d := g.rig(t)
	c := d.ends(d.run(`traffic = { vlan = 7, vlan_out = 9, rate = "2kpps" }
host.sink.nic.cpus = "1"
steps.sink.collect = '''for irq in /proc/irq/*/*/; do echo "$irq $(cat "$irq/../smp_affinity_list")"; done >$TWICE_FILES/irqs'''
`), 0).Completes().Cases[0]
	if l := c.Ledger; l.Received < l.Offered/2 || l.Unexplained != 0 || !strings.HasPrefix(c.Facts["sink"], "bpf") {
		t.Errorf("%+v, %v", *l, c.Facts)
	}
	irqs := d.ReadOne("out/trials/*/*/files/sink/irqs")
	queues := regexp.MustCompile(`(?:put\.|[rt]x-)\d+/ (.*)`).FindAllStringSubmatch(irqs, -1)
	pinned := 0
	for _, queue := range queues {
		if queue[1] == "1" {
			pinned++
		}
	}
	if pinned < 2 || pinned != len(queues) {
		t.Errorf("the interrupts are on\n%s", irqs)
	}
}

func TestGuestsCanBeTheTesters(t *testing.T) { allTesters[0].countTaggedFramesInTheKernel(t) }

func TestGuestsTestOnEachDriverAndKernel(t *testing.T) {
	for _, g := range allTesters[1:] {
		t.Run(g.String(), g.countTaggedFramesInTheKernel)
	}
}

func TestASlowSinkIsNeverTheDevicesLimit(t *testing.T) {
	for _, g := range allTesters {
		t.Run(g.String(), func(t *testing.T) {
			d := g.rig(t)
			// Tracing every call makes the sink's kernel many times slower.
			c := d.ends(d.run(`traffic.rate = "8kpps"
measure.warmup = "600ms"
steps.sink.startup = '''mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing
echo function >current_tracer; echo '*skb*' >set_ftrace_filter; echo 1 >options/func_stack_trace'''
`), 0).Completes().Cases[0]
			t.Logf("%.0f pps, limit %s, %+v", *c.Median, c.Limit, *c.Ledger)
			if c.Limit == results.LimitDUT || !c.Doubts.Has(results.SinkDrops) && !c.Doubts.Has(results.TestersUnproved) {
				t.Errorf("limit %s, with %v", c.Limit, c.Doubts)
			}
		})
	}
}

func TestALinkMayTakeItsTime(t *testing.T) {
	monitor := t.TempDir() + "/monitor"
	d := testers{"e1000e", kernels.New}.rig(t, "-monitor", "unix:"+monitor+",server=on,wait=off")
	j := d.run("traffic.rate = '2kpps'\nsteps.sink.startup = 'echo plugging in'")
	var qemu net.Conn
	d.Eventually("QEMU listens", func() bool {
		qemu, _ = net.Dial("unix", monitor)
		return qemu != nil
	})
	defer qemu.Close()
	go io.Copy(io.Discard, qemu)
	fmt.Fprintln(qemu, "set_link twice-port0 off")
	d.Eventually("the sink is set up", func() bool {
		logs := d.Glob("out/trials/*/*/sink.log")
		return len(logs) > 0 && strings.Contains(d.Read(logs[0]), "plugging in")
	})
	time.Sleep(20 * time.Second)
	fmt.Fprintln(qemu, "set_link twice-port0 on")
	if c := d.ends(j, 0).Completes().Cases[0]; c.Ledger.Received == 0 {
		t.Errorf("%+v", *c.Ledger)
	}
}

func TestAGuestsOwnRingIsNoLatencyOfTheWire(t *testing.T) {
	for _, g := range []testers{{"virtio", kernels.New}, {"e1000e", kernels.Old}} {
		d := g.rig(t)
		s := d.ends(d.run("dut.mode = 'wire'\nmeasure.kind = 'latency'\ntraffic.rate = ['1kpps', '1Mpps']"), 0).Completes()
		low, full := s.Cases[0], s.Cases[1]
		t.Logf("%v: %.0f ns, and %.0f ns at %.0f pps, with %v", g, *low.Median, *full.Median, desk.Median(t, full, "load"), full.Doubts)
		if *full.Median > 2*(*low.Median) && !full.Doubts.Has(results.GeneratorQueue) && !full.Doubts.Has(results.GeneratorLimited) {
			t.Errorf("%v: no doubt says why", g)
		}
	}
}

func TestGuestsAloneMeasureWithIperf3(t *testing.T) {
	testenv.Tool(t, "iperf3")
	d := testers{"virtio", kernels.New}.rig(t)
	if c := d.ends(d.run("dut.mode = 'wire'\nmeasure.kind = 'iperf3'"), 0).Completes().Cases[0]; *c.Median < 1e6 {
		t.Errorf("%.0f bits a second", *c.Median)
	}
}
