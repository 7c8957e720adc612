//go:build !linux && !freebsd

package local

import (
	"context"
	"io"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/plan/path"
)

func unsupported() error {
	return fault.Unsupportedf("the local lab needs Linux or FreeBSD; on this system, name real hosts with --lab")
}

// Privileged is true here, as no privilege could help.
func Privileged() bool { return true }

func Cores() ([]int, error)                                                { return nil, unsupported() }
func Settle(Place) error                                                   { return unsupported() }
func Leave()                                                               {}
func Reexec(context.Context, io.Reader, io.Writer, io.Writer) (int, error) { return 0, unsupported() }

func (*localLab) Start(context.Context, *path.Path, string) (lab.Rig, error) {
	return nil, unsupported()
}
func (*localLab) adapt() error           { return unsupported() }
func checkSystem(*experiment.Case) error { return unsupported() }
func whyShared(int) string               { return "" }
func lockDirs([]int) []string            { return nil }
