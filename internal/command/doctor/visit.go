package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab/host"
)

const visitTimeout = 2 * time.Minute

// VisitThisHost takes this host's snapshot.
func VisitThisHost(ctx context.Context, ports []string) Visit {
	v := Visit{Host: "localhost"}
	v.Snapshot, v.Err = Gather(ctx, localShell(nil), ports)
	return v
}

func localShell(env map[string]string) Shell {
	return func(ctx context.Context, script string) (string, error) {
		var out bytes.Buffer
		result, err := shell.Run(ctx, shell.Script{Text: script, Env: shell.Environ(env), Stdout: &out, Timeout: visitTimeout})
		if err = errors.Join(err, result.Err()); err != nil {
			return "", fmt.Errorf("reading this host's settings: %w", err)
		}
		return out.String(), nil
	}
}

// VisitLab takes the snapshots of a lab's hosts, all at once.
func VisitLab(ctx context.Context, lab *experiment.Lab) []Visit {
	ctx, cancel := context.WithTimeoutCause(ctx, visitTimeout, fmt.Errorf("no answer within %v", visitTimeout))
	defer cancel()
	visits := make([]Visit, len(lab.Hosts))
	var wg sync.WaitGroup
	for i, spec := range lab.Hosts {
		v := &visits[i]
		switch v.Host = spec.Name; {
		case spec.VM != nil:
			v.Why = "it is a guest, which exists only during a run"
			v.Fix = "run 'twice doctor' inside the guest, or without --lab for the machine that holds it"
		case !spec.Reachable():
			v.Why = "the lab gives no way into it"
			v.Fix = "give it ssh or exec in the lab file, or run 'twice doctor' there"
		default:
			wg.Go(func() {
				peek := func(ctx context.Context, script string) (string, error) { return host.Peek(ctx, spec, script) }
				if v.Snapshot, v.Err = Gather(ctx, peek, spec.Ports()); v.Err != nil {
					v.Why = v.Err.Error()
					v.Fix = "check that its ssh or exec in the lab file works without a prompt"
				}
			})
		}
	}
	wg.Wait()
	return visits
}
