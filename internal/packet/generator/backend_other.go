//go:build !linux && !freebsd

package generator

import (
	"errors"
	"time"

	"twice/internal/packet/port"
)

// Backends is empty, as no port opens here.
var Backends []string

func (g *Generator) chooseMode() error {
	return g.openQueues("", func(int) (queue, error) { return nil, errors.ErrUnsupported })
}

func (*Generator) openProbes() error { return errors.ErrUnsupported }

func virtual(*port.Port) bool        { return false }
func sharpenSleep() (restore func()) { return func() {} }
func nanosleep(d time.Duration)      { time.Sleep(d) }
