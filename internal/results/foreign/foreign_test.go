package foreign

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"twice/internal/testenv/fuzz"
)

var pktGenForms = map[string]float64{
	"main [1085] 400198 pps": 400198,
	"654.447199 main_thread [1550] 1714659 pps (1716190 pkts in 1000893 usec)":                                                 1714659,
	"973.026253 main_thread [2786] 976609 pps (977596 pkts 468772151 bps in 1001011 usec) 3.42 avg_batch 1007 min_space":       976609,
	"973.026253 main_thread [2786] 14.880 Mpps (14.895 Mpkts 7.150 Gbps in 1001011 usec) 3.42 avg_batch 0 min_space":           14880000,
	"973.026253 main_thread [2786] 812.743 Kpps [avg/std 1.2 M/3.1 K pps](813.565 Kpkts 9.8 Gbps in 1001011 usec) 3 avg_batch": 812743,
	"973.026253 main_thread [2786] 0.000 pps (0.000 pkts 0.000 bps in 1001011 usec) 0.00 avg_batch 0 min_space":                0,
	"MAIN_THREAD [1] 1.5MPPS":        1500000,
	"main_thread [12] 1,488,095 pps": 1488095,
}

func TestPktGenReadsEveryForm(t *testing.T) {
	for line, want := range pktGenForms {
		runs := ParsePktGen([]byte("noise\n" + line + "\n"))
		if len(runs) != 1 || len(runs[0].Intervals) != 1 {
			t.Fatalf("%s: %+v", line, runs)
		}
		in := runs[0].Intervals[0]
		if in.Rate != want || in.Line != 2 || math.Abs(in.Packets/in.Seconds-want) > want/1000 {
			t.Errorf("%s: %+v", line, in)
		}
	}
}

func TestPktGenSplitsRuns(t *testing.T) {
	runs := ParsePktGen([]byte(`Source
main [1] 10 pps
Sent 20 packets, 60 bytes each, in 2.00 seconds.
CMD: pkt-gen -N -f rx -i ix1
main_thread [1] 5 pps
main_thread [1] 5x pps
1.0 main_thread [2304] ouch, thread 0 exited with error
Received 5 packets 300 bytes 1 events 60 bytes each in -1517225671.32 seconds.
`))
	if len(runs) != 2 || runs[0].Role != Sender || *runs[0].Total != (PktGenTotal{20, 2}) || runs[0].Size != 60 {
		t.Fatalf("%+v", runs[0])
	}
	if r := runs[1]; r.Role != Receiver || r.Crash != 7 || r.Total.Seconds != 0 || !slices.Equal(r.Damaged, []int{6}) || r.Mixed {
		t.Errorf("%+v", r)
	}
	if r := ParsePktGen([]byte("sender_body [1] start\nreceiver_body [2] reading\nmain [1] 5 pps\n")); !r[0].Mixed {
		t.Error("interleaved logs were not noticed")
	}
}

const iperfOldUDP = `Connecting to host 198.19.0.2, port 5201
[ ID] Interval           Transfer     Bandwidth       Total Datagrams
[  4]   0.00-1.00   sec  11.9 MBytes   100 Mbits/sec  1000
[  4]   1.00-2.00   sec  11.9 MBytes   100 Mbits/sec  1000
- - - - - - - - - - - - - - - - - - - - - - - - -
[ ID] Interval           Transfer     Bandwidth       Jitter    Lost/Total Datagrams
[  4]   0.00-2.00   sec  23.8 MBytes   100 Mbits/sec  0.020 ms  500/2000 (25%)
`

const iperfOldJSON = `{"start":{"connecting_to":{},"test_start":{"protocol":"UDP"}},"intervals":[],
"end":{"sum":{"start":0,"end":2,"bits_per_second":1e8,"jitter_ms":0.02,"lost_packets":500,"packets":2000}}}`

func TestOldIperf3UDPCountsWhatArrived(t *testing.T) {
	for _, text := range []string{iperfOldUDP, iperfOldJSON} {
		runs, err := ParseIperf3([]byte(text + "\n" + strings.Replace(text, `"end":2`, `"end":2.0001`, 1)))
		if err != nil || len(runs) != 2 {
			t.Fatal(runs, err)
		}
		r := runs[1]
		if loss, _ := r.Received.LossPercent(); loss != 25 || r.Total().BitsPerSecond != 75e6 || r.Sent.BitsPerSecond != 1e8 || *r.Received.JitterMs != 0.02 {
			t.Errorf("%+v", r.Received)
		}
	}
	if _, err := ParseIperf3([]byte(iperfOldJSON[:100])); err == nil {
		t.Error("cut JSON was accepted")
	}
}

var netperfForms = map[string]Netperf{
	`MIGRATED TCP STREAM TEST from 0.0.0.0 (0.0.0.0) port 0 AF_INET to 198.19.0.2 () port 0 AF_INET
Recv   Send    Send
Socket Socket  Message  Elapsed
Size   Size    Size     Time     Throughput
bytes  bytes   bytes    secs.    10^6bits/sec

 87380  16384  16384    10.00    9400.50
`: {Test: "TCP STREAM", Peer: "198.19.0.2", Throughput: 9400.5e6, Unit: "bps", Seconds: 10},
	`UDP UNIDIRECTIONAL SEND TEST to 198.19.0.2
Socket  Message  Elapsed      Messages
Size    Size     Time         Okay Errors   Throughput
bytes   bytes    secs            #      #   KBytes/sec

212992    1024   10.00        4000      0     400.00
212992           10.00        1000            100.00
`: {Test: "UDP UNIDIRECTIONAL SEND", Peer: "198.19.0.2", Throughput: 819200, Unit: "bps", Seconds: 10, Sent: 4000, Received: 1000},
	`MIGRATED TCP REQUEST/RESPONSE TEST from 0.0.0.0 (0.0.0.0) port 0 AF_INET to 198.19.0.2 () port 0 AF_INET
!!! Desired confidence was not achieved within the specified iterations.
Local /Remote
Socket Size   Request Resp.  Elapsed Trans.   CPU    CPU    S.dem   S.dem
Send   Recv   Size    Size   Time    Rate     local  remote local   remote
bytes  bytes  bytes   bytes  secs.   per sec  % S    % S    us/Tr   us/Tr

16384  87380  1       1      30.00   30000.25  1.70   1.60   6.700   6.600
16384  87380
`: {Test: "TCP REQUEST/RESPONSE", Peer: "198.19.0.2", Throughput: 30000.25, Unit: "trans/s", Seconds: 30, Unsettled: true},
	"THROUGHPUT=12.5\nTHROUGHPUT_UNITS=10^9bits/s\nP99_LATENCY=7\n":                     {Throughput: 12.5e9, Unit: "bps", Latency: map[string]float64{"p99": 7000}},
	"Throughput,Throughput Units,Mean Latency Microseconds\n20.00,Trans/s,1.5\n":        {Throughput: 20, Unit: "trans/s", Latency: map[string]float64{"mean": 1500}},
	"MIGRATED TCP STREAM TEST from 0.0.0.0\nnetperf: send_omni: connect failed\n":       {Test: "TCP STREAM", Error: "netperf: send_omni: connect failed"},
	"OMNI Send TEST from 0.0.0.0\nThroughput Throughput\n Units\n\n941.00 10^6bits/s\n": {Test: "OMNI SEND", Throughput: 941e6, Unit: "bps"},
}

func TestNetperfReadsEveryLayout(t *testing.T) {
	for text, want := range netperfForms {
		runs, err := ParseNetperf([]byte(text + text))
		if err != nil || len(runs) != 2 || fmt.Sprint(*runs[1]) != fmt.Sprint(want) {
			t.Errorf("%s: %d runs, %v", text, len(runs), err)
			for _, r := range runs {
				t.Logf("%+v", *r)
			}
		}
	}
}

func TestSamplesAsPeopleSaveThem(t *testing.T) {
	want := []float64{1234567, 999000.5}
	for _, text := range []string{
		"1234567\n\n999000.5", "Run of Monday\npps\n1234567 # warm\n# cold\n999000.5\n", "1,234,567\n999,000.5\n",
		"\"1,234,567\",,\n,,\n\"999,000.5\",,\n", "1.234.567\n999.000,5\n", "1\u202f234\u202f567\n999\u202f000,5\n",
		"1'234'567\n9.990005E+05\n", "1234567 pps\n999000.5 PPS\n",
	} {
		if s, err := ParseSamples([]byte(text), SampleFormat{}); err != nil || !slices.Equal(s.Values, want) {
			t.Errorf("%q: %v, %v", text, s, err)
		}
	}
	for text, line := range map[string]int{
		"1\n625,167\n": 2, "1,5\n": 1, "7\n4 648 451\n": 2, "1\nNaN\n": 2, "nan\n1\n": 1, "1\n2\nfailed\n": 3,
		"1.2 Mpps\n900 Mbps\n": 2, "2018 results\n5\n6\n": 1, "12x4\n5\n": 1, "1e999\n": 1, "N/A\n5\n": 1, "７５\n5\n": 1,
	} {
		if _, err := ParseSamples([]byte(text), SampleFormat{}); err == nil || !strings.HasPrefix(err.Error(), fmt.Sprintf("line %d: ", line)) {
			t.Errorf("%q: %v", text, err)
		}
	}
	s, err := ParseSamples([]byte("a;b;c\n1;;2,5\n"), SampleFormat{Column: 3, Delimiters: ";", Decimal: ','})
	if err != nil || !slices.Equal(s.Values, []float64{2.5}) {
		t.Error(s, err)
	}
}

func TestGroupedNumbersKeepTheirValue(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		n := 1e6 + rng.Int64N(1e12)
		text, mark := fmt.Sprint(n), []string{",", ".", "'", "\u00a0"}[rng.IntN(4)]
		for i := len(text) - 3; i > 0; i -= 3 {
			text = text[:i] + mark + text[i:]
		}
		if s, err := ParseSamples([]byte(text), SampleFormat{}); err != nil || s.Values[0] != float64(n) {
			t.Fatalf("%q: %v, %v", text, s, err)
		}
	}
}

func TestUnwrap(t *testing.T) {
	for text, want := range map[string]string{
		`0 b'one\ntwo\'s \\n\n'` + "\nrest\n":              "one\ntwo's \\n\nrest\n",
		"\x1b[32mSent\x1b[0m\u00a01\u00a0000\u00a0packets": "Sent 1\u00a0000 packets",
		`[["a","b"],["c"]]`:                                "a\nb\nc\n",
		`{"a": "b\n"}`:                                     `{"a": "b\n"}`,
	} {
		if got := string(Unwrap([]byte(text))); got != want {
			t.Errorf("%q: %q", text, got)
		}
	}
}

func usable(t *testing.T, values ...float64) {
	for _, v := range values {
		if math.IsNaN(v) || math.IsInf(v, 0) {
			t.Fatalf("parsed %v", v)
		}
	}
}

func FuzzPktGen(f *testing.F) {
	for line := range pktGenForms {
		fuzz.Add(f, "pkt-gen -f rx\n"+line+"\nReceived 5 packets, in 2.00 seconds.")
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, run := range ParsePktGen(Unwrap([]byte(text))) {
			for _, in := range run.Intervals {
				usable(t, in.Rate, in.Packets/in.Seconds)
			}
		}
	})
}

func FuzzIperf3(f *testing.F) {
	fuzz.Add(f, iperfOldUDP)
	fuzz.Add(f, iperfOldJSON)
	fuzz.Add(f, `{"event":"start","data":{"test_start":{}}}`+"\n"+`{"event":"interval","data":{"sum":{"end":1,"bits_per_second":1}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		runs, _ := ParseIperf3([]byte(text))
		for _, run := range runs {
			if total := run.Total(); total != nil {
				loss, _ := total.LossPercent()
				usable(t, total.BitsPerSecond, loss)
			}
		}
	})
}

func FuzzNetperf(f *testing.F) {
	for text := range netperfForms {
		fuzz.Add(f, text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		runs, _ := ParseNetperf([]byte(text))
		for _, run := range runs {
			usable(t, run.Throughput)
		}
	})
}

func FuzzSamples(f *testing.F) {
	fuzz.Add(f, "pps\n1,234,567 Mpps # x\n\"2.5\"\n", 0, "")
	fuzz.Add(f, "a;b\n1;2,5\n", 2, ";")
	f.Fuzz(func(t *testing.T, text string, column int, delimiters string) {
		if s, err := ParseSamples([]byte(text), SampleFormat{Column: column, Delimiters: delimiters}); err == nil {
			usable(t, s.Values...)
		}
	})
}
