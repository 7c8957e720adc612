package load

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/wording"
	"twice/internal/experiment"
	"twice/internal/packet/frame"
	"twice/internal/trial/judge"
)

// Room returns the most connections that the device may be given. In the local
// lab its table is the whole machine's, which must never be filled.
func (t *Traffic) Room() int {
	if t.Info.Namespaces && t.Table.Entries > 0 && t.Table.Limit > 0 {
		return int(t.Table.Limit) * 4 / 5
	}
	return math.MaxInt
}

// Unopened is the error for a stream whose connections did not all come about.
type Unopened struct {
	// Lane is that of the answers, if none of them came back, and else -1.
	Lane  int
	Cause string // what became of a traced one
	text  string
}

func (u *Unopened) Error() string {
	if u.Cause != "" {
		return u.text + ".\n" + u.Cause
	}
	return u.text
}

// Establish opens and answers the flows of each established stream. Where the kind
// does that itself, it tries a few.
func (t *Traffic) Establish(ctx context.Context) error {
	connects := t.Case.Has(experiment.Established) || t.Case.Renews()
	if flows := t.Case.Flows(); connects && !t.Kind.Opens && flows > t.Room() {
		return fault.As(fault.Input, fault.Unsupportedf("%s: %s connections would fill the table of this whole machine, which holds %s; "+
			"use at most %s, or a guest with --lab",
			t.Case.At("traffic.flows"), thousands(flows), thousands(int(t.Table.Limit)), thousands(t.Room())))
	}
	t.established = nil
	for i, s := range t.Streams {
		if s.Back || !s.Answered(t.Kind) {
			continue
		}
		flows := frame.Span{Count: uint64(t.frames[i].Flows)}
		if t.Kind.Opens {
			flows.Count = min(flows.Count, probeFrames)
		}
		b, err := t.batch(ctx, i, flows)
		if err == nil {
			err = b.Shake(ctx)
		}
		if err != nil {
			return err
		}
		if t.Kind.Opens && b.Open > 0 {
			continue
		}
		if !b.Whole() {
			return t.unopened(b)
		}
		if lost := int(flows.Count) - b.Open; lost > 0 {
			t.Notes = append(t.Notes, fmt.Sprintf("The device refused %s of the stream %q. Their frames are sent all the same.",
				wording.Count(lost, "flow"), s.Name))
		}
		t.established = append(t.established, b)
		t.openedAt = time.Now()
	}
	return nil
}

func thousands(n int) string { return wording.Thousands(int64(n)) }

func (t *Traffic) unopened(b *Batch) error {
	s, u := t.Streams[b.stream], &Unopened{Lane: -1}
	// A replay has a place for each packet, so several may be of one flow.
	open := b.Open * s.Flows / int(b.flows.Count)
	lead := fmt.Sprintf("%s: only %s of the %s flows of the stream %q became connections",
		t.Case.At("traffic.flows"), thousands(open), thousands(s.Flows), s.Name)
	switch {
	case b.Shortage == judge.NoAnswers && b.Open == 0:
		t.example, u.Lane = b.example, b.back
		u.text = fmt.Sprintf("%s: the stream %q reached the sink, but no answer came back, as %s",
			t.Case.At("traffic.state"), s.Name, judge.WhereLost(b.Last.Ledger()))
	case b.Shortage == judge.NoEntries:
		u.text = fmt.Sprintf("%s: the device's table holds %s connections, and the case has %s flows; "+
			"use fewer, or raise the table's limit (net.netfilter.nf_conntrack_max on Linux)",
			t.Case.At("traffic.flows"), thousands(int(b.Last.State.Limit)), thousands(t.Case.Flows()))
	case b.Shortage == judge.NoPorts:
		u.text = lead + ", as NAT has no more ports; " +
			"use fewer flows, widen traffic.dst or traffic.dst_port, or give NAT more addresses or ports"
	case b.Shortage == judge.NoAnswers:
		u.text = lead + ", as the answers to the others did not come back; use fewer flows, or look at the device's table and its time-outs"
	default:
		u.text = lead + `. Of the others' frames, ` + judge.WhereLost(b.Last.Ledger()) +
			". A rule that blocks or limits connections does that, and so do a full table and NAT without ports; " +
			"use fewer flows, or only those that may pass"
	}
	return u
}

// prove returns the share of the established connections on which an answer no longer arrives.
func (t *Traffic) prove(ctx context.Context) (lost float64, err error) {
	t.provedAt = time.Now()
	for _, b := range t.established {
		before := b.Open
		if err := b.Prove(ctx); err != nil {
			return 0, err
		}
		if !b.Whole() {
			lost = max(lost, float64(max(1, before-b.Open))/float64(before))
		}
	}
	t.proving = time.Since(t.provedAt)
	return lost, nil
}

// keepAlive renews the connections after a pause, and opens them again if that came too late.
func (t *Traffic) keepAlive(ctx context.Context) error {
	if len(t.established) == 0 || time.Since(t.lastLoad) < max(time.Second, 4*t.proving) {
		return nil
	}
	if lost, err := t.prove(ctx); err != nil || lost == 0 {
		return err
	}
	return t.Establish(ctx)
}

// watch proves the connections straight after a long load that came to each only
// seldom. Some may have expired in it, and the next load would open them unseen.
func (t *Traffic) watch(ctx context.Context, l *Load) error {
	seldom := func(b *Batch) bool { return l.Streams[b.stream].Rate < float64(b.flows.Count) }
	if l.End.Sub(l.Start) < time.Second || !slices.ContainsFunc(t.established, seldom) {
		return nil
	}
	_, err := t.Lost(ctx)
	return err
}

// Lost returns the largest share of the connections that did not outlast a load.
func (t *Traffic) Lost(ctx context.Context) (float64, error) {
	if t.lost > 0 || len(t.established) == 0 {
		return t.lost, nil
	}
	var err error
	t.lost, err = t.prove(ctx)
	return t.lost, err
}

// Ripen brings the table to its lasting state, for the user's steps to look at. Linux takes
// a UDP flow for assured only by a frame that comes two seconds after its first.
func (t *Traffic) Ripen(ctx context.Context) error {
	if t.Table.Entries == 0 || !slices.ContainsFunc(t.established, func(b *Batch) bool { return !t.Streams[b.stream].TCP }) {
		return nil
	}
	ripe := t.openedAt.Add(2020 * time.Millisecond)
	for t.provedAt.Before(ripe) && t.lost == 0 {
		if err := clock.Sleep(ctx, min(time.Until(ripe), 500*time.Millisecond)); err != nil {
			return err
		}
		if _, err := t.prove(ctx); err != nil {
			return err
		}
	}
	return nil
}
