package trace

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"twice/internal/base/clock"
	"twice/internal/lab/host/agent"
	"twice/internal/lab/host/rpc"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

// Service returns the agent's part. It sees links only; a Tally tells of the rules.
func Service(func(func() error) error) agent.Service { return &service{} }

type service struct {
	mu   sync.Mutex
	taps []tap
}

// tap sees one direction of one link.
type tap struct {
	*port.Tap
	link string
	out  bool
}

func (s *service) Register(mux *rpc.Mux) {
	Start.Handle(mux, func(_ context.Context, r Request) ([]Chain, error) { return nil, s.start(r.Trial) })
	Send.Handle(mux, func(_ context.Context, p Probe) (struct{}, error) { return struct{}{}, send(p) })
	Read.Handle(mux, func(context.Context, struct{}) (Seen, error) { return s.read() })
	Stop.Handle(mux, func(context.Context, struct{}) (struct{}, error) { return struct{}{}, s.Reset() })
}

func (s *service) start(trial uint32) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	links, err := net.Interfaces()
	for _, link := range links {
		if link.Flags&net.FlagUp == 0 || link.Flags&net.FlagLoopback != 0 {
			continue
		}
		for _, out := range []bool{false, true} {
			t, err := port.OpenTap(link.Name, port.TapOptions{Filter: probesOf(trial), Out: out})
			if err != nil {
				return err
			}
			s.taps = append(s.taps, tap{t, link.Name, out})
		}
	}
	return err
}

// tunnelHeader is what bpf puts before the packets of a link that is no Ethernet.
const tunnelHeader = 4

func probesOf(trial uint32) (filter []unix.BpfInsn) {
	const tag = 4
	var offsets []uint32
	for _, link := range []uint32{tunnelHeader, ether.Header, ether.Header + tag} {
		for _, data := range dataOffsets {
			offsets = append(offsets, link+data+frame.TrialAt)
		}
	}
	for _, at := range slices.Sorted(slices.Values(offsets)) {
		filter = append(filter,
			unix.BpfInsn{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: at},
			unix.BpfInsn{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: trial, Jf: 1},
			unix.BpfInsn{Code: unix.BPF_RET, K: snapLen})
	}
	return append(filter, unix.BpfInsn{Code: unix.BPF_RET})
}

func (s *service) read() (seen Seen, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	type timed struct {
		Sighting
		at clock.Time
	}
	var all []timed
	for _, t := range s.taps {
		_, readErr := t.Read(func(got frame.Caught, at clock.Time) {
			header, ok := frame.HeaderOf(got.Bytes), true
			if !t.Ethernet() {
				header, ok = frame.ReadHeader(got.Bytes[tunnelHeader:])
			}
			if ok {
				all = append(all, timed{Sighting{header, t.link, t.out}, at})
			}
		})
		err = errors.Join(err, readErr)
	}
	slices.SortStableFunc(all, func(a, b timed) int { return cmp.Compare(a.at, b.at) })
	for _, s := range all {
		seen.Sightings = append(seen.Sightings, s.Sighting)
	}
	return seen, err
}

func (s *service) Reset() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.taps {
		err = errors.Join(err, t.Close())
	}
	s.taps = nil
	return err
}

func send(probe Probe) error {
	p, err := port.Open(probe.Port)
	if err != nil {
		return err
	}
	defer p.Close()
	t, err := port.OpenTap(p.Name, port.TapOptions{})
	if err != nil {
		return err
	}
	defer t.Close()
	return probe.send(p, t.Send)
}
