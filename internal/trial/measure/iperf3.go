package measure

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/results/foreign"
)

// iperf3 measures real TCP or UDP between the source and the sink.
type iperf3 struct{}

func init() { kinds["iperf3"] = func() Kind { return iperf3{} } }

func (iperf3) Plan(p *path.Path, m experiment.Measure, info lab.Info) (Needs, error) {
	tool := device.Tool{Name: "iperf3", Package: "iperf3"}
	return planSockets(p, m, info, tool, tool)
}

func (iperf3) commands(s *sockets) (server, client string) {
	port := s.port(5201)
	args := []string{"iperf3", "--json", "-c", s.addr.String(), "-p", port, "-t", strconv.Itoa(s.seconds),
		"-P", strconv.Itoa(s.Flows), "--connect-timeout", "3000", "-b", fmt.Sprintf("%.0f", s.bits/float64(s.Flows))}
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
	return shell.Join("iperf3", "-s", "-1", "-B", s.addr.String(), "-p", port), shell.Join(append(args, s.args...)...)
}

func (k iperf3) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	s, err := openSockets(t)
	if err != nil {
		return nil, err
	}
	server, client := k.commands(s)
	o, err := s.run(ctx, at, server, client, "Connection refused")
	if err != nil {
		return nil, err
	}
	tests, err := foreign.ParseIperf3(o.Stdout)
	if err != nil || len(tests) == 0 {
		return nil, fault.Devicef("iperf3 on %s gave no result (%s): %s", s.From, cmp.Or(o.Failure, fmt.Sprint(err)), lastLine([]byte(o.Tail)))
	}
	var bits, retransmits, packets, lost, jitter float64
	for test := tests[0]; test != nil; test = test.Back {
		if test.Error != "" || test.Received == nil {
			return nil, fault.Devicef("iperf3 from %s to %s failed: %s; check the device's routes and firewall", s.From, s.addr, cmp.Or(test.Error, o.Failure, "no receiver's total"))
		}
		bits += test.Received.BitsPerSecond
		packets, lost, jitter = packets+orZero(test.Received.Packets), lost+orZero(test.Received.Lost), max(jitter, orZero(test.Received.JitterMs))
		if test.Sent != nil {
			retransmits += orZero(test.Sent.Retransmits)
		}
	}
	if s.Both {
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
