package cli

import (
	"io"
	"slices"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/guest"
	"twice/internal/lab/local"
	"twice/internal/lab/remote"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/trial/measure"
)

// builtHere reports whether Twice makes the lab out of this machine's
// namespaces. file is nil without --lab.
func builtHere(file *experiment.Lab) bool {
	return file == nil || len(file.Hosts) == 0 || slices.ContainsFunc(file.Hosts, func(h *experiment.Host) bool { return h.VM != nil })
}

// openLab returns the lab that the flags and the lab file describe.
func (f *sessionFlags) openLab(file *experiment.Lab, e *experiment.Experiment, progress io.Writer) (lab.Lab, error) {
	if f.sharedCore && file != nil && len(file.Hosts) > 0 {
		return nil, fault.Inputf("--shared-core has no effect with the hosts of %s, as it is for the local lab; leave it out", file.Name)
	}
	if !builtHere(file) {
		return remote.New(file, progress)
	}
	if file != nil && len(file.Hosts) > 0 {
		return openGuest(file, e, progress)
	}
	o := local.Options{SharedCore: f.sharedCore, HostWide: f.hostWide, Progress: progress}
	if file != nil {
		o.Speed = file.Speed
	}
	for _, c := range e.Named() {
		o.Cores = max(o.Cores, c.Device.Cores)
	}
	return local.New(o)
}

func openGuest(file *experiment.Lab, e *experiment.Experiment, progress io.Writer) (lab.Lab, error) {
	return guest.New(guest.Options{
		File: file, Cases: e.Named(), Measure: e.Measure, Progress: progress,
		Tools: func(c *experiment.Case, info lab.Info) map[string][]device.Tool {
			p := path.Plan(path.Lab{Kind: e.Measure.Kind, Own: true}, c)
			needs, _ := measure.For(e.Measure.Kind).Plan(p, e.Measure, info) // the runner reports a case that has no plan
			return needs.Tools
		},
	})
}
