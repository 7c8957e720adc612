package importer

import (
	"cmp"
	"strings"

	"twice/internal/results"
	"twice/internal/results/foreign"
)

var (
	throughput  = results.Metric{Name: "throughput", Unit: results.BPS, Better: results.Higher}
	retransmits = results.Metric{Name: "retransmits", Unit: "segments", Better: results.Lower}
)

const sentNotArrived = "%s tells what was sent%s, not what arrived"

func (s *source) parseIperf3(text []byte) error {
	tests, err := foreign.ParseIperf3(text)
	for _, test := range tests {
		if test.Repeated {
			s.notef("a test that it holds twice counts once.")
		}
		if test.Together > 0 {
			s.notef("%d tests that ran at once were added up to one sample.", test.Together)
		}
		r := iperf3Run(s, test)
		r.variant = "iperf3 tcp"
		if test.UDP {
			r.variant = "iperf3 udp"
		}
		s.runs = append(s.runs, r)
	}
	return err
}

func iperf3Run(s *source, test *foreign.Iperf3) *run {
	total := test.Total()
	switch {
	case (total == nil || total.BitsPerSecond == 0) && test.Error != "":
		return failed(s, "iperf3 gave no result (%s); repeat the run", test.Error)
	case total == nil:
		return failed(s, "iperf3's output ends before its totals; repeat the run, or save the whole output")
	case total.BitsPerSecond == 0:
		return failed(s, "iperf3 moved no data; check the path and repeat the run")
	}
	r := &run{src: s}
	r.Seconds = max(total.End-total.Start, 0)
	r.add(throughput, total.BitsPerSecond)
	if test.Sent != nil {
		r.metric("sent", results.BPS, test.Sent.BitsPerSecond, "")
		if n := test.Sent.Retransmits; n != nil {
			r.add(retransmits, *n)
		}
	}
	back := test.Back.Total()
	if back != nil {
		r.metric("reverse", results.BPS, back.BitsPerSecond, results.Higher)
	}
	if loss, known := total.LossPercent(); known {
		r.add(results.Loss, loss)
	}
	if loss, known := back.LossPercent(); known {
		r.metric("reverse-loss", results.Percent, loss, results.Lower)
	}
	if total.JitterMs != nil {
		r.add(results.Jitter, *total.JitterMs*1e6)
	}
	if keptUp(test) && (back == nil || keptUp(test.Back)) {
		r.Limit = results.LimitRate
	}
	r.inspectIperf3(test)
	return r
}

// keptUp reports whether UDP carried what -b asked for. The rates must agree
// too, as iperf3 counts no loss after the last datagram that arrived.
func keptUp(test *foreign.Iperf3) bool {
	loss, known := test.Received.LossPercent()
	if !known || loss >= 0.1 {
		return false
	}
	return test.Sent == nil || test.Received.BitsPerSecond > 0.9*test.Sent.BitsPerSecond
}

func (r *run) inspectIperf3(test *foreign.Iperf3) {
	file := r.src.file()
	switch {
	case test.Received == nil:
		r.Doubts.Raise(results.SenderOnly, sentNotArrived, file, "")
	case test.Back != nil && test.Back.Received == nil:
		r.Doubts.Raise(results.SenderOnly, sentNotArrived, file, " in reverse")
	}
	if test.Error != "" {
		r.Doubts.Raise(results.Crash, "%s: iperf3 did not finish (%s)", file, test.Error)
	}
	if test.MaybeTogether {
		r.Doubts.Raise(results.MixedLog, "%s: tests with different titles count as repeats, but may have run at once", file).
			Remedy = "give iperf3 --forceflush or --json, so that tests which run at once are added up"
	}
	for _, in := range test.Intervals {
		if in.BitsPerSecond == 0 && in.End-in.Start >= 0.5 {
			r.Doubts.Raise(results.Stall, "%s: no data moved from second %.4g to %.4g", file, in.Start, in.End)
			break
		}
	}
}

func (s *source) parseNetperf(text []byte) error {
	tests, err := foreign.ParseNetperf(text)
	for len(tests) > 0 {
		test := tests[0]
		for tests = tests[1:]; len(tests) > 0 && addsTo(test, tests[0]); tests = tests[1:] {
			addNetperf(test, tests[0])
			s.notef("tests that ran at once were added up to one sample, without their latencies.")
		}
		r := netperfRun(s, test)
		r.variant = "netperf " + cmp.Or(strings.ToLower(test.Test), test.Unit, "latency")
		if test.Peer != "" {
			r.variant += " to " + test.Peer
		}
		s.runs = append(s.runs, r)
	}
	return err
}

func addsTo(sum, test *foreign.Netperf) bool {
	return test.Beside && test.Unit != "" && test.Unit == sum.Unit
}

func addNetperf(sum, test *foreign.Netperf) {
	sum.Throughput += test.Throughput
	sum.Sent += test.Sent
	sum.Received += test.Received
	sum.Unsettled = sum.Unsettled || test.Unsettled
	sum.Latency = nil
	if sum.Retransmits != nil && test.Retransmits != nil {
		*sum.Retransmits += *test.Retransmits
	}
}

func netperfRun(s *source, test *foreign.Netperf) *run {
	r := &run{src: s}
	r.Seconds = test.Seconds
	switch {
	case test.Error != "":
		return failed(s, "netperf gave no result (%s); repeat the run", test.Error)
	case test.Unit == "": // its latencies are the result
	case test.Throughput == 0:
		return failed(s, "netperf moved no data; check the path and repeat the run")
	case test.Unit == results.BPS:
		r.add(throughput, test.Throughput)
	default:
		r.metric("transactions", test.Unit, test.Throughput, results.Higher)
	}
	for _, name := range foreign.Latencies {
		// The extremes are too noisy for verdicts, unless nothing else was printed.
		extreme := name == "min" || name == "max"
		if ns, ok := test.Latency[name]; ok && (!extreme || len(r.Metrics) == 0) {
			r.metric("latency-"+name, results.Nanos, ns, results.Lower)
		}
	}
	if test.Sent >= 1 {
		r.add(results.Loss, max(100*(1-test.Received/test.Sent), 0))
	}
	if test.Retransmits != nil {
		r.add(retransmits, *test.Retransmits)
	}
	if test.SenderOnly {
		r.Doubts.Raise(results.SenderOnly, sentNotArrived, s.file(), "").
			Remedy = "add THROUGHPUT to netperf's -o, -O or -k list"
	}
	if test.Unsettled {
		r.Doubts.Raise(results.Unsteady, "%s: netperf did not reach the confidence that it was asked for", s.file()).
			Remedy = "use longer runs or quieter hosts"
	}
	return r
}
