package trial

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"twice/internal/base/lists"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/netconf"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/results"
)

// lookAround looks at the hosts that outlive the trial, before Twice sets them up.
func (t *Trial) lookAround(ctx context.Context) error {
	proof := device.Proof{Trial: rand.Text()}
	for _, n := range t.Nodes {
		proof.Ports = lists.AppendNew(proof.Ports, n.Spec.Ports()...)
		proof.Sysctls = lists.AppendNew(proof.Sysctls, slices.Sorted(maps.Keys(t.Case.Tuning[n.Spec.Name].Sysctl))...)
	}
	return lab.All(t.Nodes, func(n *lab.Node) error {
		info := n.Host.Info()
		if info.Disposable {
			return nil
		}
		if err := t.findManagers(ctx, n); err != nil {
			return err
		}
		if t.Own { // a guest's disk is thrown away, so there is nothing to restore
			return nil
		}
		own := proof
		own.System, own.Role, own.Lenient = info.System, n.Spec.Name, t.mayDiffer(n)
		kept, err := netconf.Prove(ctx, n.Host, own)
		for _, dir := range kept {
			t.note(fmt.Sprintf("An earlier trial did not leave host %s as it found it. See %s there, and then remove that folder.",
				n.Spec.Name, dir))
		}
		return err
	})
}

// mayDiffer reports whether a host may be left other than it was found: where the lab
// allows that, or where it has steps and a restart undoes them. Roles on one machine share this.
func (t *Trial) mayDiffer(n *lab.Node) bool {
	var allowed, restarts, steps bool
	id := n.Host.Info().BootID
	for _, role := range t.Nodes {
		if role == n || id != "" && id == role.Host.Info().BootID {
			allowed = allowed || role.Spec.MayDiffer
			restarts = restarts || role.Spec.Restarts()
			steps = steps || len(t.Case.Steps[role.Spec.Name]) > 0
		}
	}
	return allowed || restarts && steps
}

// noteDifferences tells of a host that was allowed to differ, and does.
func (t *Trial) noteDifferences(n *lab.Node) {
	_, err := os.Stat(filepath.Join(t.filesDir(n), device.Differences))
	if err == nil && t.mayDiffer(n) {
		t.note(fmt.Sprintf("A trial did not leave host %s as it found it; files/%[1]s/%s in that trial's folder says how.",
			n.Spec.Name, device.Differences))
	}
}

func (t *Trial) findManagers(ctx context.Context, n *lab.Node) error {
	managers, err := Managers(ctx, t.Path, n)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range managers {
		t.Record.Doubts.Raise(results.ManagedHost, "on host %s, %s", n.Spec.Name, m.Harm()).Remedy = m.Remedy()
	}
	return err
}

// Managers returns the programs on a host that may work against a case. Rules are
// passed over where they are the user's business, or where the frames never meet them.
func Managers(ctx context.Context, p *path.Path, n *lab.Node) ([]device.Manager, error) {
	hop := p.Hop(n.Spec.Name)
	if hop == nil || len(n.Spec.Ports()) == 0 || hop == p.Device && p.Case.Device.Mode == experiment.Custom {
		return nil, nil
	}
	managers, err := netconf.Managers(ctx, n.Host, n.Spec.Ports())
	unmet := p.Kind.Frames && n.Spec.Port != ""
	return slices.DeleteFunc(managers, func(m device.Manager) bool { return m.Port == "" && unmet }), err
}
