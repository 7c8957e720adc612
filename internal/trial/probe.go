package trial

import (
	"context"
	"errors"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/trial/fate"
	"twice/internal/trial/load"
)

// probe makes sure that frames cross the path, and records how. Where none does,
// the error says what became of one.
func (t *Trial) probe(ctx context.Context) (crossed []string, err error) {
	err = t.Traffic.Probe(ctx)
	if blocked, ok := errors.AsType[*load.Blocked](err); ok {
		// Where tracing fails, what the ledger shows still stands.
		if probe, _ := t.trace(ctx, blocked.Index, load.NAT); probe != nil {
			blocked.Cause = probe.Cause()
		}
		return nil, SetUpError{fault.As(fault.Device, blocked), fault.Device}
	}
	if err == nil {
		err = t.establish(ctx)
	}
	if err == nil {
		err = t.Traffic.Forget(ctx) // or the traced probe would not open a new connection
	}
	if err != nil {
		return nil, err
	}
	t.describeTraffic()
	t.doubtState()
	watch := load.Arrival
	if t.RuleFile != nil {
		watch = load.Rules
	} else if len(t.Peers()) > 0 {
		watch = load.Links
	}
	passing := slices.IndexFunc(t.Streams, func(s path.Stream) bool { return !s.Drop })
	probe, err := t.trace(ctx, passing, watch)
	if err != nil {
		return nil, err
	}
	if probe != nil {
		t.Record.Delivery = probe.Delivery()
		t.Record.Rules = probe.Rules()
		crossed = probe.Links()
	}
	if len(t.Peers()) > 0 && crossed != nil { // which shows whether frames entered a tunnel
		t.Record.Facts["links"] = strings.Join(crossed, ", ")
	}
	if t.RuleFile != nil && t.Record.Rules == nil {
		t.note("Twice can't say which rules of " + t.RuleFile.Name + " the traffic meets. " +
			"That takes pf or ipfw, or else nftables or iptables with its nft backend, the program nft, and Twice's agent on the device.")
	}
	return crossed, nil
}

// trace follows a probe. A device that can't trace its rules still shows its links.
func (t *Trial) trace(ctx context.Context, stream int, watch load.Watch) (*fate.Probe, error) {
	// The legacy backend would write its trace to the kernel's log.
	if watch >= load.Rules && t.Case.Device.Firewall != "iptables-legacy" {
		probe, err := t.Traffic.Trace(ctx, stream, watch)
		if !errors.Is(err, errors.ErrUnsupported) {
			return probe, err
		}
		t.note("The device's rules were not traced: " + err.Error())
	}
	return t.Traffic.Trace(ctx, stream, min(watch, load.Links))
}

// doubtRules raises rules-not-reached. crossed has the links on which a probe was seen.
func (t *Trial) doubtRules(crossed []string) {
	why, remedy := fate.Unreached(t.Path, t.RuleFile, crossed)
	if why != "" && (t.Kind.Frames || t.Kind.Sockets) {
		t.Record.Doubts.Raise(results.RulesNotReached, "%s", why).Remedy = remedy
	}
}
