package trial

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/experiment"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/trial/load"
)

// establish opens the case's connections. Where no answer crosses, the error says what became of one.
func (t *Trial) establish(ctx context.Context) error {
	err := t.Traffic.Establish(ctx)
	unopened, ok := errors.AsType[*load.Unopened](err)
	if !ok {
		return err
	}
	if unopened.Lane >= 0 {
		if probe, _ := t.trace(ctx, unopened.Lane, load.Rules); probe != nil {
			unopened.Cause = probe.Cause()
		}
	}
	return SetUpError{fault.As(fault.Device, unopened), fault.Device}
}

// describeTraffic records what the streams are to a tracker, and what was changed in a capture.
func (t *Trial) describeTraffic() {
	var states, captures []string
	for i, s := range t.Streams {
		flows, most := wording.Thousands(int64(s.Flows)), wording.Thousands(int64(t.Traffic.Allowance(i)))
		if s.Capture != nil {
			captures = lists.AppendNew(captures, s.Replays())
		}
		switch {
		case s.Back || s.Drop || t.Kind.Opens:
		case s.State == experiment.Established:
			states = append(states, fmt.Sprintf("the %s flows of %q were opened and answered before the load", flows, s.Name))
		case s.State == experiment.New && t.Traffic.Renews():
			states = append(states,
				fmt.Sprintf("every frame of %q opens one, and the table is emptied before it has %s of them", s.Name, most))
		case s.State == experiment.New:
			states = append(states, fmt.Sprintf("Twice sees no table to empty, and the flows of %q come again after %s frames",
				s.Name, wording.Thousands(int64(t.Traffic.Flows(i)))))
		}
	}
	if states != nil {
		t.Record.Facts["connections"] = strings.Join(states, "; ")
	}
	if captures != nil {
		t.Record.Facts["capture"] = strings.Join(captures, "; ")
	}
}

// doubtState warns of new connections whose table Twice can't empty, and of rules
// for established connections where no stream is ever answered.
func (t *Trial) doubtState() {
	foreign := t.Device != nil && (t.Case.Device.Mode == experiment.Custom || t.Nodes.Named(experiment.DUT) == nil)
	if foreign && t.Case.Renews() && !t.Traffic.Renews() {
		t.Record.Doubts.Raise(results.TableUnseen, "Twice sees no table of connections on the device, so it empties none; "+
			"one that is there may fill up, or know flows that come again")
	}
	stateChosen := func(s path.Stream) bool { return !s.Drop && s.State != experiment.Unreplied }
	if t.RuleFile == nil || slices.ContainsFunc(t.Streams, stateChosen) {
		return
	}
	if rule, found := t.RuleFile.Established(); found {
		t.Record.Doubts.Raise(results.NeverEstablished, "%s tests for established connections, and no flow was ever answered", rule)
	}
}

// checkConnections raises connections-lost where the load outlasted some.
func checkConnections(ctx context.Context, t *Trial) error {
	if t.Traffic == nil {
		return nil
	}
	lost, err := t.Traffic.Lost(ctx)
	if lost > 0 {
		t.Record.Doubts.Raise(results.ConnectionsLost, "after the load, answers no longer crossed on %.3g%% of the connections", 100*lost)
	}
	return err
}

func ripen(ctx context.Context, t *Trial) error {
	if t.Traffic == nil {
		return nil
	}
	return t.Traffic.Ripen(ctx)
}
