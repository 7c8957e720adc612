package importer

import (
	"fmt"
	"strings"
	"testing"
)

// digest imports a text, and gives each trial as its metrics, limit and doubts.
func digest(t *testing.T, text string, opts Options) string {
	opts.Stdin = func() ([]byte, error) { return []byte(text), nil }
	_, trials, err := Import(t.Context(), []string{"-"}, opts)
	if err != nil {
		return "refused: " + err.Error()
	}
	var all []string
	for _, trial := range trials {
		var words []string
		if trial.Error != "" {
			words = append(words, "failed")
		}
		for _, m := range trial.Metrics {
			words = append(words, fmt.Sprintf("%s=%.4g", m.Name, m.Value))
		}
		if trial.Limit != "" {
			words = append(words, "limit="+string(trial.Limit))
		}
		for _, d := range trial.Doubts {
			words = append(words, string(d.Code))
		}
		all = append(all, strings.Join(words, " "))
	}
	return strings.Join(all, " | ")
}

type reading struct{ name, text, want string }

// check takes a want that starts with "refused: " as words of the error.
func check(t *testing.T, readings []reading) {
	for _, r := range readings {
		got := digest(t, r.text, Options{})
		words, refusal := strings.CutPrefix(r.want, "refused: ")
		if got != r.want && !(refusal && strings.HasPrefix(got, "refused: ") && strings.Contains(got, words)) {
			t.Errorf("%s:\n got %s\nwant %s", r.name, got, r.want)
		}
	}
}

const (
	client = "Connecting to host 198.19.0.2, port 5201\n"
	server = "Accepted connection from 198.18.0.2, port 40000\n"
	tcp    = "[ ID] Interval Transfer Bitrate\n"
	udp    = "[ ID] Interval Transfer Bitrate Jitter Lost/Total Datagrams\n"
	done   = "iperf Done.\n"
)

// row writes a line of iperf3's table.
func row(id string, from, to, mbps float64, rest string) string {
	return fmt.Sprintf("%s %.2f-%.2f sec %.2f MBytes %g Mbits/sec %s\n", id, from, to, mbps*(to-from)/8.388608, mbps, rest)
}

// titled returns the lines of a client with -T.
func titled(title string, port int, mbps float64) []string {
	return []string{
		fmt.Sprintf("%s:  Connecting to host 198.19.0.2, port %d\n", title, port),
		title + ":  " + row("[ 5]", 0, 1, mbps, "sender"),
		title + ":  " + row("[ 5]", 0, 1, mbps, "receiver"),
	}
}

func interleaved(a, b []string) (text string) {
	for i := range a {
		text += a[i] + b[i]
	}
	return text
}

func TestIperf3Text(t *testing.T) {
	a, b := titled("flow 1", 5101, 100), titled("flow 2", 5102, 200)
	stamped := ""
	for i, line := range strings.SplitAfter(interleaved(a, b), "\n")[:6] {
		stamped += fmt.Sprintf("Mon Jan  5 10:00:%02d 2026 %s", i, line)
	}
	untitled := strings.NewReplacer("flow 1:  ", "", "flow 2:  ", "").Replace(interleaved(a, b))
	const sum, one, two = "throughput=3e+08 sent=3e+08", "throughput=1e+08 sent=1e+08", "throughput=2e+08 sent=2e+08"
	cut := client + tcp + row("[ 5]", 0, 1, 100, "2") + row("[ 5]", 1, 2, 300, "1")
	blank := cut + tcp + row("[ 5]", 0, 2, 200, "3 sender") + row("[ 5]", 0, 2, 0, "receiver")
	const interrupted = two + " retransmits=3 sender-only crash"
	check(t, []reading{
		{"at once", interleaved(a, b), sum},
		{"at once, twice", interleaved(a, b) + interleaved(a, b), sum + " | " + sum},
		{"at once, with timestamps", stamped, sum},
		{"at once, without titles", untitled, "refused: -T"},
		{"in turn", strings.Join(a, "") + strings.Join(titled("x", 5101, 200), ""), one + " | " + two},
		{"in turn, or buffered", strings.Join(a, "") + strings.Join(b, ""), one + " mixed-log | " + two + " mixed-log"},
		{"a clock is no title", "[0.1]: " + client + "[1.2]: " + row("[ 5]", 0, 1, 100, "sender") + "[1.3]: " + row("[ 5]", 0, 1, 100, "receiver"), one},
		{"killed", cut, interrupted},
		{"interrupted, stderr first", "iperf3: interrupt - the client has terminated\n" + blank, interrupted},
		{"interrupted, without stderr", blank, interrupted},
		{"a failure after a success", strings.Join(a, "") + done + "iperf3: error - unable to connect\n", one + " | failed"},
		{"a server loses its client", server + tcp + row("[ 5]", 0, 1, 80, "") + row("[ 5]", 0, 1, 80, "") + tcp + row("[ 5]", 0, 1, 120, "receiver"),
			"throughput=8e+07 crash"},
		{"loss on the way back", client + udp + row("[ 5][TX-C]", 0, 1, 40, "0.0 ms 0/100 (0%) receiver") + row("[ 7][RX-C]", 0, 1, 10, "0.0 ms 75/100 (75%) receiver"),
			"throughput=4e+07 reverse=1e+07 loss=0 reverse-loss=75 jitter=0"},
		{"a server's way back", server + udp + row("[ 5][RX-S]", 0, 1, 40, "0.0 ms 0/100 (0%) receiver") + row("[ 7][TX-S]", 0, 1, 40, "0.0 ms 0/100 (0%) sender"),
			"throughput=4e+07 reverse=4e+07 loss=0 jitter=0 sender-only"},
		{"omitted loss", client + udp + row("[ 5]", 0, 1, 1000, "100 (omitted)") + row("[ 5]", 0, 2, 1000, "0.0 ms 0/200 (0%) sender") + row("[ 5]", 0, 2, 500, "0.0 ms 150/200 (75%) receiver"),
			"throughput=5e+08 sent=1e+09 loss=50 jitter=0"},
		{"an old server's zero total", server + udp + row("[ 5]", 0, 1, 30, "0.0 ms 70/100 (70%)") + udp + row("[ 5]", 0, 1, 0, "0.0 ms 70/100 (70%)"),
			"throughput=3e+07 loss=70 jitter=0"},
		{"an old server that sends", server + udp + row("[ 5]", 0, 1, 30, "100") + udp + row("[ 5]", 0, 1, 30, "0.0 ms 0/100 (0%)"),
			"throughput=3e+07 sent=3e+07 sender-only"},
	})
}

func TestIperf3JSON(t *testing.T) {
	test := func(port, began int, bps float64) string {
		return fmt.Sprintf(`{"start":{"connecting_to":{"port":%d},"timestamp":{"timesecs":%d},"test_start":{"protocol":"TCP"}},
			"end":{"sum_received":{"end":10,"bits_per_second":%g}}}`+"\n", port, began, bps)
	}
	const stream = `{"event":"start","data":{"connecting_to":{},"test_start":{"protocol":"TCP","reverse":1}}}
{"event":"interval","data":{"sum":{"start":0,"end":1,"bits_per_second":700}}}
`
	check(t, []reading{
		{"printed twice", test(1, 100, 5) + test(1, 100, 5), "throughput=5"},
		{"two equal runs", test(1, 100, 5) + test(1, 110, 5), "throughput=5 | throughput=5"},
		{"in turn, on two ports", test(1, 100, 5) + test(2, 110, 6), "throughput=5 | throughput=6"},
		{"at once", test(1, 101, 5) + test(2, 100, 6), "throughput=11"},
		{"not a number", strings.Replace(test(1, 100, 5), `"end":10`, `"end":10,"lost_percent":	-nan,"x":inf`, 1), "throughput=5"},
		{"no server", `{"event": "error", "data": "no route"}`, "refused: (no route)"},
		{"interrupted", stream + `{"event":"error","data":"interrupt"}`, "throughput=700 crash"},
		{"cut in an event", stream + `{"event":"inter`, "throughput=700 crash"},
		{"omitted loss", `{"start":{"connecting_to":{},"test_start":{"protocol":"UDP","omit":1,"blksize":100}},
			"end":{"sum_received":{"end":1,"bytes":3000,"bits_per_second":24000,"packets":100,"lost_packets":140}}}`, "throughput=2.4e+04 loss=70"},
		{"a server's zero total", `{"start":{"accepted_connection":{},"test_start":{"protocol":"UDP"}},
			"intervals":[{"sum":{"end":1,"bytes":100,"bits_per_second":800}}],
			"end":{"sum":{"end":1,"bytes":0,"bits_per_second":0,"packets":10,"lost_packets":9}}}`, "throughput=800 loss=90"},
	})
}

func TestNetperf(t *testing.T) {
	const (
		rr     = "MIGRATED TCP REQUEST/RESPONSE TEST from 0.0.0.0 to 198.19.0.2\n"
		stream = "MIGRATED UDP STREAM TEST from 0.0.0.0 to 198.19.0.2\n"
		table  = "bytes Bytes bytes bytes secs. per sec\n\n1 1 1 1 10.00 500.00\n1 1\n"
		detail = "Alignment Offset RoundTrip Trans Throughput\nSend Recv Send Recv usec/Tran per sec Outbound Inbound\n8 0 0 0 2000.000 500.001 0.004 0.004\n"
	)
	check(t, []reading{
		{"-v 2", rr + table + detail + rr + table + detail, "transactions=500 | transactions=500"},
		{"at once", rr + rr + table + table, "transactions=1000"},
		{"one killed", rr + rr + table + rr + table, "transactions=500 | failed | transactions=500"},
		{"-c -f m", rr + "Send Recv Size Size Time 10^6bits local\nbytes bytes bytes bytes secs. per sec % S\n1 1 1 1 1.00 2.50 9.0\n", "throughput=2.5e+06"},
		{"-c -f K", "TCP STREAM TEST to h\nbytes bytes bytes secs. KBytes  /s % S\n1 1 1 1.00 1.00 9.0\n", "throughput=8192"},
		{"-o", rr + "Mean Latency Microseconds,Transaction Rate Tran/s\n2.00,500.000\n", "transactions=500 latency-mean=2000"},
		{"-o, one column", rr + "Transaction Rate Tran/s\n500.000\n", "transactions=500"},
		{"-k", "TRANSACTION_RATE=500\nP99_LATENCY=3\nTRANSACTION_RATE=600\n", "transactions=500 latency-p99=3000 | transactions=600"},
		{"-O", rr + "Protocol 99th         Transaction\n         Percentile   Rate\n         Latency      Tran/s\n         Microseconds\nTCP      3            500.000\n",
			"transactions=500 latency-p99=3000"},
		{"latency alone", rr + "RT_LATENCY=2.5\n", "latency-mean=2500"},
		{"a unit that the latency proves", rr + "THROUGHPUT=500\nMEAN_LATENCY=1990\n", "transactions=500 latency-mean=1.99e+06"},
		{"no unit", stream + "THROUGHPUT=500\n", "refused: :2: the throughput has no known unit"},
		{"-v 0", rr + "500.00\n", "refused: -v 0"},
		{"-D", stream + " 9.00,10^6bits/s,1.000,1700000000.123\nThroughput,Throughput Units\n8.00,10^6bits/s\n", "throughput=8e+06"},
		{"both sides", stream + "LOCAL_SEND_THROUGHPUT=8\nREMOTE_RECV_THROUGHPUT=2\nTHROUGHPUT_UNITS=10^3bits/s\nLOCAL_SEND_CALLS=8\nREMOTE_RECV_CALLS=2\n",
			"throughput=2000 loss=75"},
		{"the sender's side", stream + "LOCAL_SEND_THROUGHPUT=8\nTHROUGHPUT_UNITS=10^3bits/s\n", "throughput=8000 sender-only"},
	})
}

func TestUnitsOfSampleFiles(t *testing.T) {
	check(t, []reading{
		{"times", "900 us\n1.1ms\n", "value=9e+05 | value=1.1e+06"},
		{"a title like netperf's", "TCP latency test\n2\n", "value=2"},
		{"a heading", "latency (ms)\n2\n", "value=2e+06"},
		{"rates", "1 Gbps\n900 Mbit/s\n", "throughput=1e+09 | throughput=9e+08"},
	})
	dir := folder(t, map[string]string{"a": "2.0 ms\n2.1 ms\n1.9 ms\n", "b": "1000 us\n1010 us\n990 us\n"})
	if got := imported(t, Options{}, dir).Cases[1].Versus.Verdict; got != "faster" {
		t.Errorf("half the time is %s", got)
	}
}
