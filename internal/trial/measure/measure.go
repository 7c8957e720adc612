// Package measure has the kinds of measurement, one to a file.
package measure

import (
	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/trial/runner"
)

// For returns the kind that m names.
func For(m experiment.Measure) (runner.Kind, error) {
	switch m.Kind {
	case "forwarding":
		return &forwarding{}, nil
	case "throughput":
		return throughput{}, nil
	case "loss":
		return loss{}, nil
	case "latency":
		return latency{}, nil
	case "burst":
		return burst{}, nil
	case "iperf3":
		return iperf3{}, nil
	case "netperf":
		return netperf{}, nil
	case "syscall":
		return systemCall{}, nil
	case "command":
		return command{}, nil
	}
	return nil, fault.Inputf("measure.kind %q is unknown", m.Kind)
}
