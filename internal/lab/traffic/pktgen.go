package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/netconf"
	"twice/internal/lab/traffic/netmap"
	"twice/internal/lab/traffic/tally"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
	"twice/internal/plan/device"
)

const (
	// linkWait is twice pkt-gen's default, since a link that is late looks like loss.
	linkWait = 4 * time.Second
	// pktGenStart bounds the time from starting pkt-gen to its first frame.
	pktGenStart = (netmap.MaxWait + 30) * time.Second
	// pktGenSilence bounds the time between two of its reports.
	pktGenSilence = 20 * time.Second
)

// pktGenPort makes sure that pkt-gen is on the host, and describes its port.
func pktGenPort(ctx context.Context, n *lab.Node) (netmap.Port, device.Port, error) {
	p := netmap.Port{Name: n.Spec.Port, CPUs: n.Spec.CPUs}
	found, err := host.Output(ctx, n.Host, "command -v "+netmap.Program+" || :")
	if err != nil {
		return p, device.Port{}, err
	}
	if len(found) == 0 {
		return p, device.Port{}, failed(n, fault.Inputf("it is not in the PATH; install it (FreeBSD: pkg install pkt-gen; "+
			"Linux: build netmap's apps/pkt-gen)"))
	}
	ports, err := netconf.Ports(ctx, n.Host)
	if ports[p.Name].Physical {
		p.Wait = linkWait
	}
	return p, ports[p.Name], err
}

// pktGenSource starts a pkt-gen for each order.
type pktGenSource struct {
	sending
	node *lab.Node
	port netmap.Port
	args []string
}

func openPktGenSource(ctx context.Context, n *lab.Node, what sending) (sender, error) {
	port, facts, err := pktGenPort(ctx, n)
	if err == nil && what.Guarded {
		err = netconf.Guard(ctx, n.Host, true, port.Name)
	}
	if err != nil {
		return nil, err
	}
	s := &pktGenSource{sending: what, node: n, port: port}
	if s.Stream.SrcMAC, err = frame.ParseMAC(facts.MAC); err != nil {
		return nil, failed(n, fault.Inputf("port %s has no MAC address; name an Ethernet port", port.Name))
	}
	s.args, err = netmap.ParseArgs(what.Args)
	return s, err
}

func (s *pktGenSource) Mode() Mode {
	if !netmap.SumsHold(s.Stream.IP(), s.Grid) {
		return Mode{
			Name:     experiment.PktGen,
			Fallback: "it gets UDP checksums wrong in IPv6 and where ports vary, which matters only to a device that checks them",
		}
	}
	return Mode{Name: experiment.PktGen}
}

func (s *pktGenSource) send(ctx context.Context, o tally.Order) (tally.Run, error) {
	out := newPktGenOutput(true)
	// pkt-gen has no option for a duration, and prints its totals only on SIGINT.
	command := host.Command{
		Script:  "echo " + pidWord + "$$; exec " + shell.Join(append(s.port.Send(s.Stream, s.Grid, o), s.args...)...) + " 2>&1",
		Timeout: pktGenStart + o.Duration, Interrupt: true,
	}
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	running, ended := context.WithCancel(ctx)
	var stopper sync.WaitGroup
	stopper.Go(func() {
		if err := s.stopInTime(running, out, o); running.Err() == nil {
			abandon(err)
		}
	})
	outcomes, err := s.node.Host.Run(ctx, host.Batch{Commands: []host.Command{command}, At: o.Start, Log: out})
	ended()
	stopper.Wait()
	if ctx.Err() != nil || err != nil {
		return tally.Run{}, cmp.Or(context.Cause(ctx), err)
	}
	out.mu.Lock()
	defer out.mu.Unlock()
	run, err := out.log.Run(o)
	if failure := outcomes[0].Failure; failure != "" {
		err = errors.New(failure)
	}
	if err != nil {
		return run, out.explain(s.node, err)
	}
	return run, nil
}

// stopInTime interrupts pkt-gen when its order's time is over. It returns why
// that failed, or because ctx ended.
func (s *pktGenSource) stopInTime(ctx context.Context, out *pktGenOutput, o tally.Order) error {
	var start clock.Time
	var pid int
	begun := func() bool {
		start, pid = out.log.Start(o), out.pid
		return start != 0 && pid > 1
	}
	if err := out.await(ctx, s.node, pktGenStart+max(0, o.Start.Sub(clock.Now())), begun); err != nil {
		return err
	}
	end := start.Add(o.Duration)
	if o.Rate != generator.Max { // it stops by itself unless it is behind, and may start a second later
		end = end.Add(1250 * time.Millisecond)
	}
	if err := clock.SleepUntil(ctx, end); err != nil {
		return err
	}
	kill := host.Command{Script: fmt.Sprint("kill -INT ", pid), MayFail: true, Timeout: pktGenSilence}
	if _, err := s.node.Host.Run(context.WithoutCancel(ctx), host.Batch{Commands: []host.Command{kill}}); err != nil {
		return err
	}
	if err := clock.Sleep(ctx, 5*time.Second); err != nil {
		return err
	}
	return failed(s.node, errors.New("it hangs when it is told to stop; check the link of its port, and the kernel's log"))
}

// openPktGenSink starts one pkt-gen for the whole trial, and adds up its reports.
func openPktGenSink(ctx context.Context, n *lab.Node, c sink.Config) (Sink, error) {
	port, _, err := pktGenPort(ctx, n)
	if err == nil { // netmap takes the port from the host for the whole trial, so no flag allows this
		err = netconf.Guard(ctx, n.Host, false, port.Name)
	}
	if err != nil {
		return nil, err
	}
	out := newPktGenOutput(false)
	command := host.Command{Script: shell.Join(port.Receive()...) + " 2>&1; echo " + exitWord + "$?", Background: true}
	if _, err := n.Host.Run(ctx, host.Batch{Commands: []host.Command{command}, Log: out}); err != nil {
		return nil, err
	}
	report := func(ctx context.Context, patience time.Duration) (a arrived, err error) {
		asked := clock.Now()
		err = out.await(ctx, n, patience, func() bool {
			a.Point = out.log.Latest()
			return a.At != 0 && out.reported >= asked
		})
		return a, err
	}
	if _, err := report(ctx, pktGenStart); err != nil {
		return nil, err
	}
	return &timedSink{
		mode:    Mode{Name: experiment.PktGen, Fallback: countsAll},
		streams: c.Streams,
		count:   func(ctx context.Context) (arrived, error) { return report(ctx, pktGenSilence) },
	}, nil
}
