package host

import (
	"context"
	"time"

	"twice/internal/experiment"
)

// Peek runs one script under sh on a host, and returns its stdout without the
// space around it. Unlike Dial it writes nothing there, takes no lock and
// replays no journal, so it can look at a host in the middle of a run.
func Peek(ctx context.Context, spec *experiment.Host, script string) (string, error) {
	lease, err := Lease()
	if err != nil {
		return "", err
	}
	s, err := openSession(ctx, spec, lease)
	if err != nil {
		return "", Named(spec.Name, err)
	}
	defer s.close(time.Second)
	defer s.obey(ctx)()
	out, err := s.ask("(\n" + script + "\n)")
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return out, Named(spec.Name, err)
}
