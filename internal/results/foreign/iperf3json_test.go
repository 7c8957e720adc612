package foreign

import (
	"encoding/json"
	"math"
	"os"
	"strings"
	"testing"
)

// recorded returns a real iperf3's stdout and stderr, without indentation and
// system_info. UDP was sent at 800 kbps over loopback, where a firewall dropped
// a quarter of it on the way to the server and half on the way back.
func recorded(t *testing.T, name string) []byte {
	text, err := os.ReadFile("testdata/iperf3/" + name + ".txt")
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func oneIperf3(t *testing.T, text []byte) *Iperf3 {
	runs, err := ParseIperf3(text)
	if err != nil || len(runs) != 1 {
		t.Fatalf("%d runs, %v", len(runs), err)
	}
	return runs[0]
}

func TestIperf3UDPOfEveryVersion(t *testing.T) {
	type arrival struct{ rate, loss float64 }
	out, back, unknown := arrival{600e3, 25}, arrival{400e3, 50}, arrival{-1, -1}
	for name, want := range map[string][]arrival{
		"3.7-udp-bidir":           {out, back},
		"3.7-udp-bidir-at-server": {out, unknown},
		"3.9-udp-omit":            {unknown},
		"3.9-udp-omit-server":     {out},
		"3.9-udp-dropped-server":  {{0, 100}},
		"3.10.1-udp-reverse":      {back},
		"3.12-udp-omit":           {out},
		"3.21-udp-bidir-stream":   {out, back},
	} {
		t.Run(name, func(t *testing.T) {
			var got []arrival
			for run := oneIperf3(t, recorded(t, name)); run != nil; run = run.Back {
				if run.Unreached || run.Total() == nil {
					t.Fatalf("%+v", run)
				}
				if run.Received == nil {
					got = append(got, unknown)
					continue
				}
				loss, _ := run.Received.LossPercent()
				got = append(got, arrival{run.Received.BitsPerSecond, loss})
			}
			if len(got) != len(want) {
				t.Fatalf("got %v, want %v", got, want)
			}
			share := 0.01
			if strings.HasSuffix(name, "at-server") {
				share = 0.05 // its clock runs before the client sends
			}
			for i, w := range want {
				if math.Abs(got[i].rate-w.rate) > share*math.Abs(w.rate) || math.Abs(got[i].loss-w.loss) > 1 {
					t.Errorf("got %v, want %v", got, want)
				}
			}
		})
	}
}

func TestIperf3RepeatedKeysAreTwoDirections(t *testing.T) {
	run := oneIperf3(t, recorded(t, "3.9-tcp-bidir"))
	if run.Back == nil {
		t.Fatal("one direction only")
	}
	if math.Round(run.Received.BitsPerSecond) != 7702493 || math.Round(run.Back.Received.BitsPerSecond) != 7950461 {
		t.Errorf("%+v, and back %+v", run.Received, run.Back.Received)
	}
	if len(run.Intervals) != 1 || len(run.Back.Intervals) != 1 {
		t.Errorf("intervals %v, and back %v", run.Intervals, run.Back.Intervals)
	}
}

func TestIperf3WithMergedKeysIsRefused(t *testing.T) {
	var tree any
	if err := json.Unmarshal(recorded(t, "3.9-tcp-bidir"), &tree); err != nil {
		t.Fatal(err)
	}
	merged, _ := json.Marshal(tree)
	if _, err := ParseIperf3(merged); err == nil || !strings.Contains(err.Error(), "one direction") {
		t.Error(err)
	}
}

func TestIperf3WithoutAServer(t *testing.T) {
	for name, words := range map[string]string{
		"3.9-refused":         "Bad file descriptor",
		"3.12-refused":        "Connection refused",
		"3.21-refused-stream": "Connection refused",
	} {
		text := recorded(t, name)
		if run := oneIperf3(t, text); !run.Unreached || !strings.Contains(run.Error, words) {
			t.Errorf("%s: %+v", name, run)
		}
		runs, err := ParseIperf3(append(recorded(t, "3.12-udp-omit"), text...))
		if err != nil || len(runs) != 2 || runs[0].Error != "" {
			t.Errorf("%s after a good test: %v, %v", name, runs, err)
		}
	}
}
