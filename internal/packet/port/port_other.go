//go:build !linux && !freebsd

package port

import (
	"errors"
	"runtime"

	"twice/internal/base/fault"
	"twice/internal/packet/guard"
)

type handle struct{}

// Open fails with errors.ErrUnsupported.
func Open(string) (*Port, error) {
	return nil, fault.Unsupportedf("Twice's own generator and sink need Linux or FreeBSD, and this is %s; "+
		"use such a host as the tester", runtime.GOOS)
}

func (handle) Close()                        {}
func (handle) Speed() float64                { return 0 }
func (handle) State() (State, error)         { return State{}, errors.ErrUnsupported }
func (handle) Routes() (guard.Routes, error) { return guard.Routes{}, errors.ErrUnsupported }
