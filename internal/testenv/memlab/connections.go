package memlab

import (
	"context"

	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/plan/device"
)

// note says whether a flow has arrived at all, and since the last roll call.
type note struct{ known, present bool }

// track returns how many of so many new connections the table has room for.
func (d *Device) track(counters device.Counters, frames uint64) uint64 {
	if d.Table == 0 {
		return frames
	}
	room := min(frames, d.Table-counters[device.StateEntries])
	counters[device.StateEntries] += room
	counters[device.StateRefused] += frames - room
	return room
}

// sendable returns how many of some flows a stream of this host's generator can send.
func (m *machine) sendable(stream int, flows frame.Span) (n uint64) {
	s := m.generator.Streams[stream]
	if !s.Reply {
		return flows.Count
	}
	for _, flow := range m.notes[int(s.ReplyTo)][flows.First:][:flows.Count] {
		if flow.known {
			n++
		}
	}
	return n
}

// note takes the frames that arrived for those of the first flows that were still absent.
func (m *machine) note(stream int, slice generator.Slice, arrived uint64) {
	for i := slice.Flows.First; i < slice.Flows.First+slice.Flows.Count && arrived > 0; i++ {
		if !m.notes[stream][i].present {
			m.notes[stream][i] = note{true, true}
			arrived--
		}
	}
}

func (m *machine) call(_ context.Context, c frame.RollCall) (roll frame.Roll, _ error) {
	m.rig.mu.Lock()
	defer m.rig.mu.Unlock()
	for i := range c.Flows.Count {
		flow := &m.notes[c.Stream][c.Flows.First+i]
		flow.known = flow.known && !c.Erase
		if flow.present = flow.present && flow.known && !c.Restart; flow.present {
			roll.Present++
		}
	}
	roll.Absent = []frame.Span{{First: c.Flows.First + roll.Present, Count: c.Flows.Count - roll.Present}}
	return roll, nil
}
