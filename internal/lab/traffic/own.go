package traffic

import (
	"context"
	"slices"

	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/host/rpc"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
)

// The agent's methods.
var (
	OpenSourceMethod = rpc.Method[generator.Config, Mode]("source/open")
	SendMethod       = rpc.Method[[]generator.Slice, []generator.Sent]("source/send")
	OpenSinkMethod   = rpc.Method[sink.Config, Mode]("sink/open")
	ReadMethod       = rpc.Method[Reading, sink.Counts]("sink/read")
	CallMethod       = rpc.Method[frame.RollCall, frame.Roll]("sink/call")
)

// Reading asks a sink for the counts of slices.
type Reading struct {
	IDs  []uint16
	Take bool
}

type ownSource struct {
	agent host.Served
	mode  Mode
}

func (s ownSource) Mode() Mode { return s.mode }

func (s ownSource) Send(ctx context.Context, plan []generator.Slice) ([]generator.Sent, error) {
	plan = slices.Clone(plan)
	for i := range plan {
		if plan[i].Start != 0 {
			plan[i].Start = s.agent.ToHost(plan[i].Start)
		}
	}
	sent, err := SendMethod.Call(ctx, s.agent.Conn(), plan)
	for i := range sent {
		sent[i].Start, sent[i].End = s.agent.FromHost(sent[i].Start), s.agent.FromHost(sent[i].End)
		for p, at := range sent[i].Probes {
			if at != 0 {
				sent[i].Probes[p] = s.agent.FromHost(at)
			}
		}
	}
	return sent, err
}

type ownSink struct {
	agent   host.Served
	mode    Mode
	streams int
}

func (s ownSink) Mode() Mode { return s.mode }

func (s ownSink) Read(ctx context.Context, ids []uint16, take bool) (sink.Counts, error) {
	counts, err := ReadMethod.Call(ctx, s.agent.Conn(), Reading{ids, take})
	for _, row := range counts.Slices {
		for i := range row {
			if row[i].Last != 0 {
				row[i].Last = s.agent.FromHost(row[i].Last)
			}
		}
	}
	for i, p := range counts.Probes {
		counts.Probes[i].At = s.agent.FromHost(p.At)
	}
	return counts, err
}

// Call asks the sink of Twice's own on a host which flows have arrived.
func Call(ctx context.Context, n *lab.Node, c frame.RollCall) (frame.Roll, error) {
	a, err := agentOf(n)
	if err != nil {
		return frame.Roll{}, err
	}
	return CallMethod.Call(ctx, a.Conn(), c)
}
