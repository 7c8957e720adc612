//go:build !linux

package sink

import (
	"runtime"

	"twice/internal/base/fault"
	"twice/internal/packet/frame"
)

// Sink exists only on Linux.
type Sink struct{}

func unsupported() error {
	return fault.Unsupportedf("Twice's own sink needs Linux, and this is %s; use a Linux host as the sink", runtime.GOOS)
}

// Open fails with errors.ErrUnsupported.
func Open(c Config) (*Sink, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	return nil, unsupported()
}

func (*Sink) Peek([]uint16) (Counts, error) { return Counts{}, unsupported() }
func (*Sink) Take([]uint16) (Counts, error) { return Counts{}, unsupported() }
func (*Sink) Mode() string                  { return "" }
func (*Sink) Fallback() string              { return "" }
func (*Sink) Close() error                  { return nil }

func (*Sink) Call(frame.RollCall) (frame.Roll, error) { return frame.Roll{}, unsupported() }
func (*Sink) Notes() map[int]*frame.Notes             { return nil }
