// Package lab provides the hosts of a trial. Labs differ only in how their
// agents start and how their device restarts.
package lab

import (
	"context"
	"io"
	"time"

	"twice/internal/experiment"
	"twice/internal/lab/host"
	"twice/internal/results"
)

// Lab is where an experiment runs.
type Lab interface {
	// Info describes the lab. It does not touch any host.
	Info() Info
	// Check says, without touching a host, why the lab can't run a case. The
	// error matches errors.ErrUnsupported where another lab could.
	Check(c *experiment.Case) error
	// Reserve waits until the lab is free and holds it for one round.
	Reserve(ctx context.Context) (release func(), err error)
	// Start provides the hosts for one trial. Logs such as a console's go in
	// dir, which may not exist yet. Up to Info.Live rigs may be up at once.
	Start(ctx context.Context, c *experiment.Case, dir string) (Rig, error)
	// Close removes whatever is left.
	Close() error
}

// Info describes a lab.
type Info struct {
	Kind  string  // "local", "remote" or "guest"
	Speed float64 // of the links in bits a second, or 0
	Live  int     // the most cases that can be live together
	// Duration is the default of measure.duration.
	Duration time.Duration
	// Overhead estimates a trial's time outside its traffic, and Reboots counts its reboots.
	Overhead time.Duration
	Reboots  int
	// Installs is set where a change of dut.image is costly, so that a round
	// keeps the cases of one image together.
	Installs bool
	// Own is set where Twice made the ports, so that any destination is safe.
	Own bool
	// SharedCore is set where the device forwards on the generator's core.
	SharedCore bool
	Notes      []string
	Doubts     []results.Doubt // that every trial carries
}

// Rig is the hosts of one trial.
type Rig interface {
	// Nodes returns the hosts. It has a source, and a sink unless the device
	// is the sink. A Node's Host may be a new one after Restart.
	Nodes() []*Node
	// Restart restarts each host as the lab says, after the prepare steps. The
	// trial stays open on each host, with its journal and its folders.
	Restart(ctx context.Context, log io.Writer) error
	// Stop ends the rig. It is called once, after End on every host.
	Stop() error
}

// Scheduled is a Rig that can see the threads that forward for the device.
type Scheduled interface {
	// DeviceTime returns how long those threads have run, and waited for a CPU.
	DeviceTime() (ran, waited time.Duration, err error)
}

// Explainer is a Rig that can add to an error, such as a console's last lines.
type Explainer interface {
	Explain(err error) error
}

// Node is one host of a rig.
type Node struct {
	// Spec has the name, ports, CPUs and commands, also in labs that Twice builds.
	Spec *experiment.Host
	// Host is nil where Twice may not touch the machine, and a *host.Agent
	// where the agent runs.
	Host host.Host
}
