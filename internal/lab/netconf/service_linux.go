package netconf

import (
	"context"
	"errors"
	"os"
	"runtime"
	"sync"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"twice/internal/lab/host/agent"
	"twice/internal/lab/host/rpc"
	"twice/internal/lab/netconf/fastpath"
	"twice/internal/plan/device"
)

// Service returns the agent's part, and a way to run a function where the ports are.
func Service() (_ agent.Service, inJail func(func() error) error) {
	s := new(service)
	return s, s.inJail
}

type service struct {
	mu         sync.Mutex
	jail       *os.File // the namespace of a jail that the agent made itself
	forwarders []*fastpath.Forwarder
}

func (s *service) Register(mux *rpc.Mux) {
	ApplyMethod.Handle(mux, s.apply)
	PortsMethod.Handle(mux, func(context.Context, struct{}) (ports map[string]device.Port, err error) {
		err = s.inJail(func() error { ports, err = readPorts(); return err })
		return ports, err
	})
	CountMethod.Handle(mux, func(_ context.Context, req CountRequest) (counters device.Counters, err error) {
		err = s.inJail(func() error { counters, err = readCounters(req); return err })
		return counters, err
	})
}

// Reset detaches the fast path, and lets the jail go.
func (s *service) Reset() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var failures []error
	for _, f := range s.forwarders {
		failures = append(failures, f.Close())
	}
	if s.jail != nil {
		failures = append(failures, s.jail.Close())
	}
	s.jail, s.forwarders = nil, nil
	return errors.Join(failures...)
}

// inJail runs f where the ports are: in the jail that the agent or sh made, if
// there is one. Programs that f starts run there too.
func (s *service) inJail(f func() error) error {
	s.mu.Lock()
	jail := s.jail
	s.mu.Unlock()
	if jail == nil {
		var own unix.Stat_t
		err := unix.Stat("/proc/thread-self/ns/net", &own)
		if err == nil {
			jail, err = os.Open(device.JailPath(own.Ino))
		}
		if err != nil {
			return f()
		}
		defer jail.Close()
	}
	return elsewhere(func() error { return netns.Set(netns.NsHandle(jail.Fd())) }, f)
}

// elsewhere runs f on a thread that enter has moved to another network namespace.
func elsewhere(enter, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		if err = enter(); err == nil {
			err = f()
		}
		if netns.Set(home) == nil { // else the thread must die with the goroutine
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}
