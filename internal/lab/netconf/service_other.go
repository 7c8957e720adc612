//go:build !linux && !freebsd

package netconf

import (
	"twice/internal/lab/host/agent"
)

// Service returns the agent's part, which is empty here: sh does all the work.
func Service() (_ agent.Service, inJail func(func() error) error) { return agent.Idle{}, nil }
