//go:build !linux

package local

import (
	"context"
	"io"

	"twice/internal/base/fault"
	"twice/internal/lab"
)

func unsupported() error {
	return fault.Unsupportedf("the local lab is made of Linux namespaces; on this system, name real hosts with --lab")
}

// New is for Linux.
func New(Options) (lab.Lab, error) { return nil, unsupported() }

// Settle is for Linux.
func Settle() error { return unsupported() }

// Privileged is true here, as no user namespace could help.
func Privileged() bool { return true }

// Reexec is for Linux.
func Reexec(context.Context, io.Reader, io.Writer, io.Writer) (int, error) { return 0, unsupported() }
