package traffic

import (
	"context"
	"fmt"

	"twice/internal/base/clock"
	"twice/internal/lab"
	"twice/internal/lab/traffic/tally"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
)

// sending is what an outside generator sends throughout a trial.
type sending struct {
	Stream frame.Stream
	Grid   frame.Grid
	Trial  uint32
	Args   string
	// Guarded refuses a port that carries a default route.
	Guarded bool
}

// sender is an outside generator. It knows no slices.
type sender interface {
	// send blocks until the order has been sent, or its time is over.
	send(context.Context, tally.Order) (tally.Run, error)
	Mode() Mode
}

// outsideSource sends slices as whole runs, and cuts those up afterwards.
type outsideSource struct {
	sender
	node *lab.Node
	size float64
}

func openOutsideSource(ctx context.Context, n *lab.Node, c generator.Config, args string) (Source, error) {
	if err := c.Check(); err != nil { // with the guard on destinations
		return nil, err
	}
	p, s := programs[n.Spec.Generator], c.Streams[0]
	grid, err := s.Grid(p.counting(s.IP()))
	if err != nil {
		return nil, failed(n, err)
	}
	opened, err := p.source(ctx, n, sending{s, grid, c.Trial, args, !c.DefaultRouteOK})
	if err != nil {
		return nil, err
	}
	source := outsideSource{opened, n, s.Sizes.Mean()}
	if counted, ok := opened.(Counted); ok {
		return countedSource{source, counted}, nil
	}
	return source, nil
}

type countedSource struct {
	Source
	Counted
}

// failed names the host and its generator.
func failed(n *lab.Node, err error) error {
	return fmt.Errorf("host %s: %s: %w", n.Spec.Name, n.Spec.Generator, err)
}

func (s outsideSource) Send(ctx context.Context, plan []generator.Slice) (sent []generator.Sent, err error) {
	for len(plan) > 0 {
		order, n := tally.Join(plan)
		run, err := s.run(ctx, order)
		if err != nil {
			return sent, err
		}
		sent, plan = append(sent, run.Cut(plan[:n], s.size)...), plan[n:]
	}
	return sent, nil
}

func (s outsideSource) run(ctx context.Context, o tally.Order) (tally.Run, error) {
	if o.Rate == 0 {
		start := max(o.Start, clock.Now())
		return tally.Run{Start: start, End: start.Add(o.Duration)}, clock.SleepUntil(ctx, start.Add(o.Duration))
	}
	run, err := s.send(ctx, o)
	if err != nil {
		return run, err
	}
	// A probe may find the link still down, and is tried again.
	if run.Frames == 0 && o.Count == 0 {
		return run, failed(s.node, fmt.Errorf("it sent nothing in %v; check that the link of port %s is up",
			o.Duration, s.node.Spec.Port))
	}
	run, rushed := run.Pace(o)
	if rushed {
		return run, failed(s.node, fmt.Errorf("it sent %spps where %spps were asked for; use rate = \"max\", or another generator",
			ether.Scaled(float64(run.Frames)/run.End.Sub(run.Start).Seconds()), ether.Scaled(o.Rate)))
	}
	return run, nil
}
