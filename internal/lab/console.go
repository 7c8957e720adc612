package lab

import (
	"errors"
	"fmt"

	"twice/internal/base/wording"
)

// consoleError is an error that has a console's last lines.
type consoleError struct{ error }

func (e consoleError) Unwrap() error { return e.error }

// WithConsole adds the last lines of a host's console to an error.
func WithConsole(err error, name, log, lines string) error {
	return consoleError{fmt.Errorf("%w\nThe console of %s ends (all of it is in %s):%s", err, name, log, wording.Below(lines))}
}

// HasConsole reports whether err has been through WithConsole.
func HasConsole(err error) bool {
	_, has := errors.AsType[consoleError](err)
	return has
}
