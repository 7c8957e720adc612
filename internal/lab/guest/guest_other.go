//go:build !linux

package guest

import (
	"io"

	"twice/internal/base/fault"
	"twice/internal/lab"
)

func unsupported() error {
	return fault.Unsupportedf("a guest's lab is made of Linux namespaces; " +
		"on this system, start the guests yourself and reach them with ssh")
}

// New is for Linux.
func New(Options) (lab.Lab, error) { return nil, unsupported() }

// Init is for Linux.
func Init() (io.ReadWriter, error) { return nil, unsupported() }

// Relay is for Linux.
func Relay(int, io.Reader, io.Writer) error { return unsupported() }
