package remote

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab/host"
)

// Time limits of the commands on the controller.
const (
	installTimeout = time.Hour
	recoverTimeout = 5 * time.Minute
)

// member is one host of the lab, over all trials.
type member struct {
	lab    *remoteLab
	spec   *experiment.Host
	dialer host.Dialer

	host  host.Remote // nil until reached, and after close
	seen  bool        // it has answered in this run
	image string      // what install last put on it
	told  []string
}

// tell shows a note once in a run.
func (m *member) tell(note string) {
	if !slices.Contains(m.told, note) {
		m.told = append(m.told, note)
		m.dialer.Say("%s", note)
	}
}

// use replaces the connection.
func (m *member) use(h host.Remote) {
	m.close() // the old one has been lost, or held for a restart
	m.host, m.seen = h, true
	for _, note := range h.Notes() {
		m.tell(strings.TrimPrefix(note, "host "+m.spec.Name+": "))
	}
}

func (m *member) close() error {
	h := m.host
	m.host = nil
	if h == nil {
		return nil
	}
	return h.Close()
}

// blame puts a failure to come back on the device, where this is the device.
func (m *member) blame(ctx context.Context, err error) error {
	if m.spec.Name == experiment.DUT && ctx.Err() == nil && host.Down(err) {
		return fault.As(fault.Device, err)
	}
	return err
}

// prepare leaves the host connected, with the case's image installed.
func (m *member) prepare(ctx context.Context, c *experiment.Case, dir string) error {
	err := m.connect(ctx, dir)
	if m.spec.Name != experiment.DUT {
		return err
	}
	if c.Device.Image == "" {
		if err == nil && m.image != "" {
			return fault.Inputf("case %q has no dut.image, "+
				"but would run on the one that another case installed; give every case one", c.Name)
		}
		return err
	}
	info, statErr := os.Stat(c.Device.Image)
	if statErr != nil {
		return fault.Inputf("dut.image: %w", statErr)
	}
	// A bisection builds one image after another under the same name.
	image := fmt.Sprintln(c.Device.Image, info.Size(), info.ModTime().UnixNano())
	// A device that the last image left dead may boot the next from the network.
	leftDead := m.seen && host.Down(err)
	if image == m.image || err != nil && !leftDead {
		return err
	}
	m.image = "unknown"
	if err := m.install(ctx, c, dir); err != nil {
		return err
	}
	m.image = image
	return nil
}

// connect reaches the host if it is not connected, by a power cycle if need be.
func (m *member) connect(ctx context.Context, dir string) error {
	if !m.spec.Reachable() || m.host != nil && m.host.Err() == nil {
		return nil
	}
	m.close()
	patience := time.Duration(0)
	if m.seen {
		patience = 2 * m.lab.lease // time to undo a rule set that locked us out
	}
	h, err := m.dialer.Await(ctx, patience)
	if host.Down(err) && m.spec.Recover != "" && ctx.Err() == nil {
		m.dialer.Say("no answer; running its recover command")
		if m.image != "" {
			m.image = "unknown" // it may fall back to another
		}
		if recoverErr := m.onController(ctx, "recover", m.spec.Recover, recoverTimeout, nil, dir); recoverErr != nil {
			return errors.Join(err, recoverErr)
		}
		if h, err = m.dialer.Await(ctx, m.lab.boot); err != nil {
			err = fmt.Errorf("%w\nIt did not come back after its recover command", err)
		}
	}
	if err == nil {
		m.use(h)
	}
	return err
}

func (m *member) install(ctx context.Context, c *experiment.Case, dir string) error {
	image, err := filepath.Abs(c.Device.Image)
	if err != nil {
		return err
	}
	m.dialer.Say("installing %s", c.Device.Image)
	env := map[string]string{}
	maps.Copy(env, c.Vars)
	env["TWICE_IMAGE"], env["TWICE_CASE"] = image, c.Name
	err = m.onController(ctx, "install", m.spec.Install, installTimeout, env, dir)
	if err != nil || !m.spec.Reachable() {
		return err
	}
	if m.host != nil {
		if _, err := host.Output(ctx, m.host, ":"); err == nil {
			if !m.spec.Restarts() {
				m.tell(`install did not reboot it; if the image needs that to take effect, set restart = "reboot"`)
			}
			return nil
		}
	}
	m.close()
	h, err := m.dialer.Await(ctx, m.lab.boot)
	if err != nil {
		return m.blame(ctx, fmt.Errorf("%w\nIt did not come back after %s was installed", err, c.Device.Image))
	}
	m.use(h)
	return nil
}

// script returns one of the lab file's commands for the controller, which run
// in that file's folder.
func (m *member) script(text string, env map[string]string) shell.Script {
	return shell.Script{Text: text, Dir: m.lab.file.Dir, Env: shell.Environ(env, map[string]string{"TWICE_HOST": m.spec.Name})}
}

func (m *member) openLog(dir, key string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(dir, m.spec.Name+"."+key+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
}

func (m *member) onController(ctx context.Context, key, text string, limit time.Duration, env map[string]string, dir string) error {
	log, err := m.openLog(dir, key)
	if err != nil {
		return err
	}
	defer log.Close()
	script := m.script(text, env)
	script.Output, script.Timeout = log, limit
	result, err := shell.Run(ctx, script)
	if err == nil {
		err = result.Err()
	}
	if err != nil {
		return fmt.Errorf("host %s: its %s command (%s): %w", m.spec.Name, key, m.spec.Place, err)
	}
	return nil
}
