package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab/host"
	"twice/internal/lab/host/agent"
)

// machine is the members that share a kernel, and so go down together.
type machine []*member

func (r *rig) machines() (machines []machine) {
	for _, m := range r.lab.members {
		if m.host == nil {
			continue
		}
		boot := m.host.Info().BootID
		sameBoot := func(other machine) bool { return boot != "" && other[0].host.Info().BootID == boot }
		if i := slices.IndexFunc(machines, sameBoot); i >= 0 {
			machines[i] = append(machines[i], m)
		} else {
			machines = append(machines, machine{m})
		}
	}
	return machines
}

// Restart reboots each machine at most once, and then runs its restart commands.
func (r *rig) Restart(ctx context.Context, log io.Writer) error {
	defer r.refresh()
	log = host.Locked(log)
	return r.Explain(each(r.machines(), func(roles machine) error {
		if i := slices.IndexFunc(roles, func(m *member) bool { return reboots(m.spec) }); i >= 0 {
			if err := roles.reboot(ctx, roles[i], log); err != nil {
				roles.release(ctx)
				return err
			}
		}
		for _, m := range roles {
			if m.spec.Restarts() && !reboots(m.spec) {
				if err := roles.restart(ctx, m, log); err != nil {
					roles.release(ctx)
					return err
				}
			}
		}
		return nil
	}))
}

func (roles machine) hold(ctx context.Context, h agent.Hold) error {
	return each(roles, func(m *member) error { return m.host.Hold(ctx, h) })
}

// release makes the hosts that are still connected reset themselves again if
// the controller goes. One that does not answer is down, and that has been reported.
func (roles machine) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	roles.hold(ctx, agent.HoldNothing)
}

func (roles machine) reboot(ctx context.Context, m *member, log io.Writer) error {
	switch m.host.Info().BootID {
	case "":
		return fmt.Errorf("host %s: it has no boot id, so a reboot can't be proved; give restart a command (%s)",
			m.spec.Name, m.spec.Place)
	case agent.BootID():
		return fault.Inputf("%s: host %s shares the controller's kernel, so rebooting it would end the run; "+
			"give restart a command, or run Twice from another machine",
			m.spec.Place, m.spec.Name)
	}
	if err := roles.hold(ctx, agent.HoldReboot); err != nil {
		return err
	}
	began := time.Now()
	// The command may return, be killed, or take the connection with it unannounced.
	asking, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	outcomes, err := m.host.Run(asking, host.Batch{Log: log, Commands: []host.Command{{Script: "trap '' HUP PIPE; reboot"}}})
	switch {
	case err == nil && outcomes[0].Exit > 0 && outcomes[0].Exit < 128:
		return fmt.Errorf("host %s: reboot: %w", m.spec.Name, outcomes[0].Err())
	case err != nil && (ctx.Err() != nil || asking.Err() == nil && !host.Down(err)):
		return err
	}
	if err := each(roles, func(m *member) error { return m.resume(ctx, true) }); err != nil {
		return err
	}
	fmt.Fprintf(log, "twice: host %s rebooted in %v, with boot id %s\n",
		m.spec.Name, time.Since(began).Round(time.Millisecond), m.host.Info().BootID)
	return nil
}

// restart runs a restart command, which may cut the connection.
func (roles machine) restart(ctx context.Context, m *member, log io.Writer) error {
	if err := roles.hold(ctx, agent.HoldRestart); err != nil {
		return err
	}
	outcomes, err := m.host.Run(ctx, host.Batch{Log: log, Commands: []host.Command{{Script: m.spec.Restart, Timeout: m.lab.boot}}})
	switch {
	case err != nil && !host.Down(err):
		return err
	case err == nil && outcomes[0].Failure != "":
		err := fmt.Errorf("host %s: its restart command (%s): %w", m.spec.Name, m.spec.Place, outcomes[0].Err())
		if m.spec.Name == experiment.DUT {
			return fault.As(fault.Device, err)
		}
		return err
	}
	return each(roles, func(m *member) error {
		if err := m.host.Hold(ctx, agent.HoldNothing); !host.Down(err) {
			return err
		}
		return m.resume(ctx, false)
	})
}

// resume waits for a restarted host, and carries its trial on.
func (m *member) resume(ctx context.Context, rebooted bool) error {
	h, err := m.dialer.Resume(ctx, m.host, rebooted, m.lab.boot)
	switch {
	case err == nil:
		m.use(h)
		return nil
	case errors.Is(err, host.ErrSameBoot):
		return fmt.Errorf("%w, %v after it was told to reboot", err, m.lab.boot)
	case host.Down(err):
		return m.blame(ctx, fmt.Errorf("%w\nIt did not come back within %v of its restart (TWICE_BOOT_TIMEOUT sets that time)",
			err, m.lab.boot))
	}
	return err
}
