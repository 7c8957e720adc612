package probe

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"twice/internal/base/clock"
	"twice/internal/testenv"
)

func TestMain(m *testing.M) {
	if os.Getenv("TWICE_TEST_FORWARDER") != "" {
		os.Stdout.WriteString("ready\n")
		forwardInUserSpace(time.Now().Add(time.Minute))
		return
	}
	os.Exit(m.Run())
}

var checksum int

//go:noinline
func forwardInUserSpace(until time.Time) {
	for time.Now().Before(until) {
		for i := range 1 << 20 {
			checksum += i
		}
	}
}

// sampleForwarder samples all cores for 300 ms while another process is busy.
func sampleForwarder(t *testing.T, window func(from, to clock.Time) Window) (Findings, time.Duration) {
	testenv.Root(t)
	forwarder := exec.Command(os.Args[0])
	forwarder.Env = append(os.Environ(), "TWICE_TEST_FORWARDER=1")
	out, err := forwarder.StdoutPipe()
	if err == nil {
		err = forwarder.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	defer forwarder.Wait()
	defer forwarder.Process.Kill()
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		t.Fatal(err)
	}

	s, opened := openSession(Request{Frequency: 1000, Clock: CPUClock, Counters: []string{"context-switches", "no-such-event"}})
	defer s.close()
	if !opened.Sample {
		testenv.Missing(t, "perf events: "+opened.Missing[0].Reason)
	}
	if len(opened.Missing) == 0 || opened.Missing[0].What != "count of no-such-event" {
		t.Errorf("an unknown event gave %v", opened.Missing)
	}
	if err := s.start(Sample); err != nil {
		t.Fatal(err)
	}
	from := clock.Now()
	time.Sleep(300 * time.Millisecond)
	w := window(from, clock.Now())
	if err := s.stop(w); err != nil {
		t.Fatal(err)
	}
	found, err := s.finish()
	if err != nil {
		t.Fatal(err)
	}
	return found, w.To.Sub(w.From)
}

func TestUserSpaceFunctionsHaveNames(t *testing.T) {
	found, _ := sampleForwarder(t, func(from, to clock.Time) Window { return Window{from, to} })
	samples := 0.0
	for stack, n := range found.Stacks {
		if strings.HasPrefix(stack, "probe.test;") && strings.HasSuffix(stack, "probe.forwardInUserSpace") {
			samples += n
		}
	}
	if samples < 5 {
		t.Errorf("%g samples in the forwarder's function, of:\n%s", samples, found.Stacks.Folded())
	}
	if found.Counters["context-switches"].Total() == 0 {
		t.Error("no context switch was counted")
	}
}

func TestSamplesOutsideTheLoadAreLeftOut(t *testing.T) {
	found, window := sampleForwarder(t, func(from, _ clock.Time) Window { return Window{from, from.Add(30 * time.Millisecond)} })
	if sampled, most := found.Stacks.Total()*found.Period, float64(found.CPUs)*(float64(window)+2*found.Period); sampled == 0 || sampled > most {
		t.Errorf("the samples stand for %g ns, and the window holds %g", sampled, most)
	}
}

func TestBusyRate(t *testing.T) {
	testenv.Root(t)
	// The clock stands in for cycles, which many machines don't offer.
	if rate, err := busyRate(CPUClock); err != nil || rate < 0.9e9 || rate > 1.1e9 {
		t.Errorf("cpu-clock counts %g a second (%v), want 1e9", rate, err)
	}
}
