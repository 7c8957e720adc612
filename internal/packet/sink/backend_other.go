//go:build !linux && !freebsd

package sink

import (
	"errors"

	"twice/internal/packet/port"
)

// Backends is empty, as no port opens here.
var Backends []string

func (*Sink) chooseBackend(*port.Port, Config) error { return errors.ErrUnsupported }
func (*Sink) respond(*port.Port, Config) error       { return errors.ErrUnsupported }
