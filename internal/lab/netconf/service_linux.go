package netconf

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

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
		err = s.inJail(func() (err error) {
			ports, err = readPorts()
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("listing its ports: %w", err)
		}
		return ports, nil
	})
	CountMethod.Handle(mux, func(_ context.Context, req CountRequest) (counters device.Counters, err error) {
		err = s.inJail(func() (err error) {
			counters, err = readCounters(req)
			return err
		})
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
