package explain

import (
	"context"
	"time"

	"twice/internal/lab/host"
	"twice/internal/lab/probe"
	"twice/internal/results"
	"twice/internal/trial/load"
)

// linux probes through the device's agent.
type linux struct {
	agent     *host.Agent
	frequency int
}

func (l *linux) open(ctx context.Context, req probe.Request) (probe.Opened, error) {
	l.frequency = req.Frequency
	return probe.Open.Call(ctx, l.agent.Conn(), req)
}

// turns are short enough to beat drift, and for a core's ring to hold their samples.
func (l *linux) turns(total time.Duration) (int, time.Duration) {
	const shortest, ringSamples = 50 * time.Millisecond, 1000
	length := min(max(total/10, shortest), ringSamples*time.Second/time.Duration(l.frequency))
	return max(2, int((total+length/2)/length)), length
}

func (l *linux) load(ctx context.Context, mode probe.Mode, d time.Duration, offer loader) (*load.Load, results.ProbedLoad, error) {
	if mode != unprobed {
		if _, err := probe.Start.Call(ctx, l.agent.Conn(), mode); err != nil {
			return nil, results.ProbedLoad{}, l.abandon(ctx, err)
		}
	}
	loaded, err := offer(ctx, 0, d)
	if err == nil && mode != unprobed {
		// Seconds lasts until the last frame arrived, so the window holds the work for all that count.
		from := l.agent.ToHost(loaded.Start)
		to := from.Add(time.Duration(whole(loaded).Seconds * float64(time.Second)))
		_, err = probe.Stop.Call(ctx, l.agent.Conn(), probe.Window{From: from, To: to})
	}
	return loaded, whole(loaded), l.abandon(ctx, err)
}

// abandon removes the probes after an error, or they would slow the other cases' loads.
func (l *linux) abandon(ctx context.Context, err error) error {
	if err != nil {
		l.finish(ctx) // the first error says more
	}
	return err
}

func (l *linux) finish(ctx context.Context) (probe.Findings, error) {
	return probe.Finish.Call(ctx, l.agent.Conn(), struct{}{})
}
