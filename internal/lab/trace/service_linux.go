package trace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"twice/internal/lab/host/agent"
	"twice/internal/lab/host/rpc"
	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

// Service returns the agent's part. within runs a function where the host's ports are.
func Service(within func(func() error) error) agent.Service {
	return &service{within: within, tap: closed, events: closed}
}

const closed = -1

type service struct {
	within func(func() error) error

	mu          sync.Mutex
	tap, events int // sockets
	closing     sync.WaitGroup
}

func (s *service) Register(mux *rpc.Mux) {
	Start.Handle(mux, func(_ context.Context, r Request) (chains []Chain, err error) {
		err = s.locked(func() error {
			if s.tap, err = openTap(r.Trial); err != nil || !r.Rules {
				return err
			}
			if r.Forget {
				netlink.ConntrackTableFlush(netlink.ConntrackTable) // a kernel may have no such table
			}
			if s.events, err = subscribe(); err != nil {
				return err
			}
			chains, err = listChains()
			return err
		})
		return chains, err
	})
	Send.Handle(mux, func(_ context.Context, p Probe) (struct{}, error) { return struct{}{}, s.send(p) })
	Read.Handle(mux, func(context.Context, struct{}) (seen Seen, err error) {
		err = s.locked(func() error {
			// Sightings first: a probe that was seen to leave has all its steps behind it.
			if seen.Sightings, err = readTap(s.tap); err == nil && s.events != closed {
				seen.Steps, err = readSteps(s.events, linkName)
			}
			return err
		})
		return seen, err
	})
	Stop.Handle(mux, func(context.Context, struct{}) (struct{}, error) {
		s.stop()
		return struct{}{}, nil
	})
}

func (s *service) locked(f func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.within(f)
}

// release closes a socket without waiting. It leaves the packets' path at once,
// and then sits out a grace period of the kernel's.
func (s *service) release(fd int) {
	if fd != closed {
		s.closing.Go(func() { unix.Close(fd) })
	}
}

func (s *service) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release(s.tap)
	s.release(s.events)
	s.tap, s.events = closed, closed
}

func (s *service) Reset() error {
	s.stop()
	s.closing.Wait()
	return nil
}

func (s *service) send(probe Probe) error {
	p, err := port.Open(probe.Port)
	if err != nil {
		return err
	}
	defer p.Close()
	fd, err := p.Socket()
	if err != nil {
		return err
	}
	defer s.release(fd)
	if err := p.Bind(fd, 0); err != nil {
		return err
	}
	return probe.send(p, func(b []byte) error {
		_, err := unix.Write(fd, b)
		return err
	})
}

// openTap sees the probes on every link, from their IP header on, so also in tunnels.
func openTap(trial uint32) (int, error) {
	var filter []unix.SockFilter
	for _, data := range dataOffsets {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: data + frame.TrialAt},
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: trial, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET, K: snapLen})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET})
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return closed, os.NewSyscallError("opening a packet socket", err)
	}
	return fd, errors.Join(
		port.SetFilter(fd, filter),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: port.Wire(unix.ETH_P_ALL)}))
}

func readTap(fd int) (seen []Sighting, err error) {
	for b := make([]byte, snapLen); ; {
		n, from, err := unix.Recvfrom(fd, b, 0)
		if err == unix.EAGAIN {
			return seen, nil
		}
		if err != nil {
			return nil, os.NewSyscallError("reading the probes", err)
		}
		link := from.(*unix.SockaddrLinklayer)
		if header, ok := frame.ReadHeader(b[:n]); ok {
			seen = append(seen, Sighting{header, linkName(link.Ifindex), link.Pkttype == unix.PACKET_OUTGOING})
		}
	}
}

func linkName(index int) string {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return fmt.Sprint("the link numbered ", index)
	}
	return link.Attrs().Name
}
