//go:build !linux && !freebsd

package trace

import "twice/internal/lab/host/agent"

// Service returns the agent's part, which is empty here.
func Service(func(func() error) error) agent.Service { return agent.Idle{} }
