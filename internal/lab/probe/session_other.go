//go:build !linux

package probe

import (
	"errors"

	"twice/internal/results"
)

type session struct{}

func openSession(Request) (*session, Opened) {
	return new(session), Opened{Missing: []results.Missing{{What: "profile", Reason: "perf events and tracepoints need Linux"}}}
}

func (*session) start(Mode) error          { return errors.ErrUnsupported }
func (*session) stop(Window) error         { return errors.ErrUnsupported }
func (*session) finish() (Findings, error) { return Findings{}, nil }
func (*session) close() error              { return nil }
