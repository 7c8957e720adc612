package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"twice/internal/base/shell"
	"twice/internal/lab"
	"twice/internal/lab/host"
)

type rig struct {
	lab      *remoteLab
	nodes    []*lab.Node // one for each member
	consoles []*console
}

func (r *rig) Nodes() []*lab.Node { return r.nodes }

// refresh gives the nodes their members' present connections.
func (r *rig) refresh() {
	for i, m := range r.lab.members {
		if m.host != nil {
			r.nodes[i].Host = m.host
		}
	}
}

// Stop calls once on each host that hung up during the trial, since contact is
// what replays a dead agent's journal. A silent host is left to its lease.
func (r *rig) Stop() error {
	defer r.stopConsoles()
	return each(r.lab.members, func(m *member) error {
		if m.host == nil || m.host.Err() == nil || errors.Is(m.host.Err(), host.ErrSilent) {
			return nil
		}
		ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
		defer cancel()
		if h, err := m.dialer.Dial(ctx); err == nil {
			m.use(h)
		} else {
			m.dialer.Say("out of reach; whatever it could not reset alone is reset at the next contact")
		}
		return nil
	})
}

// console is a host's console command, running for one trial.
type console struct {
	of      *member
	process *shell.Process
	log     *os.File
	tail    shell.Tail
}

func (r *rig) startConsoles(dir string) error {
	for _, m := range r.lab.members {
		if m.spec.Console == "" {
			continue
		}
		c := &console{of: m}
		var err error
		if c.log, err = m.openLog(dir, "console"); err != nil {
			return err
		}
		script := m.script(m.spec.Console, nil)
		script.Output, script.Tether = io.MultiWriter(&c.tail, c.log), true
		if c.process, err = shell.Start(script); err != nil {
			c.log.Close()
			return fmt.Errorf("host %s: its console command: %w", m.spec.Name, err)
		}
		r.consoles = append(r.consoles, c)
	}
	return nil
}

func (r *rig) stopConsoles() {
	for _, c := range r.consoles {
		select {
		case <-c.process.Done():
			if err := c.process.Wait(context.Background()).Err(); err != nil {
				c.of.tell("its console command failed: " + err.Error())
			}
		default:
		}
		c.process.End()
		c.log.Close()
	}
}

// Explain adds the last lines of each console.
func (r *rig) Explain(err error) error {
	if err == nil || lab.HasConsole(err) {
		return err
	}
	for _, c := range r.consoles {
		if tail := c.tail.String(); tail != "" {
			err = lab.WithConsole(err, c.of.spec.Name, c.log.Name(), tail)
		}
	}
	return err
}
