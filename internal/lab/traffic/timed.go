package traffic

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab/traffic/tally"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
)

// Timed is a Sink that tells slices apart by when their frames arrive. It gets
// one stream, and has to watch it being sent.
type Timed interface {
	// Send has the source send a plan, as that stream of the trial.
	Send(ctx context.Context, source Source, stream int, plan []generator.Slice) ([]generator.Sent, error)
}

// arrived is a sink's running counts.
type arrived struct {
	tally.Point
	Foreign, Late, Drops uint64 // that it knows of, and not among Frames
}

const countsAll = "it counts every frame, so a stray one can hide a lost one; keep other traffic off its link"

// Behind fits a sink to the generator that sends to it.
func Behind(k Sink, sender *experiment.Host) Sink {
	own, ok := k.(ownSink)
	if !ok || !sender.Outside() {
		return k
	}
	marks, mode := programs[sender.Generator].marks, own.mode
	if !marks {
		if mode.Fallback != "" {
			mode.Fallback += ". Also, "
		}
		mode.Fallback += "behind " + sender.Generator + " " + countsAll
	}
	return &timedSink{mode: mode, streams: own.streams, count: func(ctx context.Context) (arrived, error) {
		asked := clock.Now()
		counts, err := own.Read(ctx, []uint16{0}, false)
		a := arrived{Point: tally.Point{At: (asked + clock.Now()) / 2, Frames: counts.Foreign}, Late: counts.Late, Drops: counts.Drops}
		if marks {
			a.Frames, a.Foreign = 0, counts.Foreign
			for _, c := range slices.Concat(counts.Slices...) {
				a.Frames += c.Frames
			}
		}
		return a, err
	}}
}

// timedSink makes a Sink of a running count. Its methods are called in turn.
type timedSink struct {
	mode    Mode
	streams int
	// count returns counts that are no older than the call.
	count func(context.Context) (arrived, error)

	last  uint64 // the count at the last reading
	taken uint64 // frames that belonged to earlier loads

	// The load since the last take.
	stream int
	base   uint64
	line   tally.Line
	ids    []uint16
	sent   []generator.Sent
}

func (k *timedSink) Mode() Mode { return k.mode }

func (k *timedSink) look(ctx context.Context) (arrived, error) {
	a, err := k.count(ctx)
	if err != nil {
		return a, err
	}
	if a.Frames < k.last {
		return a, errors.New("the sink's count fell; something restarted its generator or cleared its counters")
	}
	k.last = a.Frames
	if k.line != nil {
		k.line = append(k.line, tally.Point{At: max(a.At, k.line[len(k.line)-1].At), Frames: a.Frames - k.base})
	}
	return a, nil
}

func (k *timedSink) Send(ctx context.Context, source Source, stream int, plan []generator.Slice) (sent []generator.Sent, err error) {
	k.line, k.ids, k.sent = nil, nil, nil
	before, err := k.look(ctx)
	if err != nil {
		return nil, err
	}
	k.stream, k.base, k.line = stream, before.Frames, tally.Line{{At: before.At}}
	both, ctx := errgroup.WithContext(ctx)
	watching, stop := context.WithCancel(ctx)
	both.Go(func() (err error) {
		defer stop()
		sent, err = source.Send(ctx, plan)
		return err
	})
	both.Go(func() error {
		for next := clock.Now(); clock.SleepUntil(watching, next) == nil; {
			next = clock.Now().Add(tally.Period / 2) // a sink that reports by itself sets the pace
			if _, err := k.look(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	if err := both.Wait(); err != nil {
		return nil, err
	}
	for _, s := range plan[:len(sent)] {
		k.ids = append(k.ids, s.ID)
	}
	k.sent = sent
	return sent, nil
}

func (k *timedSink) Read(ctx context.Context, ids []uint16, take bool) (sink.Counts, error) {
	a, err := k.look(ctx)
	if err != nil {
		return sink.Counts{}, err
	}
	var offered, bytes uint64
	var ends []clock.Time
	for _, s := range k.sent {
		offered += s.Frames[0]
		bytes += s.Bytes[0]
		ends = append(ends, s.End)
	}
	// What came beyond the frames that were sent is another's for certain.
	ours := min(a.Frames-k.base, offered)
	parts := k.line.Split(ends, ours)
	counts := sink.Counts{Foreign: a.Foreign + a.Frames - k.taken - ours, Late: a.Late, Drops: a.Drops}
	for _, id := range ids {
		row := make([]sink.Count, k.streams)
		if i := slices.Index(k.ids, id); i >= 0 && offered > 0 {
			row[k.stream] = sink.Count{Frames: parts[i], Bytes: uint64(float64(parts[i]) * float64(bytes) / float64(offered))}
		}
		counts.Slices = append(counts.Slices, row)
	}
	if take {
		k.taken, k.line, k.ids, k.sent = k.taken+ours, nil, nil, nil
	}
	return counts, nil
}
