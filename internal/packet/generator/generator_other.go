//go:build !linux

package generator

import (
	"context"
	"runtime"

	"twice/internal/base/fault"
)

// Generator exists only on Linux.
type Generator struct{}

func unsupported() error {
	return fault.Unsupportedf("Twice's own generator needs Linux, and this is %s; use a Linux host as the source, or pkt-gen", runtime.GOOS)
}

// Open fails with errors.ErrUnsupported.
func Open(Config) (*Generator, error) { return nil, unsupported() }

func (*Generator) Send(context.Context, []Slice) ([]Sent, error) { return nil, unsupported() }
func (*Generator) Progress() (frames, bytes uint64)              { return 0, 0 }
func (*Generator) Speed() float64                                { return 0 }
func (*Generator) Dropped() (uint64, error)                      { return 0, unsupported() }
func (*Generator) Mode() string                                  { return "" }
func (*Generator) Fallback() string                              { return "" }
func (*Generator) Close() error                                  { return nil }
