package measure

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/results/foreign"
)

// iperf3 measures real TCP or UDP between the source and the sink.
type iperf3 struct{}

const iperf3ConnectTimeout = 3 * time.Second

func init() { kinds["iperf3"] = func() Kind { return iperf3{} } }

func (iperf3) Plan(p *path.Path, m experiment.Measure, info lab.Info) (Needs, error) {
	tool := device.Tool{Name: "iperf3", Package: "iperf3"}
	return planSockets(p, m, info, tool, tool)
}

func (iperf3) commands(s *sockets) (server, client string) {
	port := s.port(5201)
	args := []string{"iperf3", "--json", "-c", s.addr.String(), "-p", port, "-t", strconv.Itoa(s.seconds),
		"-P", strconv.Itoa(s.Flows), "-b", fmt.Sprintf("%.0f", s.bits/float64(s.Flows)),
		"--connect-timeout", fmt.Sprint(iperf3ConnectTimeout.Milliseconds())}
	// In older versions only the server's own report tells what UDP arrived.
	args = append(args, "--get-server-output")
	if warmup := s.trial.Measure.Warmup; warmup > 0 {
		args = append(args, "-O", strconv.Itoa(wholeSeconds(warmup)))
	}
	switch {
	case !s.TCP:
		args = append(args, "-u", "-l", strconv.Itoa(s.payload()))
	case s.SizeSet:
		args = append(args, "-M", strconv.Itoa(s.payload()+12)) // the MSS includes the timestamps
	}
	if s.Both {
		args = append(args, "--bidir")
	}
	// One interval keeps the server's report small.
	server = shell.Join("iperf3", "-s", "-1", "--json", "-i", "0", "-B", s.addr.String(), "-p", port)
	// Some versions write their errors in the JSON, and others on stderr.
	client = shell.Join(append(args, s.args...)...) + " 2>&1"
	return server, client
}

// tooEarly reports whether the client may have come before its server. Neither
// the error's words nor the exit status say so in every version.
func (iperf3) tooEarly(o host.Outcome) bool {
	if o.Took >= iperf3ConnectTimeout {
		return false // a closed port answers at once
	}
	tests, err := foreign.ParseIperf3(o.Stdout)
	return err == nil && len(tests) > 0 && tests[0].Unreached
}

// complaint finds iperf3's message, which its usage may follow.
func (iperf3) complaint(output []byte) string {
	for line := range strings.Lines(string(output)) {
		if strings.Contains(line, "iperf3: ") {
			return strings.TrimSpace(line)
		}
	}
	return lastLine(output)
}

func (k iperf3) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	s, err := openSockets(t)
	if err != nil {
		return nil, err
	}
	server, client := k.commands(s)
	o, err := s.run(ctx, at, server, client, k.tooEarly)
	if err != nil {
		return nil, err
	}
	if o.TimedOut { // iperf3 would only say that it was interrupted
		return nil, fault.Devicef("iperf3 from %s to %s %s; "+
			"check the device's firewall, or try fewer flows or another version of iperf3", s.From, s.addr, o.Failure)
	}
	tests, err := foreign.ParseIperf3(o.Stdout)
	if err != nil || len(tests) == 0 {
		return nil, fault.Devicef("iperf3 on %s gave no result (%s): %s", s.From, cmp.Or(o.Failure, fmt.Sprint(err)), k.complaint(o.Stdout))
	}
	if tests[0].Unreached {
		return nil, fault.Devicef("iperf3 on %s could not reach its server at %s (%s); check the device's routes and firewall, "+
			"and the server's lines in the trial's log", s.From, s.addr, cmp.Or(tests[0].Error, o.Failure))
	}
	var bits, retransmits, packets, lost, jitter float64
	for test := tests[0]; test != nil; test = test.Back {
		if test.Error != "" || test.Received == nil {
			return nil, fault.Devicef("iperf3 from %s to %s failed: %s; check the device's routes and firewall",
				s.From, s.addr, cmp.Or(test.Error, o.Failure, "no receiver's total"))
		}
		bits += test.Received.BitsPerSecond
		packets += orZero(test.Received.Packets)
		lost += orZero(test.Received.Lost)
		jitter = max(jitter, orZero(test.Received.JitterMs))
		if test.Sent != nil {
			retransmits += orZero(test.Sent.Retransmits)
		}
	}
	if s.Both {
		if tests[0].Back == nil {
			return nil, fault.Devicef("iperf3 on %s reported one direction only; install iperf 3.7 or later at both ends", s.From)
		}
		s.bits *= 2
	}
	switch test := tests[0]; {
	case test.UDP && packets > 0:
		s.keep(bits, results.Loss.Of(100*lost/packets), results.Jitter.Of(1e6*jitter))
	case test.Sent != nil && test.Sent.Retransmits != nil:
		s.keep(bits, results.Metric{Name: "retransmits", Unit: "segments", Value: retransmits, Better: results.Lower})
	default:
		s.keep(bits)
	}
	return s.Result, nil
}

func orZero(v *float64) float64 {
	if v == nil {
		return 0
	}
	return *v
}
