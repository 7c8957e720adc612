package memlab

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"gonum.org/v1/gonum/stat/distuv"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab/trace"
	"twice/internal/lab/traffic"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
)

// GeneratorRate is the most packets a second that a simulated generator sends.
const GeneratorRate = 2e6

// Device is a queue before a server. Each direction has one of its own.
type Device struct {
	Capacity float64       // packets a second; 0 is without limit
	Noise    float64       // the standard deviation of a slice's capacity, as a share
	Queue    float64       // frames that can wait
	Delay    time.Duration // of a frame that doesn't wait
	// Drops says which streams its rules drop, and Rejects which changes fail.
	Drops   func(path.Stream) bool
	Rejects func(device.Change) bool

	// The server stops for Stall once in every StallEvery.
	Stall, StallEvery time.Duration
	// Of the frames that it takes, it drops a share by chance and one by their
	// flows. It sends a share of the others twice.
	Loss, Blocked, Copies float64
	Shaper                Shaper
	// Table is the most connections that it holds, or 0 if it tracks none.
	Table uint64
	// Alter returns a routed frame as it leaves. It is called only for those that the sink samples.
	Alter func(b []byte, r *rand.Rand) []byte
}

// stalled returns the time for which the server stands between two of its own times.
func (d *Device) stalled(from, to time.Duration) time.Duration {
	if d.StallEvery == 0 {
		return 0
	}
	upTo := func(t time.Duration) time.Duration {
		return t/d.StallEvery*d.Stall + max(0, t%d.StallEvery-(d.StallEvery-d.Stall))
	}
	return upTo(to) - upTo(from)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// send returns at once, with the times that sending would have had.
func (m *machine) send(ctx context.Context, plan []generator.Slice) (all []generator.Sent, err error) {
	r := m.rig
	r.event(m.Name, "send")
	r.mu.Lock()
	defer r.mu.Unlock()
	now, idleAt := clock.Now(), clock.Time(0)
	// A load takes no time here, so the device has a clock of its own, which goes on from the last.
	const pause = 5 * time.Millisecond
	m.epoch = cmp.Or(plan[0].Start, now).Add(-m.deviceTime - pause)
	for _, slice := range plan {
		sent := m.offer(slice, cmp.Or(slice.Start, now))
		idleAt = m.carry(slice, sent, idleAt)
		now, all = sent.End, append(all, sent)
	}
	return all, context.Cause(ctx)
}

// offer works out what the generator makes of a slice.
func (m *machine) offer(slice generator.Slice, start clock.Time) generator.Sent {
	rates, total := slices.Clone(slice.Rates), 0.0
	for i, rate := range rates {
		if rate == generator.Max {
			rates[i] = GeneratorRate
		}
		total += rates[i]
	}
	sent := generator.Sent{Start: start, End: start}
	for i, rate := range rates {
		rate *= min(1, GeneratorRate/total)
		frames, took := uint64(rate*slice.Duration.Seconds()), slice.Duration
		if slice.Count > 0 && rate > 0 {
			frames = min(frames, slice.Count)
			took = seconds(float64(frames) / rate)
		}
		if slice.Flows.Count > 0 {
			frames = min(frames, m.sendable(i, slice.Flows))
		}
		if rate > 0 {
			sent.End = max(sent.End, start.Add(took))
		}
		sent.Frames = append(sent.Frames, frames)
		sent.Bytes = append(sent.Bytes, frames*uint64(m.generator.Streams[i].Sizes.Mean()))
	}
	for i := range slice.Probes {
		sent.Probes = append(sent.Probes, start.Add(slice.Duration*time.Duration(i)/time.Duration(slice.Probes)))
	}
	sent.Departures = generator.Departures{By: generator.ByKernel, Exact: true}
	return sent
}

// carry takes a slice through a device that is busy until idleAt, and returns
// until when it is busy then.
func (m *machine) carry(slice generator.Slice, sent generator.Sent, idleAt clock.Time) clock.Time {
	r, d := m.rig, m.rig.device
	var offered float64
	for _, frames := range sent.Frames {
		offered += float64(frames)
	}
	taken, begins := offered, max(idleAt, sent.Start)
	idleAt = sent.End
	if d.Capacity > 0 && r.path.Device != nil {
		capacity := d.Capacity * (1 + d.Noise*r.noise.NormFloat64())
		stalled := d.stalled(sent.Start.Sub(m.epoch), sent.End.Sub(m.epoch))
		taken = min(offered, max(0, d.Queue+capacity*(sent.End.Sub(begins)-stalled).Seconds()))
		if stalled > 0 {
			taken = min(taken, d.Queue+offered*(1-stalled.Seconds()/sent.End.Sub(sent.Start).Seconds()))
		}
		idleAt = max(sent.End, begins.Add(stalled+seconds(taken/capacity)))
	}
	admitted, wait := m.bucket.pass(d.Shaper, taken*(1-d.Loss)*(1-d.Blocked), sent.Start.Sub(m.epoch), idleAt.Sub(m.epoch))
	m.deviceTime = idleAt.Add(wait).Sub(m.epoch)
	for i, frames := range sent.Frames {
		id := m.generator.Streams[i].ID
		stream, in := r.path.Lanes()[id], uint64(math.Round(float64(frames)*taken/max(offered, 1)))
		m.counters[m.Port+device.TxPackets] += in
		m.counters[m.Port+device.TxDropped] += frames - in
		out, copies := m.forward(stream, in, admitted, slice.Step)
		if out == 0 {
			continue
		}
		to := r.hosts[stream.Receiver.Name]
		if to.counts[slice.ID] == nil {
			to.counts[slice.ID] = make([]sink.Count, len(r.path.Lanes()))
		}
		to.counts[slice.ID][id] = sink.Count{Frames: out, Bytes: sent.Bytes[i] / frames * out, Duplicates: copies, Last: idleAt.Add(d.Delay + wait)}
		to.arrived[id] += out
		to.note(int(id), slice, out)
		if i == 0 {
			for n, at := range sent.Probes {
				to.probes = append(to.probes, sink.Arrival{Seq: slice.Seq + uint32(n), At: at.Add(begins.Sub(sent.Start) + d.Delay)})
			}
		}
	}
	return idleAt
}

// forward counts frames from the device's ingress on, and returns how many arrive.
// admitted is the share that its shaper has room for.
func (m *machine) forward(stream path.Stream, frames uint64, admitted float64, step frame.Step) (arrive, copies uint64) {
	r, d := m.rig, m.rig.device
	if hop := r.path.Device; hop != nil {
		in, out := stream.Through(hop)
		counters := r.hosts[hop.Name].counters
		counters[in+device.RxPackets] += frames
		if d.Drops != nil && d.Drops(stream) {
			return 0, 0
		}
		if hop == stream.Receiver {
			return frames, 0
		}
		if !stream.Back && (step == frame.Opening || step == frame.Load && stream.State == experiment.New) {
			frames = d.track(counters, frames)
		}
		frames -= uint64(math.Round(float64(frames) * d.Blocked))
		frames -= r.byChance(frames, d.Loss)
		over := uint64(math.Round(float64(frames) * (1 - admitted)))
		if frames -= over; d.Shaper.Queue > 0 {
			counters[out+device.QdiscDropped] += over
		}
		copies = r.byChance(frames, d.Copies)
		counters[out+device.TxPackets] += frames + copies
	}
	r.hosts[stream.Receiver.Name].counters[stream.Receiver.Port+device.RxPackets] += frames + copies
	return frames, copies
}

// byChance returns how many of n frames meet a fate that has this chance.
func (r *rig) byChance(n uint64, chance float64) uint64 {
	if n == 0 || chance == 0 || chance == 1 {
		return n * uint64(chance)
	}
	return uint64(distuv.Binomial{N: float64(n), P: chance, Src: r.noise}.Rand())
}

func (m *machine) read(_ context.Context, r traffic.Reading) (sink.Counts, error) {
	m.rig.mu.Lock()
	defer m.rig.mu.Unlock()
	counts := sink.Counts{Probes: slices.Clone(m.probes)}
	for _, id := range r.IDs {
		row := make([]sink.Count, len(m.rig.path.Lanes()))
		copy(row, m.counts[id])
		counts.Slices = append(counts.Slices, row)
		if r.Take {
			delete(m.counts, id)
			m.probes = nil
		}
	}
	if r.Take {
		counts.Shapes = m.inspect()
	}
	return counts, nil
}

func (m *machine) sendProbe(_ context.Context, p trace.Probe) (struct{}, error) {
	r := m.rig
	r.mu.Lock()
	defer r.mu.Unlock()
	marker, _ := frame.Parse(p.Frame)
	stream, header := r.path.Streams[marker.Stream], frame.HeaderOf(p.Frame)
	if !r.path.OneLink() && r.path.Device != stream.Receiver {
		header.TTL -= 1 + len(r.path.Peers())
	}
	if to := r.hosts[stream.Receiver.Name]; r.device.Drops == nil || !r.device.Drops(stream) {
		to.seen.Sightings = append(to.seen.Sightings, trace.Sighting{Header: header, Link: to.Ports()[0]})
	}
	return struct{}{}, nil
}

func (m *machine) readProbes(context.Context, struct{}) (seen trace.Seen, _ error) {
	m.rig.mu.Lock()
	defer m.rig.mu.Unlock()
	seen, m.seen = m.seen, trace.Seen{}
	return seen, nil
}
