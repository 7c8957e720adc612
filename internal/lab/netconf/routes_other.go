//go:build !freebsd

package netconf

import (
	"errors"
	"io"
)

// Routes is for FreeBSD.
func Routes(io.Reader, io.Writer, bool) error { return errors.ErrUnsupported }
