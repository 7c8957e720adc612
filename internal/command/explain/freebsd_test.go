package explain

import (
	"context"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"twice/internal/base/clock"
	"twice/internal/lab/host"
	"twice/internal/lab/probe"
	"twice/internal/results"
	"twice/internal/results/profile"
	"twice/internal/trial/judge"
	"twice/internal/trial/load"
)

// replay answers with what FreeBSD 13.2's tools printed: DTrace of a device with 200 pf rules (its
// commonest stacks), and pmcannotate of a small program. Only pmcstat's call graph is made up.
type replay struct {
	host.Host
	hwpmc, dtrace bool
	took, late    time.Duration // of each command, and of the load
	program       string
}

func (r *replay) Run(_ context.Context, b host.Batch) (_ []host.Outcome, err error) {
	c, o := b.Commands[0], host.Outcome{Started: max(b.At, clock.Now()), Took: r.took}
	switch {
	case c.Script == cpuFacts:
		o.Stdout = []byte("4\n2000\n")
	case c.Script == pmcCheck && !r.hwpmc, c.Script == dtraceCheck && !r.dtrace:
		o.Failure, o.Tail = "exit status 1", "it is not loaded"
	case c.Script == pmcRead:
		o.Stdout = []byte("@ cpu_clk_unhalted.core_p [8 samples]\n\n100.0%  [8]  ipfw_chk @ /boot/kernel/ipfw.ko\n 100.0%  [8]   ip_input\n")
	case c.Script == pmcAnnotate:
		o.Stdout, err = os.ReadFile("testdata/annotated.txt")
	case c.Script == dtraceStart:
		r.program = c.Env["SCRIPT"]
	case c.Script == dtraceCollect && strings.Contains(r.program, "fbt::"):
		o.Stdout, err = os.ReadFile("testdata/trace.txt")
	case c.Script == dtraceCollect:
		o.Stdout, err = os.ReadFile("testdata/sample.txt")
	}
	return []host.Outcome{o}, err
}

// probe has a device forward 1000 packets a second, and 400 fewer in a load that is probed.
func (r *replay) probe(t *testing.T) (probe.Opened, probe.Findings, error) {
	f := &freeBSD{host: r}
	opened, err := f.open(t.Context(), probe.Request{CPUs: []int{2, 3}, Frequency: 4000})
	offer := func(_ context.Context, at clock.Time, d time.Duration) (*load.Load, error) {
		l := &load.Load{Start: at.Add(r.late), End: at.Add(r.late + d), Evidence: judge.Evidence{
			Hops: make([]judge.Hop, 2), Slices: []results.Slice{{Seconds: d.Seconds()}},
			Streams: []judge.Stream{{Offered: d.Milliseconds(), Received: d.Milliseconds()}},
		}}
		if at != 0 {
			l.Streams[0].Received -= 400
		}
		return l, nil
	}
	for mode, works := range map[probe.Mode]bool{probe.Sample: opened.Sample, probe.Trace: opened.Trace} {
		if err == nil && works {
			var probed results.ProbedLoad
			if _, probed, err = f.load(t.Context(), mode, 2*time.Second, offer); err == nil && probed.Received != 1600 {
				t.Errorf("%d packets in the probe's window, want 1600", probed.Received)
			}
		}
	}
	return opened, f.found, err
}

func TestDTracesOutput(t *testing.T) {
	_, found, err := (&replay{dtrace: true}).probe(t)
	if err != nil {
		t.Fatal(err)
	}
	stacks := string(found.Stacks.Folded())
	if top := found.Stacks.Functions(); top[0].Name != "pfi_kkif_match" || top[1].Name != "pf_test_rule" {
		t.Errorf("on top: %v", top[:2])
	}
	if !strings.Contains(stacks, "\nithread_loop;vtnet_rx_vq_process;") || !strings.Contains(stacks, "pf_check_in;pf_test;pf_test_rule ") {
		t.Errorf("callers are missing:\n%s", stacks)
	}
	for _, stranger := range []string{"handleevents", "lapic_handle_timer", "idle", "[dtrace]"} {
		if strings.Contains(stacks, stranger) {
			t.Errorf("%s is in:\n%s", stranger, stacks)
		}
	}
	path, _ := profile.CommonPath(found.Paths)
	if got := strings.Join(path, ";"); !strings.HasPrefix(got, "ithread_loop;") || !strings.HasSuffix(got, "ip_tryforward;ether_output") {
		t.Errorf("the path is %s", got)
	}
	if diff := cmp.Diff([]results.Drop{{Reason: "PF", Function: "pf_test", Packets: 3760}}, found.Drops); diff != "" || len(found.Times) < 5 {
		t.Errorf("%s%v", diff, found.Times)
	}
}

func TestPmcstatsOutputAndTheViewByLine(t *testing.T) {
	_, found, err := (&replay{hwpmc: true, took: 3 * time.Second}).probe(t)
	if diff := cmp.Diff(profile.Stacks{"ip_input;ipfw_chk": 8}, found.Stacks); diff != "" || err != nil || found.Period != 250000.5 {
		t.Errorf("%v, period %v, %s", err, found.Period, diff)
	}
	if len(found.Lines) != 4 {
		t.Fatalf("%+v", found.Lines)
	}
	top := found.Lines[0]
	if top.Function != "often" || top.Text != "for (unsigned long i = 1; i < n; i++) {" || math.Abs(top.Percent-0.8211*89.10) > 0.01 {
		t.Errorf("%+v", found.Lines)
	}
}

func TestMissingModulesAreNamed(t *testing.T) {
	opened, _, err := (&replay{}).probe(t)
	said := fmt.Sprint(opened.Missing)
	if err != nil || opened.Sample || opened.Trace || !strings.Contains(said, "kldload dtraceall") || !strings.Contains(said, "kldload hwpmc") {
		t.Errorf("got %+v, %v", opened, err)
	}
}

func TestAProfileThatMissedTheLoadIsRefused(t *testing.T) {
	for _, r := range []*replay{{hwpmc: true, took: time.Minute}, {dtrace: true, late: time.Second}} {
		if _, found, err := r.probe(t); err == nil || found.Stacks != nil {
			t.Errorf("got %v, %v", found.Stacks, err)
		}
	}
}
