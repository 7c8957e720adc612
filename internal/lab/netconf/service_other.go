//go:build !linux

package netconf

import (
	"twice/internal/lab/host/agent"
	"twice/internal/lab/host/rpc"
)

// Service returns the agent's part, which is empty here: sh does all the work.
func Service() agent.Service { return service{} }

type service struct{}

func (service) Register(*rpc.Mux) {}

func (service) Reset() error { return nil }
