package measure

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/packet/ether"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/results/foreign"
)

// netperf runs one netperf for each connection. traffic.args can choose another
// test, such as -t TCP_RR.
type netperf struct{}

func init() { kinds["netperf"] = func() Kind { return netperf{} } }

func (netperf) Plan(p *path.Path, m experiment.Measure, info lab.Info) (Needs, error) {
	if s := p.Case.Streams[0]; s.Rate.Unit != ether.Max || s.Both || s.TCP && s.SizeSet {
		return Needs{}, fault.Inputf(`netperf sends one way, as fast as it can, and TCP chooses its own frames; ` +
			`remove traffic.rate, direction and size, or use the kind "iperf3"`)
	}
	return planSockets(p, m, info, device.Tool{Name: "netperf", Package: "netperf"}, device.Tool{Name: "netserver", Package: "netperf"})
}

func (netperf) commands(s *sockets) (server, client string) {
	port, family := s.port(12865), fmt.Sprint("-", s.IP)
	global, specific := s.args, []string(nil)
	if i := slices.Index(s.args, "--"); i >= 0 {
		global, specific = s.args[:i], s.args[i+1:]
	}
	test := "TCP_STREAM"
	if !s.TCP {
		// Without -R, netperf's UDP never leaves the link.
		test = "UDP_STREAM"
		specific = append([]string{"-m", strconv.Itoa(s.payload()), "-R", "1"}, specific...)
	}
	one := shell.Join(slices.Concat(
		[]string{"netperf", family, "-H", s.addr.String(), "-p", port, "-l", strconv.Itoa(s.seconds), "-t", test},
		global, []string{"--"}, specific)...)
	// Each prints at once when it has ended, so that their lines don't mix.
	client = strings.Repeat(`{ out=$(`+one+` 2>&1); printf '%s\n\n' "$out"; } &`+"\n", s.Flows) + "wait"
	return shell.Join("netserver", "-D", family, "-L", s.addr.String(), "-p", port), client
}

func (k netperf) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	s, err := openSockets(t)
	if err != nil {
		return nil, err
	}
	server, client := k.commands(s)
	o, err := s.run(ctx, at, server, client, func(o host.Outcome) bool {
		return strings.Contains(string(o.Stdout)+o.Tail, "could not establish the control connection")
	})
	if err != nil {
		return nil, err
	}
	tests, err := foreign.ParseNetperf(o.Stdout)
	failed := func(t *foreign.Netperf) bool { return t.Unit == "" || t.SenderOnly }
	if err != nil || len(tests) != s.Flows || slices.ContainsFunc(tests, failed) {
		return nil, fault.Devicef("netperf from %s to %s gave no result: %s; check the device's routes and firewall",
			s.From, s.addr, cmp.Or(o.Failure, lastLine(o.Stdout)))
	}
	var total, sent, received float64
	for _, test := range tests {
		total += test.Throughput
		sent += test.Sent
		received += test.Received
	}
	switch {
	case tests[0].Unit != results.BPS:
		s.metric("transactions", tests[0].Unit, total, results.Higher)
	case sent > 0:
		s.keep(total, results.Loss.Of(100*(1-received/sent)))
	default:
		s.keep(total)
	}
	return s.Result, nil
}
