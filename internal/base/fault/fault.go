// Package fault lets an error say whose fault it is. That decides the exit
// status, and whether a failure may count against the device.
package fault

import (
	"errors"
	"fmt"
)

// Blame is the party at fault.
type Blame string

const (
	// Rig is the lab, a host or Twice itself, and the blame of a plain error.
	// It never becomes a sample or a verdict.
	Rig Blame = "rig"
	// Input is the user's files or arguments.
	Input Blame = "input"
	// Device is the device under test as this case set it up: a step failed,
	// a rule set did not load, a kernel did not boot.
	Device Blame = "device"
	// Gate is a result that the user asked to be stopped by.
	Gate Blame = "gate"
)

type blamed struct {
	error
	blame Blame
}

func (b blamed) Unwrap() error { return b.error }

// As puts the blame for err on b, over any that it had. It keeps nil.
func As(b Blame, err error) error {
	if err == nil {
		return nil
	}
	return blamed{err, b}
}

// Inputf is fmt.Errorf for bad input. Name the place, the cause and the remedy.
func Inputf(format string, args ...any) error { return As(Input, fmt.Errorf(format, args...)) }

// Devicef is fmt.Errorf for a failure of the device under test.
func Devicef(format string, args ...any) error { return As(Device, fmt.Errorf(format, args...)) }

// Of returns the outermost blame in err's chain.
func Of(err error) Blame {
	if b, ok := errors.AsType[blamed](err); ok {
		return b.blame
	}
	return Rig
}

type unsupported struct{ error }

func (u unsupported) Unwrap() []error { return []error{u.error, errors.ErrUnsupported} }

// Unsupportedf reports a feature, tool or privilege that a host lacks. The
// error matches errors.ErrUnsupported, so a study can leave the case out.
func Unsupportedf(format string, args ...any) error { return unsupported{fmt.Errorf(format, args...)} }
