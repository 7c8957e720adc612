package foreign

import (
	"bufio"
	"context"
	"io"
	"math"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"twice/internal/testenv"
)

// iperf3Pair runs one short test over loopback and returns both sides' output.
func iperf3Pair(t *testing.T, args ...string) (client, server []byte) {
	iperf3 := testenv.Tool(t, "iperf3")
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(l.Addr().String())
	l.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	s := exec.CommandContext(ctx, iperf3, "-s", "-1", "-B", "127.0.0.1", "-p", port, "--forceflush")
	pipe, _ := s.StdoutPipe()
	if err := s.Start(); err != nil {
		t.Fatal(err)
	}
	defer s.Wait()
	defer cancel()
	out := bufio.NewReader(pipe)
	for line := ""; !strings.Contains(line, "listening"); {
		if line, err = out.ReadString('\n'); err != nil {
			t.Fatal(err)
		}
	}
	args = append([]string{"-c", "127.0.0.1", "-p", port, "-t", "1", "-i", "0.25", "-b", "10M", "-l", "1000"}, args...)
	if client, err = exec.CommandContext(ctx, iperf3, args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, client)
	}
	server, _ = io.ReadAll(out)
	return client, server
}

func TestRealIperf3(t *testing.T) {
	for args, want := range map[string]float64{
		"-P 2": 20e6, "-u -P 2": 20e6, "-u -J": 10e6, "-R -f K": 10e6, "--bidir": 10e6, "--bidir -J": 10e6, "-u -V --get-server-output": 10e6,
	} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			client, server := iperf3Pair(t, strings.Fields(args)...)
			for _, text := range [][]byte{client, server} {
				runs, err := ParseIperf3(text)
				if err != nil || len(runs) != 1 || runs[0].Total() == nil {
					t.Fatalf("%d runs, %v\n%s", len(runs), err, text)
				}
				r := runs[0]
				_, lossy := r.Total().LossPercent()
				udp := strings.Contains(args, "-u")
				if math.Abs(r.Total().BitsPerSecond/want-1) > 0.4 || len(r.Intervals) == 0 || r.UDP != udp || lossy != udp ||
					(r.Back != nil) != strings.Contains(args, "bidir") || r.Error != "" {
					t.Errorf("%+v, %+v\n%s", r, r.Total(), text)
				}
			}
		})
	}
}
