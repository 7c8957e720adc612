package netmap

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"twice/internal/base/clock"
	"twice/internal/lab/traffic/tally"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/testenv/fuzz"
)

func TestThreadsShareRateAndCount(t *testing.T) {
	s := frame.Stream{Sizes: ether.Sizes{64}, Flows: 2000, Src: netip.MustParsePrefix("198.18.0.128/25"), Dst: netip.MustParsePrefix("198.19.0.2/32")}
	g, _ := s.Grid(Counting(4))
	got := strings.Join(Port{Name: "ix0", CPUs: []int{2, 3, 4}}.Send(s, g, tally.Order{Rate: 1e6, Duration: time.Second}), " ")
	for _, want := range []string{"-p 3 -c 0 -a 2", "-l 60", "-s 198.18.0.129:1024-198.18.0.253:1039", "-R 333334 -n 1000002"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}

const stalled = `999.500000 sender_body [1700] start, fd 3 main_fd 3
000.000000 main_thread [2786] 1000 pps (500 pkts 480000 bps in 500000 usec) 1.00 avg_batch 0 min_space
000.500000 main_thread [2786] 0 pps (0 pkts 0 bps in 500000 usec) 0.00 avg_batch 0 min_space
001.000000 sigint_h [600] received control-C on thread 0x1
Sent 1000 packets 60000 bytes 9 events 60 bytes each in 1.50 seconds.`

func read(text string) (tally.Run, error) {
	l := Log{Keep: true}
	for line := range strings.SplitSeq(text, "\n") {
		l.Add(line, clock.Time(time.Hour))
	}
	return l.Run(tally.Order{Rate: generator.Max, Duration: time.Second})
}

func TestAStallShowsAcrossTheStampsWrap(t *testing.T) {
	run, err := read(stalled)
	if err != nil || (run.End.Sub(run.Start)-1500*time.Millisecond).Abs() > time.Microsecond {
		t.Fatal(run, err)
	}
	var frames []uint64
	for _, sent := range run.Cut(slices.Repeat([]generator.Slice{{Duration: time.Second}}, 3), 64) {
		frames = append(frames, sent.Frames[0])
	}
	if frames[1] > 1 || frames[0]+frames[1]+frames[2] != 1000 {
		t.Errorf("the slices have %v frames", frames)
	}
	for _, broken := range []string{stalled[:strings.Index(stalled, "Sent")], stalled + "\n001.1 main_thread [1] ouch, thread 0 exited with error"} {
		if _, err := read(broken); err == nil {
			t.Errorf("no error for %q", broken)
		}
	}
}

func FuzzLog(f *testing.F) {
	fuzz.Add(f, stalled)
	f.Fuzz(func(t *testing.T, text string) {
		if run, err := read(text); err == nil && run.End < run.Start {
			t.Errorf("%+v ends before it starts", run)
		}
	})
}

func FuzzParseArgs(f *testing.F) {
	for _, seed := range []string{"-w 8 -b64 -v", "-z", "-vZ", "-b -z", "-w", "-C 1,2", "-d 192.0.2.1"} {
		fuzz.Add(f, seed)
	}
	f.Fuzz(func(t *testing.T, args string) {
		words, _ := ParseArgs(args)
		for _, word := range words {
			if !slices.Contains(strings.Fields("-b -w -C -H -F -M -v"), word) && strings.Trim(word, "0123456789,") != "" {
				t.Errorf("%q got through", word)
			}
		}
	})
}
