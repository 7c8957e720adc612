// Package lab provides the hosts of a trial. Labs differ only in how their
// agents start and how their device restarts.
package lab

import (
	"context"
	"io"
	"time"

	"twice/internal/experiment"
	"twice/internal/lab/host"
	"twice/internal/plan/path"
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
	Start(ctx context.Context, p *path.Path, dir string) (Rig, error)
	// Close removes whatever is left.
	Close() error
}

// Info describes a lab.
type Info struct {
	Name  string   // "local", "remote" or "guest"
	Hosts []string // into which it has a way
	Speed float64  // of the links in bits a second, or 0
	Live  int      // the most cases that can be live together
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
	// Namespaces is set where the hosts share this machine's kernel, files and
	// clock. Their counters are then exact at any moment.
	Namespaces bool
	// System is that kernel, as GOOS.
	System string
	// Batches is set where the device takes thousands of frames at once, and none for a while after.
	Batches bool
	// Boots is set where the device is made for its case, from that case's image.
	Boots bool
	// SharedCore is set where the device forwards on the generator's core.
	SharedCore bool
	Notes      []string
	Doubts     results.Doubts // that every trial carries
}

// Timing is how long things take in a lab.
type Timing struct {
	Arm      time.Duration // for every host to arm its run steps and read its counters
	Poll     time.Duration // between two readings of the counters
	Patience time.Duration // until counts that stand still are final
	Warm     time.Duration // the least warm-up
	Short    time.Duration // the least load that can steer a search
	Slice    time.Duration // the least part of an unbroken load whose rate is told
	Between  time.Duration // from the end of one load to the next
}

// Timing allows for NICs that publish their counters only every two seconds.
func (i Info) Timing() Timing {
	const ms = time.Millisecond
	slice := 50 * ms
	if i.Batches {
		slice = 250 * ms
	}
	if i.Namespaces {
		return Timing{Slice: slice, Arm: 50 * ms, Poll: 2 * ms, Patience: 300 * ms, Warm: 10 * ms, Short: 20 * ms, Between: 10 * ms}
	}
	return Timing{Slice: slice, Arm: 300 * ms, Poll: 50 * ms, Patience: 2500 * ms, Warm: 200 * ms, Short: 500 * ms, Between: 500 * ms}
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

// Threaded is a Rig whose device shares its cores with other cases, so that only its threads tell what it used.
type Threaded interface {
	// CoreTimes returns how long those have run on each core, or nil if it has none.
	CoreTimes() (map[int]time.Duration, error)
}

// Cabled is a Rig that sees what a host's port had no room for, as a hypervisor does.
type Cabled interface {
	// Missed returns that count for each of a host's ports that has one.
	Missed(host string) (map[string]uint64, error)
}

// Enclosed is a Rig whose hosts can't change the settings of the machine around them.
type Enclosed interface {
	// Machine returns that. It undoes its journal at Stop, or when the controller dies.
	Machine(ctx context.Context) (host.Host, error)
}

// Jailed is a Rig whose device is a jail, from which its kernel can't be probed.
type Jailed interface {
	// Outside returns the machine around it, and the jail's name. The Host lasts until Stop.
	Outside(ctx context.Context) (machine host.Host, jail string, err error)
}

// Explainer is a Rig that can add to an error, such as a console's last lines.
type Explainer interface {
	Explain(err error) error
}
